"""The cells that name each row's series."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from teb_deploy.data.recording import Array
from teb_deploy.data.table.raw import natural_order

_sort_key = lru_cache(maxsize=1 << 16)(natural_order)
"""Each chunk of a long table sorts the same names again."""


def labels_of(columns: Sequence[pa.Array]) -> pa.Array:
    """Each row's series as text, with a slash between the cells of several columns."""
    texts = [pc.utf8_trim_whitespace(cells.cast(pa.string())).fill_null("") for cells in columns]
    return pc.binary_join_element_wise(*texts, "/")


def numbered(labels: pa.Array) -> tuple[Array, tuple[str, ...]]:
    """Each row's index into the names, and the names in natural order."""
    names = sorted(pc.unique(labels).to_pylist(), key=_sort_key)
    indices = pc.index_in(labels, pa.array(names, pa.string()))
    return indices.to_numpy().astype(np.int32), tuple(names)
