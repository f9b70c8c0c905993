"""File formats, quoting and table discovery."""

import bz2
import gzip
import lzma
import tarfile
import zipfile

import pandas as pd
import py7zr
import pyarrow as pa
import pyarrow.parquet
import pytest

from foldstack.config import Settings
from foldstack.data import archives
from foldstack.data.discovery import find_tables
from foldstack.data.readers import read_table
from foldstack.exceptions import FoldstackError

CONTENT = b"id,a\n1,x\n2,y\n"
EXPECTED_CELLS = {"id": ["1", "2"], "a": ["x", "y"]}


def read_text(tmp_path, text, **options):
    path = tmp_path / "train.csv"
    path.write_bytes(text.encode())
    return read_table(path, **options).to_dict("list")


def write_archive(path, members):
    if path.suffix == ".7z":
        with py7zr.SevenZipFile(path, "w") as archive:
            for name, content in members.items():
                archive.writestr(content, name)
    else:
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)
    return path


def create_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(CONTENT)


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_read_table_decompresses_and_rejects_corrupt_files(tmp_path, suffix, module):
    path = tmp_path / f"train.csv.{suffix}"
    path.write_bytes(module.compress(CONTENT))
    assert read_table(path).to_dict("list") == EXPECTED_CELLS
    for content in (module.compress(CONTENT)[:-8], b"<html>Sign in</html>"):
        path.write_bytes(content)
        with pytest.raises(FoldstackError, match=f"not a valid {suffix} archive"):
            read_table(path)


def test_read_table_limits_decompressed_size(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_EXTRACTED_BYTES", len(CONTENT) - 1)
    path = tmp_path / "train.gz"
    path.write_bytes(gzip.compress(CONTENT))
    with pytest.raises(FoldstackError, match="the limit is"):
        read_table(path)


@pytest.mark.parametrize("suffix", ["zip", "7z"])
def test_read_table_reads_single_member_of_archive(tmp_path, suffix):
    path = tmp_path / f"train.{suffix}"
    for content in (CONTENT, pd.DataFrame(EXPECTED_CELLS).to_parquet()):
        write_archive(path, {"data/table": content})
        assert read_table(path).to_dict("list") == EXPECTED_CELLS
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(FoldstackError, match=f"not a valid {suffix} archive"):
        read_table(path)


def test_read_table_reads_tar_archive(tmp_path):
    create_files(tmp_path, ["table.csv"])
    with tarfile.open(tmp_path / "train.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "table.csv", "table.csv")
    assert read_table(tmp_path / "train.tar.gz").to_dict("list") == EXPECTED_CELLS


def test_read_table_joins_parquet_partitions(tmp_path):
    frame = pd.DataFrame(EXPECTED_CELLS)
    frame.to_parquet(tmp_path / "train", partition_cols=["a"])
    (tmp_path / "train" / "_SUCCESS").touch()
    create_files(tmp_path, ["test.csv", "sample.csv"])
    path = find_tables(tmp_path, Settings())["train"]
    assert read_table(path).to_dict("list") == EXPECTED_CELLS


def test_read_table_keeps_parquet_lists_bytes_and_large_integers(tmp_path):
    columns = {"list": [[1, 2], None], "bytes": [b"\xff", b"ok"], "code": [2**62 + 1, None]}
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "train.parquet")
    frame = read_table(tmp_path / "train.parquet")
    assert frame.iloc[0].tolist() == ["[1, 2]", "\\xff", 2**62 + 1]
    assert frame.iloc[1].isna().tolist() == [True, False, True]


def test_read_table_rejects_spreadsheet_workbook(tmp_path):
    create_files(tmp_path, ["train.xlsx", "test.csv", "sample.csv"])
    with pytest.raises(FoldstackError, match=r"Export the sheet as CSV UTF-8, to train\.csv"):
        read_table(find_tables(tmp_path, Settings())["train"])


def test_read_table_accepts_long_cell(tmp_path):
    cell = "word; " * 300_000
    assert read_text(tmp_path, f"id,a\n1,{cell}\n2,y\n")["a"] == [cell, "y"]


def test_read_table_ignores_cells_in_unnamed_columns(tmp_path):
    assert read_text(tmp_path, "Title,,,\nid,a,,\n1,x,,\n2,y,mean,4\n") == EXPECTED_CELLS


def test_read_table_keeps_unnamed_index_on_request(tmp_path):
    assert read_text(tmp_path, ",a\n1,x\n2,y\n", index_name="id") == EXPECTED_CELLS


@pytest.mark.parametrize("delimiter", ["\t", ","])
@pytest.mark.parametrize("last_cell", ['closes"', "unquoted"])
@pytest.mark.parametrize("order", [1, -1])
def test_read_table_keeps_rows_after_bare_quote(tmp_path, delimiter, last_cell, order):
    cells = ["a", '"opens', "b", last_cell, "c"]
    rows = [("id", "text"), *((str(index), cell) for index, cell in enumerate(cells))]
    text = "".join(delimiter.join(row[::order]) + "\n" for row in rows)
    assert read_text(tmp_path, text)["text"] == cells


def test_read_table_keeps_quoted_line_breaks(tmp_path):
    assert read_text(tmp_path, 'id,a\n1,"x,\ny"\n2,z\n')["a"] == ["x,\ny", "z"]


def test_read_table_rejects_unclosed_quote_in_quoted_file(tmp_path):
    text = 'id,a,y\n1,"x, y",0\n2,"opens,1\n3,b,0\n4,c,1\n5,closes",0\n'
    with pytest.raises(FoldstackError, match="unclosed quote in data row 2"):
        read_text(tmp_path, text)


@pytest.mark.parametrize(
    ("expected_names", "other_names"),
    [
        (["train.gz", "test.csv.xz", "sampleSubmission.csv.7z"], ["train.json.zip"]),
        (["cs-training.csv", "cs-test.csv", "sampleEntry.csv"], ["Data Dictionary.xls"]),
        (["data/train.csv", "data/test.csv", "sample.csv"], ["train/1.png", "data/old/train.csv"]),
        (["train.csv", "test.csv", "sample_submission.csv"], ["train.zip", "train_sample.csv"]),
        (["train_test/train.pq", "train_test/test.pq", "sample.csv"], []),
    ],
)
def test_find_tables_selects_one_path_per_role(tmp_path, expected_names, other_names):
    create_files(tmp_path, expected_names + other_names)
    paths = find_tables(tmp_path, Settings())
    assert list(paths.values()) == [tmp_path / name for name in expected_names]


def test_find_tables_rejects_ambiguous_files(tmp_path):
    create_files(tmp_path, ["a/train.csv", "b/train.csv"])
    with pytest.raises(FoldstackError, match=r"'a/train.csv', 'b/train.csv'.*`train_file`"):
        find_tables(tmp_path, Settings())


@pytest.mark.parametrize("suffix", ["zip", "7z"])
def test_extract_archive_extracts_nested_tables_only(tmp_path, suffix):
    tables = dict.fromkeys(["train.csv", "test.csv", "sample.csv"], CONTENT)
    nested_paths = [
        write_archive(tmp_path / f"data.{suffix}", tables),
        write_archive(tmp_path / "images.zip", {"1.png": b"", "2.png": b""}),
    ]
    members = {path.name: path.read_bytes() for path in nested_paths}
    archives.extract_archive(write_archive(tmp_path / "all.zip", members), tmp_path / "input")
    paths = find_tables(tmp_path / "input", Settings())
    assert read_table(paths["test"]).to_dict("list") == EXPECTED_CELLS
    assert not (tmp_path / "input" / "images").exists()
