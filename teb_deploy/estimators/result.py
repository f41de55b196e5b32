"""What an estimate reports."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from teb_deploy.data.recording import Array


@dataclass(frozen=True, kw_only=True, eq=False)
class Estimate:
    """One direction's information a step, in `unit`: means over repeats, never below 0."""

    source: tuple[str, ...]
    target: tuple[str, ...]
    given: tuple[str, ...]
    source_history: int
    target_history: int
    windows: int
    transfer_repeats: Array
    intrinsic_repeats: Array | None
    """None for TENE, as are `intrinsic` and `synergistic`."""
    unit: Literal["nats", "bits"] = "nats"
    reverse: "Estimate | None" = None

    @property
    def transfer_entropy(self) -> float:
        return max(float(self.transfer_repeats.mean()), 0.0)

    @property
    def intrinsic(self) -> float | None:
        """What the source tells by itself."""
        repeats = self.intrinsic_repeats
        return None if repeats is None else max(float(repeats.mean()), 0.0)

    @property
    def synergistic(self) -> float | None:
        """What it tells only together with the target's past."""
        return None if self.intrinsic is None else self.transfer_entropy - self.intrinsic

    @property
    def spread(self) -> dict[str, float]:
        """By figure, its standard deviation over the repeats."""
        repeats = {"transfer_entropy": self.transfer_repeats}
        if (intrinsic := self.intrinsic_repeats) is not None:
            repeats |= {"intrinsic": intrinsic, "synergistic": self.transfer_repeats - intrinsic}
        return {name: float(np.std(values, ddof=1)) for name, values in repeats.items()}

    @property
    def direction(self) -> str:
        given = f", given {', '.join(self.given)}" if self.given else ""
        return f"from {', '.join(self.source)} to {', '.join(self.target)}{given}"

    @property
    def directions(self) -> list["Estimate"]:
        return [self, self.reverse] if self.reverse else [self]

    def in_bits(self) -> "Estimate":
        nats, intrinsic = math.log(2) if self.unit == "nats" else 1, self.intrinsic_repeats
        return replace(
            self,
            transfer_repeats=self.transfer_repeats / nats,
            intrinsic_repeats=None if intrinsic is None else intrinsic / nats,
            unit="bits",
            reverse=self.reverse.in_bits() if self.reverse else None,
        )

    def figures(self) -> dict[str, Any]:
        """What `--json` prints."""
        names = ("direction", *self.spread, "spread", "unit", "source_history", "target_history")
        figures = {name: getattr(self, name) for name in (*names, "windows")}
        return figures | ({"reverse": self.reverse.figures()} if self.reverse else {})

    def __repr__(self) -> str:
        return f"Estimate({', '.join(f'{k}={v!r}' for k, v in self.figures().items())})"
