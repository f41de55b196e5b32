"""Writing what training produced as an artifact, with its model card."""

from pathlib import Path
from typing import Any

import msgspec

from teb_deploy.nn.storage import serialise
from teb_deploy.registry.artifact import CARD, WEIGHTS, Artifact, Config, PriorLink, write_artifact
from teb_deploy.registry.card import render_card
from teb_deploy.train.trained import TrainedHead, TrainedPrior


def store(
    trained: TrainedPrior | TrainedHead,
    figures: dict[str, Any],
    path: Path,
    prior: PriorLink | None = None,
    *,
    force: bool = False,
) -> Artifact:
    config = Config(
        kind="head" if isinstance(trained, TrainedHead) else "prior",
        schema=trained.schema,
        architecture=msgspec.to_builtins(trained.architecture),
        recipe=trained.recipe,
        figures=figures,
        prior=prior,
        calibration=trained.calibration if isinstance(trained, TrainedHead) else None,
    )
    card = render_card(config, path.absolute().name).encode()
    return write_artifact(
        path, config, {WEIGHTS: serialise(trained.network), CARD: card}, force=force
    )
