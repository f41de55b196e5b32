"""Training on a table. `planning` makes a `learner`, and `heads` takes it through the stages.

    planning ─► folds, lags ─► examples ─► prior ─► control ─► head ─► blanks ─► scoring

Each stage goes through `start`, then `linear` with its `regression` and `lengths`, and then
`descent`, for which `judging` makes a few choices. `settings` has the tuned numbers.
"""
