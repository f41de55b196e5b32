"""Tables whose columns have types already: Parquet files, DataFrames and arrays."""

from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from teb_deploy.data.table.raw import CHUNK_ROWS, HEAD_ROWS, RawTable, batch, default_name, quote
from teb_deploy.data.table.time_column import holds_dates
from teb_deploy.errors import TebError


def parquet_table(file: IO[bytes]) -> RawTable:
    import pyarrow.parquet as pq

    parquet = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    names = parquet.schema_arrow.names
    head = next(parquet.iter_batches(HEAD_ROWS), None)
    if head is None:
        raise TebError("The table has no rows of data.")

    def read(indices: Sequence[int]) -> Iterator[pa.RecordBatch]:
        done = 0
        for part in parquet.iter_batches(CHUNK_ROWS, columns=[names[i] for i in indices]):
            rows = range(done + 1, done + len(part) + 1)
            yield batch({i: _flat(names[i], part[names[i]]) for i in indices}, rows)
            done += len(part)

    stripped = [name.strip() for name in names]
    return RawTable(names=stripped, head=head.columns, read=read, rows=parquet.metadata.num_rows)


def frame_table(data: Any) -> RawTable:
    frame = as_frame(data)
    names = [default_name(i) for i in range(frame.shape[1])]
    if list(frame.columns) != list(range(len(names))):
        names = [str(name).strip() for name in frame.columns]
    columns = [frame.iloc[:, i] for i in range(len(names))]
    index = frame.index.get_level_values(0).to_series()
    if holds_dates(str(index.name or ""), _arrow(index.iloc[:HEAD_ROWS])):
        # Last, so that positions count the frame's own columns.
        names.append(str(index.name) if index.name not in (None, *names) else "time (index)")
        columns.append(index)

    def read(indices: Sequence[int]) -> Iterator[pa.RecordBatch]:
        if len(frame):
            cells = {i: _flat(names[i], _arrow(columns[i])) for i in indices}
            yield batch(cells, range(1, len(frame) + 1))

    head = [_arrow(column.iloc[:HEAD_ROWS]) for column in columns]
    return RawTable(names=names, head=head, read=read, rows=len(frame))


def as_frame(data: Any) -> pd.DataFrame:
    """Rows are matched by position: aligning Series on their index would reorder them."""
    if isinstance(data, Mapping):
        columns = {name: as_frame(values) for name, values in data.items()}
        if not columns or any(column.shape[1] != 1 for column in columns.values()):
            raise TebError("A mapping needs one 1-D array for each column.")
        return side_by_side(
            {name: column.set_axis([name], axis=1) for name, column in columns.items()}
        )
    try:
        return pd.DataFrame(data)
    except (TypeError, ValueError) as error:
        raise TebError(
            "Give a path, a DataFrame, a mapping of names to arrays, or a 1-D or 2-D array, "
            f"not this {type(data).__name__} of shape {getattr(data, 'shape', ())}."
        ) from error


def side_by_side(frames: Mapping[Any, pd.DataFrame]) -> pd.DataFrame:
    if len({len(frame) for frame in frames.values()}) > 1:
        lengths = ", ".join(f"{quote(name)} has {len(frame)}" for name, frame in frames.items())
        raise TebError(f"The arrays need the same number of rows, but {lengths}.")
    indexes = [frame.index for frame in frames.values()]
    dated = [index for index in indexes if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex)]
    if not all(index.equals(dated[0]) for index in dated):
        raise TebError("The arrays have different times in their indexes. Align them first.")
    joined = pd.concat([frame.reset_index(drop=True) for frame in frames.values()], axis=1)
    return joined.set_axis(dated[0]) if dated else joined


def _arrow(column: pd.Series) -> pa.Array:
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _arrow(column.astype("string").where(column.notna())).dictionary_encode()
    try:
        cells = pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # mixed types, which are then read as a file's are
        cells = pa.array(np.where(column.isna(), "", column.map(str)), pa.string())
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def _flat(name: str, cells: pa.Array) -> pa.Array:
    if pa.types.is_nested(cells.type):
        raise TebError(f"Column {quote(name)} holds lists or records. Give each value a column.")
    return cells
