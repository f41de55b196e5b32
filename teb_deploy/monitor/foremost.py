"""Which sources' scores are shown, where there is no room for all."""

from collections.abc import Mapping, Sequence

import numpy as np

from teb_deploy.data.recording import Array


def foremost_sources(scores: Mapping[str, Array], wanted: Sequence[str], most: int) -> list[str]:
    """Up to `most` of the sources: the `wanted` ones, and then those with the highest `scores`.

    They keep the order of `scores`, so that none changes its place while it is watched.
    """
    strongest_first = sorted(scores, key=lambda name: -np.nansum(scores[name]))
    ranked = [name for name in dict.fromkeys([*wanted, *strongest_first]) if name in scores]
    return [name for name in scores if name in ranked[:most]]
