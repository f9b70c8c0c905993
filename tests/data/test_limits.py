"""Input limits. Oversized input goes to a process with limited memory and CPU time."""

import resource
import struct
import tracemalloc
import zipfile

import pandas as pd
import pytest
from support import run_cli, write_competition

from foldstack.data.archives import extract_archive
from foldstack.data.readers import read_table
from foldstack.exceptions import FoldstackError


def limit_resources():
    resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


def write_oversized_archive(input_directory):
    (input_directory / "train.csv").unlink()
    path = input_directory / "train.zip"
    with zipfile.ZipFile(path, "w") as archive:
        for index in range(20):
            archive.writestr(f"{index}.csv", "a")
    actual_sizes, declared_sizes = struct.pack("<II", 1, 1), struct.pack("<II", 1, 4 * 10**9)
    path.write_bytes(path.read_bytes().replace(actual_sizes, declared_sizes))


def write_too_many_columns(input_directory):
    row = ",".join(map(str, range(500_000)))
    (input_directory / "train.csv").write_text(f"{row}\n" * 5)


def write_too_many_classes(input_directory):
    frame = pd.DataFrame({"a": range(50_000), "y": range(50_000)})
    frame.to_csv(input_directory / "train.csv", index=False)


@pytest.mark.parametrize(
    ("write_input", "message"),
    [
        (write_oversized_archive, "limit is 50 GB"),
        (write_too_many_columns, "limit is 20,000"),
        (write_too_many_classes, "limit is 1,000"),
    ],
)
def test_train_rejects_input_above_limit(tmp_path, write_input, message):
    write_competition(tmp_path)
    write_input(tmp_path / "input")
    process = run_cli("-C", tmp_path, "train", preexec_fn=limit_resources)
    assert process.returncode == 1
    assert message in process.stderr
    assert "Traceback" not in process.stderr


@pytest.mark.parametrize("name", ["../out.csv", "a/../../out.csv", "..\\out.csv", "{}/out.csv"])
def test_extract_archive_rejects_path_outside_directory(tmp_path, name):
    path = tmp_path / "data.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("train.csv", "a")
        archive.writestr(name.format(tmp_path), "a")
    with pytest.raises(FoldstackError, match="outside the output directory"):
        extract_archive(path, tmp_path / "input")
    assert list(tmp_path.iterdir()) == [path]


def test_read_table_stops_at_declared_member_size(tmp_path):
    path = tmp_path / "train.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("train.csv", bytes(10**7))
    path.write_bytes(path.read_bytes().replace(struct.pack("<I", 10**7), struct.pack("<I", 9)))
    tracemalloc.start()
    try:
        with pytest.raises(FoldstackError, match="not a valid zip"):
            read_table(path)
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()
