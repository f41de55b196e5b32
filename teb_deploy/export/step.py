"""One tick of a stream as a pure function, for frames and for tables of format 1 or 2."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from teb_deploy.nn.encoders import Inputs
from teb_deploy.nn.forecaster import Answer, Forecaster
from teb_deploy.nn.layers import UNBOUNDED, constant
from teb_deploy.nn.likelihoods import Likelihood, Report, leading
from teb_deploy.schema import FIELDS, Calibration, Schema

_WILDEST = 1e9
"""Standard deviations from the mean, past which a number is a fault's code and no measurement."""


class _Slot(NamedTuple):
    """One class of a categorical column, or the whole of any other column."""

    column: int
    level: int
    is_class: bool


class Guard(nn.Module):
    """Whether a step's inputs are usable: finite, not absurd, no code for a missing value, and
    each class a known one.
    """

    def __init__(self, schema: Schema, calibration: Calibration) -> None:
        super().__init__()
        limits, slots, start = [], [], 0
        for role, signal in schema.signals.items():
            far = np.abs(calibration.centre[role]) + _WILDEST * np.array(calibration.spread[role])
            limits.append(np.broadcast_to(far, signal.size))
            for position, column in enumerate(signal.columns, start):
                indices = range(max(len(column.classes), 1))
                slots += [_Slot(position, index, bool(column.classes)) for index in indices]
            start += signal.size
        dtype = getattr(torch, schema.dtype)
        self.weight = constant(np.concatenate(limits)[:, None] ** -2, dtype)
        # The slots are those of a table's one-hot embedding, so export merges the two's nodes.
        self.slot_column = constant([slot.column for slot in slots], torch.int64)
        self.slot_class = constant([slot.level for slot in slots], dtype)
        self.credit = constant([[-float(slot.is_class)] for slot in slots], dtype)
        codes = [(at, code) for at, column in enumerate(schema.columns) for code in column.codes]
        self.code_column = constant([at for at, _ in codes], torch.int64)
        self.codes = constant([code for _, code in codes], dtype)
        ahead = schema.extras["ahead"].columns if schema.ahead_columns else ()
        self.ahead_codes = [(at, code) for at, column in enumerate(ahead) for code in column.codes]
        self.categorical_columns = len({slot.column for slot in slots if slot.is_class})

    def forward(self, inputs: list[Tensor]) -> Tensor:
        """(batch, 1).

        The sum of squares is under 1 for sane numbers. Each column that holds one of its classes
        takes 1 off that, so a single comparison checks both, which saves nodes.
        """
        values = torch.cat([part.flatten(1) for part in inputs], 1)
        wildness = (values * values) @ self.weight
        if self.categorical_columns:
            matches = values.index_select(1, self.slot_column) == self.slot_class
            wildness = torch.addmm(wildness, matches.to(values.dtype), self.credit)
        if len(self.codes):
            is_code = values.index_select(1, self.code_column) == self.codes
            wildness = wildness + is_code.to(values.dtype).sum(1, keepdim=True)
        return wildness < 1 - self.categorical_columns  # This is false for NaN.

    def knows(self, extra: str, values: Tensor) -> Tensor:
        """Whether every value of one of the schema's extras is there: (batch, 1)."""
        is_known = values.abs().flatten(1).sum(1, keepdim=True) < UNBOUNDED
        for at, code in self.ahead_codes if extra == "ahead" else ():
            is_known = is_known & ((values[..., at] == code).double().sum(1, keepdim=True) < 1)
        return is_known


