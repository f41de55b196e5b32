"""A table's prior and head, as `config.json` stores them."""

from msgspec import field

from teb_deploy.nn.architecture import FrozenPrior
from teb_deploy.nn.parts import Stored
from teb_deploy.nn.scaling import StoredScaling, Units
from teb_deploy.nn.table.blanks import BlankWidening
from teb_deploy.nn.table.consulting import Consultant, SeriesConsultant, Translator
from teb_deploy.nn.table.features import BlindFeatures, Lags, SourceFeatures
from teb_deploy.nn.table.left_out import LeftOutStage
from teb_deploy.nn.table.memory import Memory
from teb_deploy.nn.table.model import Control, TableModel, TablePrior
from teb_deploy.nn.table.output import Output
from teb_deploy.nn.table.series import SeriesPrior
from teb_deploy.nn.table.stages import BlindStage, HeadStage, Sizes
from teb_deploy.nn.table.standard import Standardiser
from teb_deploy.schema import Schema


class TablePriorArchitecture(Stored, frozen=True, kw_only=True, tag="table prior"):
    lags: Lags
    sizes: Sizes
    scaling: dict[str, Units]

    def build(self, schema: Schema) -> TablePrior:
        features, output = BlindFeatures(schema, self.lags), Output(schema)
        return TablePrior(features, output, BlindStage(schema, self.sizes, features, output.size))


class SeriesPriorArchitecture(Stored, frozen=True, kw_only=True, tag="series prior"):
    hidden: tuple[int, ...]
    scaling: dict[str, Units] = field(default_factory=dict)
    """It is empty, since this prior works in any units."""

    def build(self, schema: Schema) -> SeriesPrior:
        return SeriesPrior(self.hidden)


class TableHeadArchitecture(Stored, frozen=True, kw_only=True, tag="table head"):
    lags: Lags
    sizes: Sizes
    scaling: dict[str, Units]
    conversion: dict[str, Units] = field(default_factory=dict)
    """From the model's standard units to the prior's. It is empty where they are the same."""
    prior_features: int = 0
    """How many features a prior gives, if it is no `TablePrior`."""
    by_source: bool = False
    """Whether it can leave out each of several sources."""

    def build(self, schema: Schema, prior: FrozenPrior) -> TableModel:
        return self.over(schema, self.control(schema, prior))

    def control(self, schema: Schema, prior: FrozenPrior) -> Control:
        own, translator, consultant = None, None, None
        if isinstance(prior.network, TablePrior):
            own, translator = prior.network, Translator(prior.schema, schema, self.conversion)
        else:
            consultant = consultant_of(
                prior, schema, self.lags, self.conversion, self.prior_features
            )
        features, output = BlindFeatures(schema, self.lags, consultant), Output(schema)
        stage = BlindStage(schema, self.sizes, features, output.size)
        return Control(features, output, stage, own, translator)

    def over(self, schema: Schema, control: Control) -> TableModel:
        """A new head over a control that has already been built."""
        source = SourceFeatures(schema, self.lags)
        parts = schema, self.sizes, control.features, source, control.output.size
        head, left_out = HeadStage(*parts), LeftOutStage(*parts) if self.by_source else None
        memory = Memory(schema, self.lags.periods)
        standardiser = Standardiser(self.scaling, schema)
        for_blanks = BlankWidening(schema, self.lags.across_targets(schema))
        return TableModel(memory, standardiser, control, source, head, for_blanks, left_out)


def consultant_of(
    prior: FrozenPrior, schema: Schema, lags: Lags, conversion: StoredScaling, features: int = 0
) -> Consultant | SeriesConsultant:
    if isinstance(prior.network, SeriesPrior):
        return SeriesConsultant(prior.network, schema, lags.likely, conversion["target"].spread)
    history = min(schema.history, prior.schema.history)
    return Consultant(prior.adviser(schema, conversion), schema, history, features)
