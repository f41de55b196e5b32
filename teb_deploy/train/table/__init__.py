"""Training on a table. `planning` makes a `learner`, and `heads` takes it through the stages.

    planning ─► start ─► rows ─► history ─► stages: prior, control, head ─► scoring

`settings` has the tuned numbers.
"""
