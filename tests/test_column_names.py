"""Every option finds a column in the same way."""

import numpy as np
import pandas as pd
import pytest

from teb_deploy import TebError
from teb_deploy.workflow.inputs.arguments import Selection
from teb_deploy.workflow.inputs.loading import read_table

NAMES = ["rain mm", "flow [mm]", "Gate_Open", "a*"]
TABLE = pd.DataFrame(np.random.default_rng(0).poisson(3, (200, 4)), columns=NAMES).assign(
    ab=np.arange(200) % 7, level=np.sin(np.arange(200))
)


def read(source=(*NAMES, "ab"), categorical=None, **keywords):
    return read_table(Selection.of(TABLE, source, "level", None, categorical, keywords))


@pytest.mark.parametrize(
    ("ref", "expected"),
    [
        ("rain_mm", ["rain mm"]),
        (" GATE  open", ["Gate_Open"]),
        ("*[mm]", ["flow [mm]"]),
        ("rain_*", ["rain mm"]),
        ("a*", ["a*"]),
        ("1,gate open", ["rain mm", "Gate_Open"]),
        ("column_2", ["flow [mm]"]),
    ],
)
def test_options_agree_on_what_a_name_stands_for(ref, expected):
    def chosen(rows, is_chosen):
        return [column.name for column in rows.layout.source.columns if is_chosen(column)]

    assert list(read(source=ref).layout.source.names) == expected
    assert chosen(read(ahead=ref), lambda column: column.ahead) == expected
    assert chosen(read(kind=f"{ref}=class"), lambda column: column.classes) == expected
    assert chosen(read(categorical=ref), lambda column: column.classes) == expected


@pytest.mark.parametrize("keywords", [{"ahead": "ab,snow"}, {"kind": "ab,snow=real"}])
def test_each_name_in_a_list_must_be_there(keywords):
    with pytest.raises(TebError, match="'snow'"):
        read(**keywords)


def test_a_header_is_found_under_a_title_by_a_loose_name(tmp_path):
    path = tmp_path / "gauge.csv"
    path.write_text("gauge,north,bank\n" + TABLE[["rain mm", "level"]].to_csv(index=False))
    rows = read_table(Selection.of(path, "rain_mm", "LEVEL", None, None, {}))
    assert (rows.layout.source.names, len(rows)) == (("rain mm",), len(TABLE))
