"""The first path, start to finish, with a picture at the end."""

from contextlib import chdir
from itertools import count
from pathlib import Path

from teb_deploy.console import note
from teb_deploy.files import staged
from teb_deploy.paper.tasks import get_task
from teb_deploy.registry.api import pull
from teb_deploy.report.digits import draw_digits
from teb_deploy.runtime.model import load
from teb_deploy.workflow.commands.exporting import export_model
from teb_deploy.workflow.commands.training import train_head

_SHOWN = 16


def demo(folder: Path | None, device: str, steps: int | None) -> tuple[dict[str, float], Path]:
    """Returns the head's figures and the picture's path. The default folder is always a new one."""
    if folder is None:
        names = (Path("demo" if n == 1 else f"demo-{n}") for n in count(1))
        folder = next(name for name in names if not name.exists())
    folder.mkdir(parents=True, exist_ok=True)
    with chdir(folder):
        note("$ teb-deploy pull rotmnist-prior")
        pull("rotmnist-prior")
        note("$ teb-deploy train-head --beta 1")
        head = train_head(beta=1, device=device, steps=steps)
        note("$ teb-deploy export")
        model = load(export_model())
        note("$ teb-deploy monitor model.onnx")
        replay = get_task("rotmnist").replay(_SHOWN + 2)
        with staged(Path("demo.png")) as draft:
            draw_digits(replay, model.run(replay), draft)
    return head.config.figures, folder / "demo.png"
