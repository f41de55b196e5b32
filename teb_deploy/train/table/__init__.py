"""Training on a table. `learner` runs the stages, and is the place to start.

folds ─► lags ─► examples ─► for each stage: start ─► regression ─► descent ─► scoring
"""
