"""From a trained network to a checked file."""

from pathlib import Path

from teb_deploy.errors import TebError
from teb_deploy.export.decoders import solver_checked, with_folded_decoders
from teb_deploy.export.folded import FoldedStep, can_fold
from teb_deploy.export.onnx import write_onnx
from teb_deploy.export.parity import check_parity
from teb_deploy.export.step import StepModule
from teb_deploy.export.torchscript import write_torchscript
from teb_deploy.files import staged
from teb_deploy.nn.forecaster import Forecaster
from teb_deploy.registry.artifact import Artifact
from teb_deploy.schema import ModelInfo
from teb_deploy.train.loop import one_thread

SUFFIXES = {"onnx": ".onnx", "torchscript": ".pt"}
_WRITERS = {".onnx": write_onnx, ".pt": write_torchscript}


def model_path(output: Path | None, format: str | None) -> Path:
    """Where the file goes. Its suffix says what it is, so the two must agree."""
    if format not in (None, *SUFFIXES):
        raise TebError(f"There is no format {format!r}. Use {' or '.join(SUFFIXES)}.")
    path = output or Path(f"model{SUFFIXES[format or 'onnx']}")
    allowed = [SUFFIXES[format]] if format else list(_WRITERS)
    if path.suffix not in allowed:
        raise TebError(f"The name {path.name!r} must end in {' or '.join(allowed)}.")
    return path


def write_model(model: Forecaster, head: Artifact, path: Path, *, force: bool = False) -> float:
    """Export `model`, which `head` stores. Returns its largest difference from PyTorch."""
    config = head.config
    assert config.calibration is not None and config.prior is not None
    step = StepModule(model, config.schema, config.calibration).eval()
    lean = FoldedStep(step).eval() if can_fold(step) else with_folded_decoders(step)
    info = ModelInfo(
        schema=config.schema,
        state_size=lean.state_size,
        prior_digest=config.prior.digest,
        head_digest=head.digest,
        **vars(config.calibration),
    )
    with staged(path, force=force) as draft, one_thread():
        try:
            _WRITERS[path.suffix](lean, info, draft)
        except RuntimeError as error:  # in practice, a user's own prior that torch cannot trace
            cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
            raise TebError(
                f"torch cannot export this model: {cause}\n"
                "A prior of your own must not branch on its input's values."
            ) from error
        with solver_checked(step):
            return check_parity(step, draft)
