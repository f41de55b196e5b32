"""Forecast a target stream and see, live, when a source stream informs it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from teb_deploy.errors import TebError
from teb_deploy.extras import needs

if TYPE_CHECKING:
    from teb_deploy.monitor.monitor import Monitor
    from teb_deploy.registry.api import pull, push
    from teb_deploy.runtime.model import load
    from teb_deploy.workflow.commands.backtesting import backtest
    from teb_deploy.workflow.commands.estimating import estimate
    from teb_deploy.workflow.commands.evaluating import evaluate
    from teb_deploy.workflow.commands.exporting import export_model
    from teb_deploy.workflow.commands.fitting import fit
    from teb_deploy.workflow.commands.recalibrating import recalibrate
    from teb_deploy.workflow.commands.scanning import scan
    from teb_deploy.workflow.commands.sweeping import sweep
    from teb_deploy.workflow.commands.training import train_end_to_end, train_head, train_prior

__all__ = [
    "Monitor",
    "TebError",
    "backtest",
    "estimate",
    "evaluate",
    "export_model",
    "fit",
    "load",
    "pull",
    "push",
    "recalibrate",
    "scan",
    "sweep",
    "train_end_to_end",
    "train_head",
    "train_prior",
]

_HOMES = {
    "Monitor": "monitor.monitor",
    "load": "runtime.model",
    "pull": "registry.api",
    "push": "registry.api",
}
_WORKFLOWS = {
    "backtest": "backtesting",
    "estimate": "estimating",
    "evaluate": "evaluating",
    "export_model": "exporting",
    "fit": "fitting",
    "recalibrate": "recalibrating",
    "scan": "scanning",
    "sweep": "sweeping",
    "train_end_to_end": "training",
    "train_head": "training",
    "train_prior": "training",
}
"""These need the `train` extra. Each has its own module, so none pays for another's imports."""


def __getattr__(name: str) -> Any:
    """Import a name on first use, so that running a model never pays for torch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    with needs("train"):
        return getattr(import_module(f"{__name__}.workflow.commands.{_WORKFLOWS[name]}"), name)


def __dir__() -> list[str]:
    return __all__
