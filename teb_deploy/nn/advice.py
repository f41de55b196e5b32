"""Any frozen model of a table's target, as the control over it sees it."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from teb_deploy.nn.encoders import Inputs
from teb_deploy.nn.kinds.table import TableLikelihood
from teb_deploy.nn.layers import constant
from teb_deploy.nn.likelihoods import leading
from teb_deploy.nn.prior import Prior
from teb_deploy.nn.scaling import StoredScaling, Units
from teb_deploy.schema import Schema


class Opinion(NamedTuple):
    """What a frozen prior says about a window, in float64. A mere encoder has no forecast."""

    forecast: Tensor | None
    """Its mean: (batch, horizon × targets)."""
    features: Tensor | None


class Advice(NamedTuple):
    """The same as a control of format 1 or 2 takes it."""

    numbers: Tensor
    """In float64: the prior's point forecast, if it makes one, and then its features."""
    raw: Tensor | None = None
    """The distribution around that forecast, as a decoder's output."""


class Adviser(nn.Module, ABC):
    outputs: int
    """How many of the advice's numbers are a point forecast."""
    takes_short_windows = False
    """Whether it takes NaN for the steps before a stream's start."""
    raw_layout: list[tuple[str, ...]] | None = None
    """That of `Advice.raw`, if it is given; see `TableLikelihood.raw_layout`."""

    @abstractmethod
    def advise(self, inputs: Inputs) -> Advice:
        """From a window of each role, in float64."""

    def opinion(self, inputs: Inputs) -> Opinion:
        numbers = self.advise(inputs).numbers
        forecast, features = numbers[:, : self.outputs], numbers[:, self.outputs :]
        return Opinion(forecast if self.outputs else None, features if features.numel() else None)


class PriorAdviser(Adviser):
    """One of our table priors of format 1 or 2, for data of `schema`.

    Its features are the latent's mean. The data may have a shorter horizon, other series, and given
    columns that the prior never saw.
    """

    def __init__(self, prior: Prior, own: Schema, schema: Schema) -> None:
        super().__init__()
        assert isinstance(prior.likelihood, TableLikelihood)
        self.prior, self.raw_layout = prior, prior.likelihood.raw_layout
        self.outputs = schema.horizon * schema.target.size
        self.raw_size = prior.likelihood.size // own.horizon * schema.horizon
        self.given, self.all_given = (
            given_positions(own, schema),
            schema.given and schema.given.size,
        )
        self.given_positions = constant(self.given, torch.int64)
        known_ahead = [at for role, at in schema.ahead_columns if role == "given"]
        own_ahead = [self.given[at] for role, at in own.ahead_columns if role == "given"]
        self.ahead_positions = constant([known_ahead.index(at) for at in own_ahead], torch.int64)
        self.same_series = own.known_series == schema.known_series or not own.known_series
        matches = [[ours == theirs for ours in own.known_series] for theirs in schema.known_series]
        self.series_matches = constant(matches, torch.float64)
        self.known_series = len(own.known_series)

    def advise(self, inputs: Inputs) -> Advice:
        belief = self.prior.read(self._own(inputs))
        assert belief.origin is not None
        origin = leading(belief.origin, self.outputs)
        numbers = torch.cat([origin, belief.latent.mean.double()], -1)
        return Advice(numbers, leading(belief.baseline, self.raw_size))

    def opinion(self, inputs: Inputs) -> Opinion:
        belief, likelihood = self.prior.read(self._own(inputs)), self.prior.likelihood
        mean, _ = likelihood.moments(likelihood.resolve(belief.baseline[None], belief.origin))
        return Opinion(leading(mean[0], self.outputs), belief.latent.mean.double())

    def _own(self, inputs: Inputs) -> Inputs:
        """The columns and series that the prior knows, in its own order."""
        own = dict(inputs)
        if self.given and self.given != list(range(self.all_given or 0)):
            own["given"] = inputs["given"].index_select(-1, self.given_positions)
        if len(self.ahead_positions):
            own["given_ahead"] = inputs["given_ahead"].index_select(-1, self.ahead_positions)
        if not self.same_series and len(self.series_matches):
            own["series"] = inputs["series"] @ self.series_matches
        elif not self.same_series:
            own["series"] = inputs["target"].new_zeros(inputs["target"].shape[0], self.known_series)
        return own


def given_positions(own: Schema, schema: Schema) -> list[int]:
    """Where a prior's given columns lie among the data's: by name, or else they come first."""
    if own.given is None:
        return []
    names = schema.given.names if schema.given else ()
    if set(own.given.names) <= set(names):
        return [names.index(name) for name in own.given.names]
    return list(range(own.given.size))


class Converted(Adviser):
    """An adviser that was trained in other standard units than the model over it.

    `conversion` takes each role from the model's standard units to the adviser's.
    """

    def __init__(self, adviser: Adviser, conversion: StoredScaling, schema: Schema) -> None:
        super().__init__()
        self.adviser = adviser
        self.outputs, self.raw_layout = adviser.outputs, adviser.raw_layout
        self.takes_short_windows = adviser.takes_short_windows
        units = dict(conversion)
        if "given" in units and (ahead := [i for r, i in schema.ahead_columns if r == "given"]):
            centre, spread = units["given"].centre, units["given"].spread
            units["given_ahead"] = Units(
                tuple(centre[at] for at in ahead), tuple(spread[at] for at in ahead)
            )
        self.converted = list(units)
        for name, each in units.items():
            setattr(self, f"{name}_units", constant([each.centre, each.spread], torch.float64))
        target = units["target"]
        self.centre = constant(target.centre * schema.horizon, torch.float64)
        self.spread = constant(target.spread * schema.horizon, torch.float64)

    def advise(self, inputs: Inputs) -> Advice:
        numbers, raw = self.adviser.advise(self._convert(inputs))
        if not self.outputs:
            return Advice(numbers, raw)
        forecast = numbers[:, : self.outputs] * self.spread + self.centre
        return Advice(torch.cat([forecast, numbers[:, self.outputs :]], 1), raw)

    def opinion(self, inputs: Inputs) -> Opinion:
        forecast, features = self.adviser.opinion(self._convert(inputs))
        return Opinion(None if forecast is None else forecast * self.spread + self.centre, features)

    def _convert(self, inputs: Inputs) -> Inputs:
        converted = dict(inputs)
        for name in self.converted:
            centre, spread = self.get_buffer(f"{name}_units")
            converted[name] = (inputs[name] - centre) / spread
        return converted
