"""The output of `foldstack columns`."""

from collections.abc import Sequence

from foldstack.console.tables import format_table
from foldstack.evaluation.formatting import format_fraction
from foldstack.exceptions import format_count
from foldstack.pipeline.profile import ColumnProfile

HEADER = ("column", "type", "role", "missing", "distinct", "shift", "")


def format_column_profiles(profiles: Sequence[ColumnProfile]) -> str:
    """Return a table with a row for each profile, and a legend."""
    lines = [format_table([HEADER, *map(_format_row, profiles)]), ""]
    if any(profile.shift is not None for profile in profiles):
        shifted_count = sum(profile.is_shifted for profile in profiles)
        lines.append(
            "Shift is the train-to-test distance, from 0 to 1. "
            f"It is significant in {format_count(shifted_count, 'column')}."
        )
    lines.append("To change a type, set `column_types`; to remove a column, set `drop`.")
    return "\n".join(lines)


def _format_row(profile: ColumnProfile) -> list[str]:
    return [
        profile.name if profile.name.isprintable() else repr(profile.name),
        profile.column_type,
        profile.role,
        format_fraction(profile.missing_fraction),
        f"{profile.distinct_count:,}",
        "" if profile.shift is None else f"{profile.shift:.3f}",
        "shifted" if profile.is_shifted else "",
    ]
