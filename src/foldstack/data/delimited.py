"""Parsing CSV and similar text: the delimiter, the header row and the quoting."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from foldstack.exceptions import FoldstackError

MAX_COLUMN_COUNT = 20_000
DELIMITERS = ",;\t|"
SAMPLE_ROW_COUNT = 50
MIN_SAMPLE_BYTES = 2**20
BLOCK_BYTES = 2**24
UTF8_BOM = b"\xef\xbb\xbf"
HTML_PATTERN = r"\s*<(!doctype|html|head|body|\?xml)"
TOTALS_PATTERN = r"^\s*(grand )?totals?:?\s*$"


class _Dialect(NamedTuple):
    delimiter: str
    header_line_index: int
    column_count: int


class _SampleRow(NamedTuple):
    line_index: int
    is_non_missing: list[bool]


def parse_delimited_text(content: bytes, name: str, index_name: str | None = None) -> pd.DataFrame:
    """Return the cells of `content` as strings, without titles, empty rows and unnamed columns.

    Args:
        content: UTF-8 text.
        name: The file's name in error messages.
        index_name: The name for a first column with an empty header. By default it is dropped.

    Raises:
        FoldstackError: The text is empty, is not a table, has an unclosed quote or a totals row.
        UnicodeDecodeError: The text is not UTF-8.
        pyarrow.ArrowInvalid: A row has the wrong number of cells.
    """
    if not content.isascii():
        content.decode("utf-8")  # Raises UnicodeDecodeError for invalid UTF-8.
    content = content.removeprefix(UTF8_BOM)
    sample = _decode_sample(content)
    if not sample.strip():
        raise FoldstackError(f"{name} is empty. Download it again.")
    if re.match(HTML_PATTERN, sample, re.IGNORECASE):
        raise FoldstackError(
            f"{name} is an HTML page, not a table. Sign in, accept the rules and download it again."
        )
    dialect = _detect_dialect(sample, name)
    title_lines = islice(io.StringIO(sample, newline=""), dialect.header_line_index)
    cells = _read_cells(content[len("".join(title_lines).encode()) :], dialect, name)
    header = [column[0].as_py().strip() for column in cells.columns]
    header[0] = header[0] or index_name or ""
    body = _drop_empty_rows(cells.slice(1))
    is_totals = pc.match_substring_regex(body[0], TOTALS_PATTERN, ignore_case=True).to_numpy()
    if is_totals.sum() == 1 and is_totals[-1]:
        raise FoldstackError(f"{name} ends with a row of totals. Remove it.")
    # A column with no name is a saved row index or a spreadsheet's margin.
    named_indices = [index for index, column_name in enumerate(header) if column_name]
    frame = body.select(named_indices).to_pandas(use_threads=False)
    return frame.set_axis([header[index] for index in named_indices], axis=1)


def check_column_count(column_count: int, name: str) -> None:
    """Raise a `FoldstackError` if the table `name` has more than `MAX_COLUMN_COUNT` columns."""
    if column_count > MAX_COLUMN_COUNT:
        raise FoldstackError(
            f"{name} has {column_count:,} columns; the limit is {MAX_COLUMN_COUNT:,}."
        )


def _decode_sample(content: bytes) -> str:
    first_lines = islice(io.BytesIO(content), SAMPLE_ROW_COUNT)
    byte_count = min(max(sum(map(len, first_lines)), MIN_SAMPLE_BYTES), BLOCK_BYTES)
    return content[:byte_count].decode(errors="ignore")


def _detect_dialect(sample: str, name: str) -> _Dialect:
    """Choose the delimiter that yields the most rows with the same column count."""
    candidates = []
    for delimiter in filter(sample.__contains__, DELIMITERS):
        rows = _read_sample_rows(sample, delimiter)
        length_counts = Counter(len(row.is_non_missing) for row in rows)
        row_count, column_count = max(
            ((count, length) for length, count in length_counts.items()), default=(0, 0)
        )
        if column_count > 1:
            candidates.append((row_count, column_count, delimiter, rows))
    if not candidates:
        raise FoldstackError(f"{name} has no delimiter: expected a comma, semicolon, tab or pipe.")
    _, column_count, delimiter, rows = max(candidates)
    check_column_count(column_count, name)
    full_rows = [row for row in rows if len(row.is_non_missing) == column_count]
    return _Dialect(delimiter, _find_header_line(full_rows), column_count)


def _read_sample_rows(sample: str, delimiter: str) -> list[_SampleRow]:
    reader = csv.reader(io.StringIO(sample, newline=""), delimiter=delimiter)
    rows: list[_SampleRow] = []
    line_index = 0
    previous_limit = csv.field_size_limit(BLOCK_BYTES)
    try:
        for cells in reader:
            is_non_missing = [bool(cell.strip()) for cell in cells]
            if any(is_non_missing):
                rows.append(_SampleRow(line_index, is_non_missing))
            if len(rows) == SAMPLE_ROW_COUNT:
                break
            line_index = reader.line_num
    finally:
        csv.field_size_limit(previous_limit)
    return rows


def _find_header_line(rows: list[_SampleRow]) -> int:
    """Return the line index of the first row with too many non-empty cells to be a title."""
    is_non_missing = np.array([row.is_non_missing for row in rows])
    non_empty_counts = is_non_missing.sum(axis=1)
    # The header may leave the name of an index column empty.
    is_near_max_count = non_empty_counts >= non_empty_counts.max() - 1
    # A margin note adds non-empty cells to a data row, but its columns are mostly empty.
    is_dense_column = is_non_missing.mean(axis=0) > 0.5
    names_dense_columns = is_non_missing[:, 1:][:, is_dense_column[1:]].all(axis=1)
    is_header = is_near_max_count | (
        names_dense_columns & (2 * non_empty_counts >= non_empty_counts.max())
    )
    # A single non-empty cell is a title, unless it names the only non-index column.
    is_header &= (non_empty_counts > 1) | (is_non_missing[:, -1] & (is_non_missing.shape[1] == 2))
    return rows[np.argmax(is_header)].line_index


def _read_cells(content: bytes, dialect: _Dialect, name: str) -> pa.Table:
    """Read with standard quoting, unless a quote that is part of a cell would merge rows."""
    try:
        cells = _call_arrow_reader(content, dialect, quote_char='"')
    except pa.ArrowInvalid:
        if not _has_one_row_per_line(content, dialect):
            raise
    else:
        if b'"' not in content or cells.num_rows >= content.rstrip().count(b"\n") + 1:
            return cells
        if not _has_one_row_per_line(content, dialect):
            _check_merged_rows(cells, dialect, name)
            return cells
    cells = _call_arrow_reader(content, dialect, quote_char=False)
    return pa.table([_remove_quotes(column) for column in cells.columns], cells.column_names)


def _call_arrow_reader(content: bytes, dialect: _Dialect, quote_char: str | bool) -> pa.Table:
    def handle_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
        return "error" if row.text.strip(f"{dialect.delimiter} \t\x1a") else "skip"

    names = [str(index) for index in range(dialect.column_count)]
    return pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(column_names=names, block_size=BLOCK_BYTES, use_threads=False),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char=quote_char,
            newlines_in_values=True,
            invalid_row_handler=handle_invalid_row,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    )


def _has_one_row_per_line(content: bytes, dialect: _Dialect) -> bool:
    delimiter = dialect.delimiter.encode()
    lines = (line for line in io.BytesIO(content) if line.strip())
    return all(line.count(delimiter) == dialect.column_count - 1 for line in lines)


def _remove_quotes(column: pa.ChunkedArray) -> pa.ChunkedArray:
    is_quoted = pc.match_substring_regex(column, '^"([^"]|"")*"$')
    unquoted = pc.replace_substring(pc.utf8_slice_codeunits(column, 1, -1), '""', '"')
    return pc.if_else(is_quoted, unquoted, column)


def _check_merged_rows(cells: pa.Table, dialect: _Dialect, name: str) -> None:
    """Raise if the lines of a multi-line cell are rows of the table."""
    delimiter_count = dialect.column_count - 1
    for column_index, column in enumerate(cells.columns):
        for cell in column.filter(pc.match_substring(column, "\n")).to_pylist():
            first_line, *other_lines = cell.splitlines()
            counts = [line.count(dialect.delimiter) for line in other_lines[:-1]]
            ends_row = first_line.count(dialect.delimiter) == delimiter_count - column_index
            if ends_row and len(counts) > 1 and set(counts) == {delimiter_count}:
                raise FoldstackError(
                    f"{name} has an unclosed quote in data row {pc.index(column, cell).as_py()}, "
                    f"before {first_line[:40]!r}, which merges {len(other_lines) + 1} rows. "
                    "Remove or close the quote."
                )


def _drop_empty_rows(cells: pa.Table) -> pa.Table:
    is_empty = np.ones(cells.num_rows, bool)
    for column in cells.columns:
        is_empty &= pc.equal(pc.utf8_trim_whitespace(column), "").to_numpy()
        if not is_empty.any():
            return cells
    return cells.filter(~is_empty)
