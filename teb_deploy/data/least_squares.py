"""Plain least squares, for the searches and the rivals that need no network."""

import numpy as np

from teb_deploy.data.recording import Array

_RIDGE = 1e-9
"""For each row. It only keeps the equations solvable, since one-hot columns are collinear."""


def spread(rows: Array) -> Array:
    """Each column's standard deviation, or infinity for a constant: dividing by it drops it."""
    return np.where(np.ptp(rows, axis=0) > 0, rows.std(0), np.inf)


def least_squares(rows: Array, outcomes: Array) -> tuple[Array, Array]:
    """The weights, (columns, outcomes), and the intercepts."""
    centre, scale, mean = rows.mean(0), spread(rows), outcomes.mean(0)
    standard = (rows - centre) / scale
    gram = standard.T @ standard + _RIDGE * len(rows) * np.eye(rows.shape[1])
    weights = np.linalg.solve(gram, standard.T @ (outcomes - mean)) / scale[:, None]
    return weights, mean - centre @ weights


def residuals(rows: Array, outcomes: Array) -> Array:
    """What `rows` and an intercept leave of `outcomes`."""
    weights, intercepts = least_squares(rows, outcomes)
    return outcomes - rows @ weights - intercepts


def held_out_errors(terms: Array, outcomes: Array, fold: Array, ridge: float = _RIDGE) -> Array:
    """Of each row's forecast from the other folds, with no intercept.

    Rows are the next to last axis. Any axes before them hold separate problems.
    """
    terms = terms / np.sqrt(np.square(terms).mean(-2, keepdims=True)).clip(min=1e-12)
    by_fold = [np.flatnonzero(fold == number) for number in np.unique(fold)]
    parts = [(terms[..., rows, :], outcomes[..., rows, :]) for rows in by_fold]
    grams, moments = [x.mT @ x for x, _ in parts], [x.mT @ y for x, y in parts]
    gram, moment = sum(grams) + ridge * len(fold) * np.eye(terms.shape[-1]), sum(moments)
    errors = np.empty_like(outcomes)
    for rows, (x, y), own_gram, own_moment in zip(by_fold, parts, grams, moments, strict=True):
        errors[..., rows, :] = y - x @ np.linalg.solve(gram - own_gram, moment - own_moment)
    return errors
