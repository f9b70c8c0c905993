"""Reading a table from a file, without interpreting its cells."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from foldstack.data.archives import read_content
from foldstack.data.delimited import check_column_count, parse_delimited_text
from foldstack.exceptions import FoldstackError, format_values

PARQUET_SUFFIXES = (".parquet", ".pq")
PARQUET_MAGIC = b"PAR1"
SPREADSHEET_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
MAX_DETAIL_LENGTH = 300


def read_table(path: Path, index_name: str | None = None) -> pd.DataFrame:
    """Read delimited text as strings, or Parquet with its stored dtypes.

    Args:
        path: A file, which may be compressed or a single-member archive, or a Parquet directory.
        index_name: The name for a first column with an empty header. By default it is dropped.

    Raises:
        FoldstackError: The file is not a readable, non-empty table.
    """
    if path.suffix.lower() in SPREADSHEET_SUFFIXES:
        raise FoldstackError(
            f"{path.name} is a spreadsheet workbook. Export the sheet as CSV UTF-8, "
            f"to {path.stem}.csv."
        )
    try:
        return normalize_table(_read_frame(path, index_name), path.name)
    except UnicodeDecodeError:
        raise FoldstackError(f"{path.name} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except pa.ArrowException as error:
        detail = str(error)[:MAX_DETAIL_LENGTH]
        raise FoldstackError(f"{path.name} cannot be read: {detail}") from None


def normalize_table(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return `frame` with stripped string column names, a RangeIndex and hashable cells.

    Lists and mappings become JSON text, and bytes become text.

    Args:
        frame: A named index becomes a column.
        name: The table's name in error messages.

    Raises:
        FoldstackError: There are no rows, too many columns, or duplicate column names.
    """
    if any(frame.index.names):
        frame = frame.reset_index(drop=frame.index.names[0] in frame.columns)
    check_column_count(frame.shape[1], name)
    column_names = [str(column).strip() for column in frame.columns]
    duplicates = [column for column, count in Counter(column_names).items() if count > 1]
    if duplicates:
        raise FoldstackError(f"{name} has several columns named {format_values(duplicates)}.")
    if frame.empty:
        raise FoldstackError(f"{name} has no rows.")
    frame = frame.set_axis(column_names, axis=1).reset_index(drop=True)
    for column, dtype in frame.dtypes.items():
        if dtype.kind == "O" and not isinstance(dtype, pd.StringDtype | pd.CategoricalDtype):
            cells = frame[column].astype(object)
            if types.infer_dtype(cells) in ("mixed", "mixed-integer", "bytes"):
                frame[column] = cells.map(_serialize_cell)
    return frame


def _read_frame(path: Path, index_name: str | None) -> pd.DataFrame:
    if path.is_dir() or path.suffix.lower() in PARQUET_SUFFIXES:
        return _read_parquet(path)
    content = read_content(path)
    if content.startswith(PARQUET_MAGIC) and content.endswith(PARQUET_MAGIC):
        return _read_parquet(pa.BufferReader(content))
    return parse_delimited_text(content, path.name, index_name)


def _read_parquet(source: Path | pa.BufferReader) -> pd.DataFrame:
    from pyarrow import parquet

    table = parquet.read_table(source, use_pandas_metadata=True)
    frame = table.to_pandas()
    for field, column in zip(table.schema, table.columns, strict=True):
        # to_pandas converts integers with nulls to float64, which rounds those above 2**53.
        is_converted = pa.types.is_integer(field.type) and column.null_count > 0
        if is_converted and field.name in frame and frame[field.name].abs().max() >= 2**53:
            frame[field.name] = pd.array(column.to_pylist())
    return frame


def _serialize_cell(cell: object) -> object:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, set | frozenset):
        cell = sorted(cell, key=str)
    if isinstance(cell, np.ndarray | list | tuple | dict):
        return json.dumps(cell, ensure_ascii=False, default=_convert_to_json_value)
    return cell


def _convert_to_json_value(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
