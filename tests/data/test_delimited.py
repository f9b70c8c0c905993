"""Delimiters, title rows and invalid content in CSV files."""

import pytest

from foldstack.data.readers import read_table
from foldstack.exceptions import FoldstackError

STANDARD_CSV = 'id,size,name\n007,1.5,"Doe, J"\n0013_01,,None\n'


@pytest.mark.parametrize(
    "text",
    [
        STANDARD_CSV.replace("\n", "\r\n"),
        "\ufeff" + STANDARD_CSV,
        "\ufeffExported rows\n\n" + STANDARD_CSV,
        "Exported rows,,\n,,\n" + STANDARD_CSV + ",,\n  \n\n",
        "id;size;name\n007;1.5;Doe, J\n0013_01;;None\n",
        "sep=;\nid;size;name\n007;1.5;Doe, J\n0013_01;;None",
        "id\tsize\tname\n007\t1.5\tDoe, J\n0013_01\t\tNone\n",
        ',id, size ,name\n0,007,1.5,"Doe, J"\n1,0013_01,,None\n',
    ],
)
def test_read_table_returns_same_cells_for_every_dialect(tmp_path, text):
    path = tmp_path / "table.csv"
    path.write_bytes(text.encode())
    expected = {"id": ["007", "0013_01"], "size": ["1.5", ""], "name": ["Doe, J", "None"]}
    assert read_table(path).to_dict("list") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"id,a\n", "no rows"),
        (b"<!DOCTYPE html><html>a,b</html>", "HTML page"),
        (b"id,a,a\n1,2,3\n", "several columns named 'a'"),
        (b"id,a\n1,2\n2,3\n3,4,5\n", "Expected 2 columns"),
        (b"id,a\n1,2\nTotal,2\n", "row of totals"),
        ("id,a\n1,é\n".encode("latin-1"), "not UTF-8"),
    ],
)
def test_read_table_reports_cause_of_failure(tmp_path, content, message):
    path = tmp_path / "table.csv"
    path.write_bytes(content)
    with pytest.raises(FoldstackError, match=message):
        read_table(path)
