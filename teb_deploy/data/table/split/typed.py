"""Tables whose columns have types already: Parquet files, DataFrames and arrays."""

from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from teb_deploy.data.joining import on_shared_dates
from teb_deploy.data.table.open.sources import as_arrow
from teb_deploy.data.table.raw import (
    CHUNK_ROWS,
    HEAD_ROWS,
    NoRows,
    RawTable,
    batch,
    default_name,
    quote,
)
from teb_deploy.data.table.spelling.signs_of_time import holds_dates
from teb_deploy.errors import TebError


def parquet_table(file: IO[bytes]) -> RawTable:
    import pyarrow.parquet as pq

    parquet = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    names = parquet.schema_arrow.names
    head = next(parquet.iter_batches(HEAD_ROWS), None)
    if head is None:
        raise NoRows

    def read(indices: Sequence[int]) -> Iterator[pa.RecordBatch]:
        done = 0
        for part in parquet.iter_batches(CHUNK_ROWS, columns=[names[i] for i in indices]):
            rows = np.arange(done + 1, done + len(part) + 1)
            yield batch({i: _flat(names[i], part[names[i]]) for i in indices}, rows)
            done += len(part)

    stripped = [name.strip() for name in names]
    first = [_plain(column) for column in head.columns]
    return RawTable(names=stripped, head=first, read=read, rows=parquet.metadata.num_rows)


def memory_table(data: Any) -> RawTable:
    return _arrow_table(data) if isinstance(data, pa.Table) else _frame_table(as_frame(data))


def _arrow_table(table: pa.Table) -> RawTable:
    names = [name.strip() for name in table.column_names]

    def read(indices: Sequence[int]) -> Iterator[pa.RecordBatch]:
        if len(table):
            cells = {i: _flat(names[i], table.column(i).combine_chunks()) for i in indices}
            yield batch(cells, np.arange(1, len(table) + 1))

    head = [_plain(column[:HEAD_ROWS].combine_chunks()) for column in table.columns]
    return RawTable(names=names, head=head, read=read, rows=len(table))


def _frame_table(frame: pd.DataFrame) -> RawTable:
    names = [default_name(i) for i in range(frame.shape[1])]
    if isinstance(frame.columns, pd.MultiIndex):
        names = _joined_names(frame.columns)
    elif list(frame.columns) != list(range(len(names))):
        names = [str(name).strip() for name in frame.columns]
    columns = [frame.iloc[:, i] for i in range(len(names))]
    # The index comes last, so that positions count the frame's own columns.
    for level in range(frame.index.nlevels):
        index = frame.index.get_level_values(level).to_series()
        is_named = index.name is not None and str(index.name) not in names
        if holds_dates(str(index.name or ""), _arrow(index.iloc[:HEAD_ROWS])):
            names.append(str(index.name) if is_named else "time (index)")
        elif is_named and (frame.index.nlevels > 1 or not frame.index.is_unique):
            names.append(str(index.name))
        else:
            continue
        columns.append(index)

    def read(indices: Sequence[int]) -> Iterator[pa.RecordBatch]:
        if len(frame):
            cells = {i: _flat(names[i], _arrow(columns[i])) for i in indices}
            yield batch(cells, np.arange(1, len(frame) + 1))

    head = [_arrow(column.iloc[:HEAD_ROWS]) for column in columns]
    of_index = range(frame.shape[1], len(names))
    return RawTable(names=names, head=head, read=read, rows=len(frame), of_index=of_index)


def _joined_names(columns: pd.MultiIndex) -> list[str]:
    """As in a file, a name that repeats is joined with the levels below it."""
    repeats = columns.get_level_values(0).duplicated(keep=False)
    return [
        "_".join(filter(None, map(str, levels if repeated else levels[:1])))
        for levels, repeated in zip(columns, repeats, strict=True)
    ]


def as_frame(data: Any) -> pd.DataFrame:
    """The columns of a mapping are matched as in `side_by_side`."""
    if (table := as_arrow(data)) is not None:
        return table.to_pandas()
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
    """Rows are matched by their dates. Any other index is passed over, and they go by position."""
    frames, dates = on_shared_dates(frames)
    if len({len(frame) for frame in frames.values()}) > 1:
        lengths = ", ".join(f"{quote(name)} has {len(frame)}" for name, frame in frames.items())
        raise TebError(f"The arrays need the same number of rows, but {lengths}.")
    joined = pd.concat([frame.reset_index(drop=True) for frame in frames.values()], axis=1)
    return joined if dates is None else joined.set_axis(dates)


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
        raise TebError(f"Column {quote(name)} holds lists or records.", "Give each value a column.")
    return _plain(cells)


def _plain(cells: pa.Array) -> pa.Array:
    """Text in the one layout that all of Arrow's functions take."""
    if pa.types.is_dictionary(cells.type) and pa.types.is_string_view(cells.type.value_type):
        return cells.dictionary.cast(pa.string()).take(cells.indices).dictionary_encode()
    return cells.cast(pa.string()) if pa.types.is_string_view(cells.type) else cells
