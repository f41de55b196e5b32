"""The prior or head that a command means when it names none."""

from pathlib import Path
from typing import Literal

from teb_deploy.console import note
from teb_deploy.errors import TebError
from teb_deploy.registry.api import pinned
from teb_deploy.registry.artifact import CONFIG

_TO_GET = {"prior": "teb-deploy pull rotmnist-prior", "head": "teb-deploy train-head"}
_TO_NAME = {"prior": "name one with --prior", "head": "name one"}


def the_one_here(kind: Literal["prior", "head"]) -> str:
    """The only one that ./teb.lock pins or that lies in ./prior or ./head."""
    candidates = pinned(kind)
    if Path(kind, CONFIG).is_file() and Path(kind) not in map(Path, candidates):
        candidates.append(f"./{kind}")
    if not candidates:
        raise TebError(f"There is no {kind} here. Run `{_TO_GET[kind]}`, or {_TO_NAME[kind]}.")
    if len(candidates) > 1:
        raise TebError(
            f"There are several {kind}s here ({', '.join(candidates)}): {_TO_NAME[kind]}."
        )
    note(f"Using the {kind} {candidates[0]}.")
    return candidates[0]
