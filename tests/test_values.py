"""Single values, which must mean what they do in a table."""

from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from teb_deploy import TebError
from teb_deploy.data.clock import NO_OFFSET
from teb_deploy.data.table.reading import read_as
from teb_deploy.data.table.spelling.cells import INITIALS, NO_NUMBER
from teb_deploy.data.values import decode_cell, decode_time
from teb_deploy.schema import Column, Layout, Signal

MISSING = [spelling for spelling in NO_NUMBER if spelling not in INITIALS]
RAIN = Column("rain")
GEAR = Column("gear", ("1", "2", "None", "Reverse", "true"))


@pytest.mark.parametrize(
    ("column", "spellings"),
    [
        (RAIN, ["2", " -1.5 ", "+.5", "3.", "1E-3", "−4.25", "–1", "MM"]),
        (GEAR, ["2", "2.0", " REVERSE", "None", "none", "TRUE"]),
    ],
)
def test_text_means_what_it_does_in_a_table(column, spellings):
    spellings = [*spellings, *MISSING, *map(str.upper, MISSING)]
    table = pd.DataFrame({column.name: spellings, "flow": 1.0})
    layout = Layout(source=Signal.of(column), target=Signal.of(Column("flow")))
    expected = read_as(table, layout).values["source"][:, 0]
    np.testing.assert_equal([decode_cell(column, cell) for cell in spellings], expected)


def test_python_values():
    numbers = [2, np.float32(0.5), Decimal("1.25"), True, None, pd.NA]
    np.testing.assert_equal(
        [decode_cell(RAIN, cell) for cell in numbers], [2, 0.5, 1.25, 1, np.nan, np.nan]
    )
    names = [1, 2.0, True, None, np.nan]
    np.testing.assert_equal([decode_cell(GEAR, cell) for cell in names], [0, 1, 4, np.nan, np.nan])


@pytest.mark.parametrize("cell", ["wet", "1,234", "1_000", [1], 1j, 10**400, "\ud800"], ids=ascii)
@pytest.mark.parametrize("column", [RAIN, GEAR])
def test_anything_else_is_refused_by_column(column, cell):
    with pytest.raises(TebError, match=f"'{column.name}' holds"):
        decode_cell(column, cell)


def test_a_time_is_utc_however_it_is_written():
    written = [
        "1970-01-02",
        "1970-01-02T01:00+01:00",
        date(1970, 1, 2),
        datetime(1970, 1, 2),
        np.datetime64("1970-01-02", "ns"),
        pd.Timestamp("1970-01-02 09:00", tz="Asia/Tokyo"),
    ]
    assert {decode_time(time)[0] for time in written} == {86_400_000_000}
    assert [decode_time(time)[1] for time in written[-2:]] == [NO_OFFSET, 9 * 3600]
    assert {decode_time(time)[0] for time in (None, pd.NaT, np.datetime64("NaT", "s"))} == {None}


@pytest.mark.parametrize("time", ["01/02/2024", "", 5, True, [1], "0001-01-01T00:00+01:00"])
def test_anything_else_is_not_a_time(time):
    with pytest.raises(TebError, match="not a time"):
        decode_time(time)
