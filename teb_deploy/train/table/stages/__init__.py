"""Training one stage.

It goes through `linear`, with its `regression` and `lengths`, and then `descent`, for which
`judging` makes a few choices. `left_out` and `blanks` measure a trained head.
"""
