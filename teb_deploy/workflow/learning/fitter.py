"""One fit, from the user's options to its stored networks, as `fit` and `backtest` both run it."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from teb_deploy.data.recording import Recording
from teb_deploy.errors import TebError, option
from teb_deploy.export.writing import write_model
from teb_deploy.files import StrPath
from teb_deploy.registry.artifact import PriorLink
from teb_deploy.workflow.inputs.arguments import Selection, Settings, refuse, require_source
from teb_deploy.workflow.inputs.loading import load_data
from teb_deploy.workflow.learning.learn import Learned, NewPrior, learn
from teb_deploy.workflow.learning.variants import Variant
from teb_deploy.workflow.stored.earlier import Earlier, with_built_in_head
from teb_deploy.workflow.stored.priors import (
    NEW_PRIOR,
    OpenPrior,
    PriorLike,
    StoredPrior,
    open_prior,
)
from teb_deploy.workflow.stored.storage import load_head, store

PRIOR, HEAD, MODEL = "prior", "head", "model.onnx"


@dataclass(frozen=True)
class PreparedFit:
    """The rows and the settings, any prior that the user named, and any model to start from."""

    recording: Recording
    settings: Settings
    prior: OpenPrior | None
    earlier: Earlier | None


@dataclass(frozen=True)
class Fitter:
    """How the user asked for a model to be trained, on whichever rows."""

    settings: Settings
    prior: PriorLike | None
    start_from: StrPath | None
    decoder: str | None

    def prepare(self, selection: Selection) -> PreparedFit:
        earlier, opened, settings = None, None, self.settings
        asks_for_new = isinstance(self.prior, str) and self.prior == NEW_PRIOR
        if self.start_from is None:
            opened = None if self.prior is None or asks_for_new else open_prior(self.prior)
            require_source(selection.source)
        else:
            kept = (
                f"does not go with {option('start_from')}, "
                "which keeps the earlier model's networks."
            )
            refuse(kept, {"decoder": self.decoder})
            if asks_for_new:
                raise TebError(f"{option('prior', NEW_PRIOR)} {kept}")
            earlier = Earlier.open(self.start_from, self.prior)
            opened = earlier.prior
        model = earlier.head.schema if earlier else None
        if model is None and opened and opened.columns and not opened.columns.is_table:
            model = opened.columns  # The shape of a prior's frames tells them from clips.
        recording = load_data(selection, with_source=True, model=model)
        assert isinstance(recording, Recording)
        if earlier:
            recording, settings = earlier.match(recording, settings, selection)
        elif opened:
            earlier, recording, settings = with_built_in_head(
                opened, recording, settings, selection
            )
        return PreparedFit(recording, settings, opened, earlier)

    def learn(self, prepared: PreparedFit) -> Learned:
        return learn(
            prepared.recording,
            prepared.settings,
            Variant(trained="prior", decoder=self.decoder),
            prepared.prior,
            prepared.earlier.head if prepared.earlier else None,
            takes_pretrained=self.prior is None and self.decoder is None,
        )


def write_networks(learned: Learned, folder: Path, *, export: bool) -> None:
    """Store the prior and the head, and with `export` the file that runs them."""
    prior, link = _stored_prior(learned.prior, folder / PRIOR)
    head = store(learned.head, learned.figures, folder / HEAD, link)
    if export:
        network = load_head(head, prior.frozen(learned.head.schema)).network
        write_model(network, head, folder / MODEL)


def _stored_prior(prior: OpenPrior | NewPrior, path: Path) -> tuple[OpenPrior, PriorLink]:
    """Put one of our priors at `path`. The link is how a head finds it again."""
    if isinstance(prior, NewPrior):
        stored = StoredPrior(store(prior.trained, prior.figures, path))
        return stored, PriorLink(stored.artifact.digest)
    if isinstance(prior, StoredPrior):
        path.mkdir()
        for name in prior.artifact.names:
            shutil.copyfile(prior.artifact.path / name, path / name)
    return prior, prior.link
