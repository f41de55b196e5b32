"""A table's likelihood: each target under the family of its own kind."""

from collections.abc import Iterable, Iterator
from itertools import groupby

import torch
from torch import Tensor, nn

from teb_deploy.nn.kinds.angle import VonMisesMixture
from teb_deploy.nn.kinds.censored import CensoredMixture
from teb_deploy.nn.kinds.classes import ClassChances
from teb_deploy.nn.kinds.count import NegativeBinomialMixture
from teb_deploy.nn.kinds.family import Family, Parameters
from teb_deploy.nn.kinds.real import StudentMixture
from teb_deploy.nn.likelihoods import Forecast, Likelihood, OutcomeUnits, Report
from teb_deploy.schema import NO_BOUNDS, Column


class TableLikelihood(Likelihood):
    """Neighbouring targets of one kind share a family. A forecast has each family's `Parameters`.

    Targets and leads are independent, given the window.
    """

    calibrated = True

    def __init__(self, horizon: int, targets: Iterable[Column], freedom: tuple[float, ...]) -> None:
        super().__init__()
        alike = groupby(targets, lambda c: (c.kind, c.parameters, c.turn, c.bounds))
        runs = [list(run) for _, run in alike]
        self.horizon, self.freedom = horizon, freedom
        self.families = nn.ModuleList(_family(run[0], horizon * len(run), freedom) for run in runs)
        self.columns = [len(run) for run in runs]
        """How many targets each family has."""
        self.raw_sizes = [n * family.raw_size for n, family in zip(self.columns, self, strict=True)]
        self.packed_sizes = [len(run) * run[0].parameters for run in runs]
        self.values = sum(self.columns)
        self.size, self.memory_size = horizon * sum(self.raw_sizes), 2 * sum(self.packed_sizes)
        self.unit = nn.Buffer(torch.ones(horizon * self.values, dtype=torch.float64))
        """For each output, the length in which a decoder measures: about a forecast's error."""

    def __iter__(self) -> Iterator[Family]:
        return (family for family in self.families if isinstance(family, Family))

    @property
    def family_of_each_target(self) -> list[Family]:
        counted = zip(self, self.columns, strict=True)
        return [family for family, columns in counted for _ in range(columns)]

    @property
    def raw_layout(self) -> list[tuple[str, ...]]:
        """For each target, the parts of its raw output. Equal layouts can share a forecast."""
        return [
            tuple(f"{part} × {size}" for part, size in family.parts.items())
            for family in self.family_of_each_target
        ]

    def split(self, tensor: Tensor, sizes: list[int] | None = None) -> list[Tensor]:
        """Each family's share of a last axis that holds whole leads, by default of outputs."""
        sizes = sizes or self.columns
        if len(sizes) == 1:
            return [tensor]
        return [
            part.flatten(-2) for part in tensor.unflatten(-1, (-1, sum(sizes))).split(sizes, -1)
        ]

    def join(self, shares: Iterable[Tensor], sizes: list[int] | None = None) -> Tensor:
        """Undo `split`."""
        shares, sizes = list(shares), sizes or self.columns
        if len(shares) == 1:
            return shares[0]
        by_lead = [each.unflatten(-1, (-1, size)) for each, size in zip(shares, sizes, strict=True)]
        return torch.cat(by_lead, -1).flatten(-2)

    def resolve(self, raw: Tensor, origin: Tensor | None) -> Forecast:
        assert origin is not None
        shares = self.split(raw, self.raw_sizes), self.split(origin), self.split(self.unit)
        return tuple(
            family.resolve(family.by_part(own_raw), own_origin, unit)
            for family, own_raw, own_origin, unit in zip(self, *shares, strict=True)
        )

    def around(self, raw: Tensor, origin: Tensor, length: Tensor, floor: Tensor) -> Forecast:
        """As `resolve`, with a length and a least scale for each forecast."""
        shares = self.split(raw, self.raw_sizes), *map(self.split, (origin, length, floor))
        return tuple(
            family.around(family.by_part(own_raw), *others)
            for family, own_raw, *others in zip(self, *shares, strict=True)
        )

    def log_prob(self, forecast: Forecast, outcome: Tensor) -> Tensor:
        shares = zip(self, forecast, self.split(outcome), strict=True)
        return self.join(family.log_prob(parameters, own) for family, parameters, own in shares)

    def moments(self, forecast: Forecast) -> tuple[Tensor, Tensor]:
        both = [family.moments(each) for family, each in zip(self, forecast, strict=True)]
        return self.join(mean for mean, _ in both), self.join(deviation for _, deviation in both)

    def remoteness(self, forecast: Forecast, outcome: Tensor) -> tuple[Tensor, Tensor]:
        shares = zip(self, forecast, self.split(outcome), strict=True)
        both = [family.remoteness(parameters, own) for family, parameters, own in shares]
        return self.join(found for found, _ in both), self.join(tells for _, tells in both)

    def report(self, forecast: Forecast, units: OutcomeUnits | None) -> Report:
        """The distribution is in the data's units too, since a series' scaling may change."""
        if units:
            shares = zip(self, forecast, *map(self.split, units), strict=True)
            forecast = tuple(family.restore(*share) for family, *share in shares)
        packed = [self._pack(parameters) for parameters in forecast]
        distribution = torch.cat(packed, -1) if len(packed) > 1 else packed[0]
        return Report(*self.moments(forecast), distribution)

    def gain(self, memory: Tensor, outcome: Tensor, units: OutcomeUnits | None) -> Tensor:
        informed, blind = self.log_prob(self.recalled(memory), outcome).split(1)
        return (informed - blind).sum((0, 2))

    def recalled(self, memory: Tensor) -> Forecast:
        """From one lead of a report's distribution, (batch, `memory_size`), in the data's units."""
        by_family = self.split(memory.unflatten(1, (2, -1)), self.packed_sizes)
        return tuple(
            family.unpack(packed.unflatten(2, (columns, -1)).permute(3, 1, 0, 2))
            for family, packed, columns in zip(self, by_family, self.columns, strict=True)
        )

    def _pack(self, parameters: Parameters) -> Tensor:
        """(batch, variants, horizon, targets × parameters)."""
        by_output = torch.cat(parameters).permute(2, 1, 3, 0)
        return by_output.reshape(*by_output.shape[:2], self.horizon, -1)


def _family(column: Column, outputs: int, freedom: tuple[float, ...]) -> Family:
    match column.kind:
        case "real" if column.bounds == NO_BOUNDS:
            return StudentMixture(outputs, freedom)
        case "real" | "positive":
            return CensoredMixture(outputs, column.bounds)
        case "count":
            return NegativeBinomialMixture()
        case "class":
            return ClassChances(column.parameters)
        case "angle":
            assert column.turn is not None
            return VonMisesMixture(outputs, column.turn)
