"""An exported ONNX file as an artifact, so that it is pushed and pulled like any other."""

import os
from pathlib import Path

import msgspec

from teb_deploy.checksum import checked_info
from teb_deploy.errors import TebError
from teb_deploy.extras import needs
from teb_deploy.registry.artifact import (
    CARD,
    GRAPH,
    Artifact,
    Config,
    PriorLink,
    matching,
    plain_file,
    refusing,
    write_artifact,
)
from teb_deploy.registry.card import render_card
from teb_deploy.schema import METADATA_KEY, Calibration, ModelInfo


def write_model_artifact(file: Path, folder: Path) -> Artifact:
    """Write the model in `file` as an artifact at `folder`, with a card."""
    if file.suffix.lower() != ".onnx":
        raise TebError(
            f"{file} is not an .onnx file, and TorchScript is never shared, since loading it can "
            "run code.",
            "Give a prior or head folder, or the file from `teb-deploy export`.",
        )
    with refusing(file):
        graph = plain_file(file).read_bytes()
    info = _read_info(file, graph)
    # The file holds no recipe or figures, but its head usually lies beside it.
    head = matching(file.parent / "head", info.head_digest)
    config = Config(
        kind="model",
        schema=info.schema,
        recipe=head.config.recipe if head else {},
        figures=head.config.figures if head else {},
        prior=PriorLink(info.prior_digest),
        calibration=msgspec.convert(msgspec.to_builtins(info), Calibration),
    )
    card = render_card(config, file.stem).encode()
    return write_artifact(folder, config, {GRAPH: graph, CARD: card})


def _read_info(file: Path, graph: bytes) -> ModelInfo:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    with needs("cpu"):
        import onnxruntime

    try:
        session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
        metadata = session.get_modelmeta().custom_metadata_map
        return checked_info(file, graph, metadata[METADATA_KEY])
    except TebError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise TebError(
            f"{file} is damaged, or not a model that this teb-deploy exports.", "Export it again."
        ) from error