class Results(nn.Module):
    """A step's outputs but for the state, in the graph's order, with NaN for what is undefined."""

    def __init__(self, schema: Schema, likelihood: Likelihood) -> None:
        super().__init__()
        self.shape, self.has_distribution = schema.forecast_shape, bool(likelihood.freedom)
        # A size worked out from a traced shape would be read back from the GPU at every step.
        self.forecast_size = likelihood.memory_size // 2
        self.zero = constant(0, getattr(torch, schema.dtype))

    def forward(
        self,
        report: Report,
        kl: Tensor,
        gain: Tensor,
        memory: Tensor,
        ready: Tensor,
        scored: Tensor,
    ) -> list[Tensor]:
        """`memory` is the last forecast, which `gain` scores. The two flags are (batch, 1)."""
        unready, unscored = self.nan_unless(ready), self.nan_unless(scored)
        mean = (report.mean + unready).unflatten(2, self.shape)
        results = [
            mean[0],
            (report.deviation[0] + unready).unflatten(1, self.shape),
            mean[1],
            kl.to(memory.dtype) + unready[:, 0],
            gain + unscored[:, 0],
            ready[:, 0],
        ]
        if not self.has_distribution:
            return results
        last_distribution = memory[:, : self.forecast_size] + unscored
        return [*results, report.distribution + unready[..., None, None], last_distribution]

    def nan_unless(self, flag: Tensor) -> Tensor:
        """0 / 1 or 0 / 0. Adding that is several times quicker than choosing a value or NaN."""
        return self.zero / flag.to(self.zero.dtype)


def with_state(results: list[Tensor], next_state: Tensor) -> tuple[Tensor, ...]:
    return *results[: len(FIELDS)], next_state, *results[len(FIELDS) :]


class StepModule(nn.Module):
    """The function that docs/formats.md describes, from a tick's inputs and a state to results.

    The state holds the last forecast with and without the source, whether that was ready, a count
    of usable steps, and the windows. An unusable step returns a fresh, all-zero state.
    """

    def __init__(self, model: Forecaster, schema: Schema, calibration: Calibration) -> None:
        super().__init__()
        self.model, self.schema, self.guard = model, schema, Guard(schema, calibration)
        # A table's rows are small, and are kept as they are. A frame is embedded as it comes.
        widths = [signal.size for signal in schema.signals.values()]
        if not schema.is_table:
            widths = [model.blind.embed.width, model.head.embed.width]
        self.parts = [model.likelihood.memory_size, 1, 1]
        for width in widths:  # The oldest step is split from the rest, since it leaves next.
            self.parts += [width, (schema.history - 1) * width]
        self.state_size = sum(self.parts)
        self.context_size = 0
        """These models cannot leave out one source of several."""
        self.results = Results(schema, model.likelihood)

    def forward(self, *arguments: Tensor) -> tuple[Tensor, ...]:
        schema = self.schema
        inputs = dict(zip((*schema.signals, "state", *schema.extras), arguments, strict=True))
        state, step = inputs["state"], {role: inputs[role] for role in schema.signals}
        memory, was_ready, count, *held = state.split([size for size in self.parts if size], 1)

        usable = self.guard(list(step.values()))
        count = torch.where(usable, (count + 1).clamp(max=schema.history), 0)
        ready, scored = count >= schema.history, usable & (was_ready > 0)
        extras = {name: inputs[name] for name in schema.extras}
        for name, values in extras.items():
            # What is unknown spoils only this forecast, and must not reach the state.
            is_known = self.guard.knows(name, values)
            ready = ready & is_known
            extras[name] = torch.where(is_known.reshape(-1, *[1] * (values.ndim - 1)), values, 0)

        windows, (report, kl, units) = self._forecast(step, extras, held)
        gain = self.model.likelihood.gain(memory, step["target"], units)
        first_lead = leading(report.distribution.flatten(2), self.results.forecast_size).flatten(1)
        next_state = torch.cat([first_lead, ready.to(state.dtype), count, *windows], 1)
        results = self.results(report, kl, gain, memory, ready, scored)
        return with_state(results, torch.where(usable, next_state, 0))

    def _forecast(
        self, step: Inputs, extras: Inputs, held: list[Tensor]
    ) -> tuple[list[Tensor], Answer]:
        """The windows that now end at `step`, and the model's answer to them."""
        model, history = self.model, self.schema.history

        def moved_on(newest: list[Tensor]) -> list[Tensor]:
            if history == 1:
                return newest
            return [torch.cat(pair, 1) for pair in zip(held[1::2], newest, strict=True)]

        if self.schema.is_table:
            windows = moved_on(list(step.values()))
            by_role = zip(step, (w.unflatten(1, (history, -1)) for w in windows), strict=True)
            return windows, model({**dict(by_role), **extras})
        standard, units = model.scaling(step)
        windows = moved_on([part.embed(standard).flatten(1) for part in (model.blind, model.head)])
        return windows, model.answer(model.blind(windows[0]), windows[1], units)
