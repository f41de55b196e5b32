"""The band and the scores of a step, from the outputs of its graph.

Each function takes NumPy's arrays or `tracing`'s stand-ins, with a first axis of the batch. A row
that is not defined gives NaN.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from teb_deploy.answers.distributions.classes import ClassChances
from teb_deploy.answers.distributions.marginal import TINY, Marginal
from teb_deploy.answers.distributions.normal import Normal
from teb_deploy.answers.distributions.targets import Group, groups_of, is_no_bit, is_one_class
from teb_deploy.answers.flags import is_defined
from teb_deploy.data.recording import Array
from teb_deploy.schema import ModelInfo, Schema

_NUMBERS_AT_ONCE = 1 << 11
"""Of the parameters that NumPy takes at a time, so that its working arrays stay in the cache."""
_NUMBERS_IN_CLOSED_FORM = 1 << 15
"""The same for a formula that has no quadrature with hundreds of nodes."""


def quantiles(info: ModelInfo, outputs: Mapping[str, Array], levels: tuple[float, ...]) -> Array:
    """(batch, levels, *the shape of one step's `Distribution`), of the forecast with the source."""
    if info.schema.is_table:
        formula = partial(_table_quantiles, groups_of(info), np.array(levels))
        return _in_blocks(formula, _NUMBERS_AT_ONCE, outputs["distribution"][:, 0])
    formula = partial(_frame_quantiles, info.schema, np.array(levels))
    return _in_blocks(formula, _NUMBERS_IN_CLOSED_FORM, outputs["prediction"], outputs["scale"])


def expected_gain(info: ModelInfo, outputs: Mapping[str, Array]) -> Array:
    """(batch,): the KL divergence of the next forecast from its baseline, over all targets."""
    if info.schema.is_table:
        pairs = outputs["stages" if "stages" in outputs else "distribution"][:, :, :1]
        return _in_blocks(partial(_table_gain, groups_of(info)), _NUMBERS_AT_ONCE, pairs)
    first_lead = (outputs[name][:, :1] for name in ("prediction", "scale", "baseline"))
    return _in_blocks(partial(_frame_gain, info.schema), _NUMBERS_IN_CLOSED_FORM, *first_lead)


def surprise_by_target(info: ModelInfo, parameters: Array, target: Array) -> Array:
    """(batch, targets): −log of each target's two-sided tail chance, from (batch, P).

    Both arrays may have more leading axes, as long as those are the same.
    """
    formula = partial(_table_surprise, groups_of(info))
    return _in_blocks(formula, _NUMBERS_IN_CLOSED_FORM, parameters, target)


def overall_surprise(by_target: Array) -> Array:
    """That of the most surprising target on the last axis, less what their number explains (Šidák).

    The chance 1 − (1 − c)ⁿ is c times the sum of the first n powers of 1 − c, which stays precise.
    """
    targets = by_target.shape[-1]
    if targets == 1:
        return by_target[..., 0]
    greatest = by_target.max(-1, keepdims=True)
    powers = (1 - np.exp(-greatest)) ** np.arange(float(targets))
    surprise = abs(greatest - np.log(powers.sum(-1, keepdims=True)))[..., 0]
    return _nan_where(by_target.sum(-1), surprise)


def _in_blocks(formula: Callable[..., Array], numbers: int, *arrays: Array) -> Array:
    """NumPy takes some rows at a time, which keeps memory flat. A graph takes them all."""
    if not isinstance(arrays[0], np.ndarray):
        return formula(*arrays)
    rows = max(numbers // math.prod(arrays[0].shape[1:]), 1)
    starts = range(0, max(len(arrays[0]), 1), rows)
    with np.errstate(all="ignore"):
        blocks = [formula(*(each[start : start + rows] for each in arrays)) for start in starts]
    return np.concatenate(blocks)


def _nan_where(witness: Array, result: Array) -> Array:
    """`result`, with NaN where `witness` is. Comparisons and clips can lose a NaN on the way."""
    return result + 0 * witness


def _table_quantiles(groups: list[Group], levels: Array, parameters: Array) -> Array:
    horizon, by_group = parameters.shape[1], []
    for group in groups:
        own = _by_number(parameters[..., group.places], group.numbers)
        found = _quantiles(group.marginal, own, levels)
        by_group.append(found.reshape(len(levels), -1, horizon, group.targets))
    return _in_order(groups, by_group).transpose(1, 0, 2, 3)


def _table_gain(groups: list[Group], pairs: Array) -> Array:
    by_group = []
    for group in groups:
        own = pairs[..., group.places].reshape(-1, 2, group.targets, group.numbers)
        gains = group.marginal.divergence(
            own.transpose(3, 1, 0, 2).reshape(group.numbers, 2, -1, 1)
        )
        by_group.append(gains if group.targets == 1 else gains.reshape(-1, group.targets).sum(1))
    return _nan_where(pairs.reshape(-1, 2 * pairs.shape[-1]).sum(1), sum(by_group[1:], by_group[0]))


def _table_surprise(groups: list[Group], parameters: Array, target: Array) -> Array:
    by_group = []
    for group in groups:
        own = _by_number(parameters[..., group.places], group.numbers)
        outcomes = target[..., group.positions].reshape(-1)
        chance = group.marginal.tail_chance(own, outcomes).clip(min=TINY)
        witness = own[0] + outcomes  # An outcome may be infinite, and still has a surprise.
        surprise = np.where(is_defined(witness), abs(np.log(chance)), np.nan)
        by_group.append(surprise.reshape(-1, *target.shape[1:-1], group.targets))
    return _in_order(groups, by_group)


def _frame_quantiles(schema: Schema, levels: Array, prediction: Array, scale: Array) -> Array:
    shape = prediction.shape[1:]
    if is_one_class(schema):
        chances = _by_number(prediction.astype(float), shape[-1])
        found, shape = _quantiles(ClassChances(), chances, levels), (*shape[:-1], 1)
        found = found.reshape(len(levels), -1, math.prod(shape))
    else:
        mean, deviation = (each.reshape(1, -1).astype(float) for each in (prediction, scale))
        normal = Normal().quantiles(np.concatenate([mean, deviation]), levels)
        bit = _quantiles(ClassChances(), np.concatenate([1 - mean, mean]), levels)
        by_row = (each.reshape(len(levels), -1, math.prod(shape)) for each in (normal, bit))
        found = np.where(_is_normal(prediction, scale), *by_row)
    return found.transpose(1, 0, 2).reshape(-1, len(levels), *shape)


def _frame_gain(schema: Schema, prediction: Array, scale: Array, baseline: Array) -> Array:
    values = math.prod(prediction.shape[1:])
    ours, theirs, deviation = (
        each.reshape(1, -1, values).astype(float) for each in (prediction, baseline, scale)
    )
    if is_one_class(schema):
        return ClassChances().divergence(
            np.concatenate([ours, theirs]).transpose(2, 0, 1)[..., None]
        )

    def summed(marginal: Marginal, *parameters: Array) -> Array:
        pairs = np.concatenate(parameters).reshape(2, 2, -1, 1)
        return marginal.divergence(pairs).reshape(-1, values).sum(1)

    normal = summed(Normal(), ours, theirs, deviation, deviation)
    bit = summed(ClassChances(), 1 - ours, 1 - theirs, ours, theirs)
    return np.where(_is_normal(prediction, scale)[:, 0], normal, bit)


def _is_normal(prediction: Array, scale: Array) -> Array:
    """(batch, 1): whether a forecast of frames is of normal values, rather than of bits."""
    values = math.prod(prediction.shape[1:])
    return is_no_bit(prediction, scale).reshape(-1, values).astype(float).max(1, keepdims=True) > 0


def _quantiles(marginal: Marginal, parameters: Array, levels: Array) -> Array:
    return _nan_where(parameters[:1], marginal.quantiles(parameters, levels))


def _by_number(parameters: Array, numbers: int) -> Array:
    """As a `Marginal` takes them, from a last axis that holds whole targets."""
    by_number = parameters.reshape(-1, numbers).transpose(1, 0)
    return by_number.copy() if isinstance(by_number, np.ndarray) else by_number


def _in_order(groups: list[Group], by_group: list[Array]) -> Array:
    """Join the groups' results along their last axis, in the order of the targets."""
    if len(groups) == 1:
        return by_group[0]
    order = np.argsort(np.concatenate([np.asarray(group.positions) for group in groups]))
    return np.concatenate(by_group, -1)[..., order]
