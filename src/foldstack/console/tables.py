"""Plain-text tables."""

from collections.abc import Sequence


def format_table(rows: Sequence[Sequence[object]]) -> str:
    """Left-align the cells in columns.

    Rich's tables would add its import time to `scores`, and wrap lines that scripts parse.
    """
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths, strict=True)) for row in cells]
    return "\n".join(line.rstrip() for line in lines)
