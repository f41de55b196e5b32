"""`export_model`: a stored head and its prior as one file."""

from collections.abc import Sequence
from pathlib import Path

from teb_deploy.answers.whole import BAND, LEAST_TAIL, listed_levels, within_reach
from teb_deploy.console import note
from teb_deploy.errors import TebError
from teb_deploy.export.writing import files_of, model_path, write_model
from teb_deploy.files import StrPath, claim
from teb_deploy.registry.api import resolve
from teb_deploy.workflow.stored.priors import PriorLike, load_model, the_one_here


def export_model(
    head: StrPath | None = None,
    output: StrPath | None = None,
    *,
    format: str | None = None,
    prior: PriorLike | None = None,
    quantile: float | Sequence[float] = (),
    force: bool = False,
) -> Path:
    """Write `head`, by default the one here, to `output`, by default ./model.onnx, .pt or .c.

    `format` is "onnx", "torchscript" or "c", which writes a header beside the source. The file is
    compared with PyTorch before it is put in place. `prior` is needed only where the head's prior
    cannot be found by its digest, as with a module of your own. `quantile` names the levels of the
    file's band, in place of 5, 50 and 95%.
    """
    path = model_path(None if output is None else Path(output), format)
    levels = listed_levels(quantile) or BAND
    if within_reach(levels) != levels:
        raise TebError(
            f"A file's band reaches only to {LEAST_TAIL:g} from either end.",
            "Ask a step in Python for a quantile that lies further out.",
        )
    for file in files_of(path):
        claim(file, force=force)
    stored = resolve(the_one_here("head") if head is None else head, "head")
    network = load_model(stored, prior)
    difference = write_model(network, stored, path, levels=levels, force=force)
    note(f"The exported file matches PyTorch to {difference:.0e}.")
    return path
