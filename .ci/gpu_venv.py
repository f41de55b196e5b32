"""Make the environment of `make test-gpu`, and lend it this Python's torch where that will do.

The output is a constraints file for pip: `python .ci/gpu_venv.py FOLDER > constraints.txt`.
"""

import re
import sys
import sysconfig
import venv
from importlib.metadata import Distribution, distributions
from pathlib import Path

PYPROJECT = Path(__file__).parents[1] / "pyproject.toml"


def installed(name: str) -> Distribution | None:
    return next(iter(distributions(name=name)), None)


def release(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")[:2]))


def reason_not_to_lend(torch: Distribution) -> str | None:
    lowest, beyond = re.findall(r'"torch>=([\d.]+),<([\d.]+)"', PYPROJECT.read_text("utf-8"))[0]
    if not release(lowest) <= release(torch.version) < release(beyond):
        return f"the package needs torch>={lowest},<{beyond}"
    if torch.version.endswith("+cpu"):
        return "it was built without CUDA"
    if installed("onnxruntime"):
        return "the onnxruntime beside it excludes onnxruntime-gpu"
    return None


folder = Path(sys.argv[1]).resolve()
venv.create(folder, clear=True, symlinks=True, with_pip=True)
if torch := installed("torch"):
    if reason := reason_not_to_lend(torch):
        print(f"Not using the installed torch {torch.version}, since {reason}.", file=sys.stderr)
    else:
        # `--system-site-packages` would miss a torch that is itself in a virtual environment.
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
        (packages / "installed-torch.pth").write_text(f"{torch.locate_file('')}\n", "utf-8")
        print(f"torch=={torch.version}")
