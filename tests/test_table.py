import csv
import io
import json
from types import SimpleNamespace

import numpy as np

from foldviz.table import Table

NAME = "=cmd()<b>$x$\x1b[2J"
TABLE = Table(
    [SimpleNamespace(name=NAME, error=np.float32(-0.5)), SimpleNamespace(name="é", error=np.nan)], ["name", "error"]
)


def test_names_stay_text_everywhere():
    assert "\x1b" not in repr(TABLE)
    assert "<b>" not in TABLE._repr_html_()
    assert "$x$" not in TABLE._repr_html_()
    assert list(csv.reader(io.StringIO(TABLE.to_csv())))[1] == [f"'{NAME}", "-0.5"]


def test_json_is_strict_and_pandas_keeps_the_numbers(tmp_path):
    TABLE.to_json(tmp_path / "table.json")
    assert json.loads((tmp_path / "table.json").read_text()) == [
        {"name": NAME, "error": -0.5},
        {"name": "é", "error": "NaN"},
    ]
    assert TABLE[:1].to_pandas().to_dict("list") == {"name": [NAME], "error": [-0.5]}
