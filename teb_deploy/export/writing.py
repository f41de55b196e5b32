"""From a trained network to a checked file."""

import re
from collections.abc import Callable
from pathlib import Path

from torch import nn

from teb_deploy.answers.whole import BAND, whole_info
from teb_deploy.errors import TebError
from teb_deploy.export.decoders import solver_checked, with_folded_decoders
from teb_deploy.export.onnx import to_onnx
from teb_deploy.export.parity import check_parity
from teb_deploy.export.step import StepModule
from teb_deploy.export.table_step import TableStep
from teb_deploy.export.torchscript import to_torchscript
from teb_deploy.files import staged
from teb_deploy.nn.table.model import TableModel
from teb_deploy.registry.artifact import Artifact
from teb_deploy.runtime.opened import OpenedFile, Opening
from teb_deploy.schema import Calibration, ModelInfo, Schema
from teb_deploy.train.resources import one_thread
from teb_deploy.train.trained import Network

SUFFIXES = {"onnx": ".onnx", "torchscript": ".pt", "c": ".c"}


def model_path(output: Path | None, format: str | None) -> Path:
    """Where the file goes. Its suffix says what it is, so the two must agree."""
    if format not in (None, *SUFFIXES):
        raise TebError(f"There is no format {format!r}.", f"Use {' or '.join(SUFFIXES)}.")
    path = output or Path(f"model{SUFFIXES[format or 'onnx']}")
    allowed = [SUFFIXES[format]] if format else list(SUFFIXES.values())
    if path.suffix not in allowed:
        raise TebError(f"The name {path.name!r} must end in {' or '.join(allowed)}.")
    if path.suffix == ".c" and not re.fullmatch(r"[\w. -]+", path.stem, re.ASCII):
        raise TebError(
            f"The name {path.name!r} goes into the C source, so it can hold only ASCII letters, "
            "digits, spaces, dots, hyphens and underscores."
        )
    return path


def files_of(path: Path) -> list[Path]:
    """All that an export to `path` writes."""
    return [path, path.with_suffix(".h")] if path.suffix == ".c" else [path]


def step_of(model: Network, schema: Schema, calibration: Calibration) -> StepModule | TableStep:
    """One tick of the model's stream, as every file format holds it."""
    if isinstance(model, TableModel):
        return TableStep(model, schema).eval()
    return StepModule(model, schema, calibration).eval()


def write_model(
    model: Network,
    head: Artifact,
    path: Path,
    *,
    levels: tuple[float, ...] = BAND,
    force: bool = False,
) -> float:
    """Export `model`, which `head` stores. Returns its largest difference from PyTorch."""
    config = head.config
    assert config.calibration is not None and config.prior is not None
    step = step_of(model, config.schema, config.calibration)
    bare = ModelInfo(
        schema=config.schema,
        state_size=step.state_size,
        prior_digest=config.prior.digest,
        head_digest=head.digest,
        freedom=model.likelihood.freedom,
        context_size=step.context_size,
        **vars(config.calibration),
    )
    info = whole_info(bare, levels)
    with one_thread():
        if path.suffix == ".c":
            return _write_c(step, info, path, force)
        is_torchscript = path.suffix == ".pt"
        content = _traced(to_torchscript if is_torchscript else to_onnx, step, info)
        file = OpenedFile(Opening(path, content, is_torchscript))
        with solver_checked(step):
            difference = check_parity(step, file.engines(info), file.left_out)
    with staged(path, force=force) as draft:
        draft.write_bytes(content)
    return difference


def _write_c(step: StepModule | TableStep, info: ModelInfo, path: Path, force: bool) -> float:
    from teb_deploy.export.c import built, to_c

    content = _traced(to_onnx, step, info)
    files, left_out = to_c(content, info, path.stem), OpenedFile(Opening(path, content)).left_out
    with built(files, info) as engines, solver_checked(step):
        difference = check_parity(step, engines, left_out)
    with staged(path, force=force) as source, staged(path.with_suffix(".h"), force=force) as header:
        source.write_text(files.source, encoding="ascii")
        header.write_text(files.header, encoding="ascii")
    return difference


def _traced(
    convert: Callable[[nn.Module, ModelInfo], bytes], step: nn.Module, info: ModelInfo
) -> bytes:
    try:
        return convert(with_folded_decoders(step), info)
    except RuntimeError as error:  # in practice, a user's own prior that torch cannot trace
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        raise TebError(
            f"torch cannot export this model: {cause.rstrip('.')}.",
            "A prior of your own must not branch on its input's values.",
        ) from error
