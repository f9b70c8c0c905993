"""The output of `foldstack ablate`."""

import math
from collections.abc import Sequence

from foldstack.console.tables import format_table
from foldstack.evaluation.formatting import LARGE_SCORE, format_score
from foldstack.evaluation.scorer import GainEstimate
from foldstack.pipeline.ablation import AblationResult, GroupAblation

DEFAULT_DECIMAL_COUNT = 5
MAX_DECIMAL_COUNT = 12


def format_ablation(result: AblationResult) -> str:
    """Return a table of the groups' gains, largest first."""
    header = ["group", f"{result.metric_name} without", "gain", "95% interval", ""]
    groups = sorted(result.groups, key=_get_sort_key)
    gain_format = f"+z.{_select_decimal_count(groups)}f"
    model_name = result.model_name or "a fixed LightGBM"
    lines = [
        f"With all groups, {model_name} has CV {result.metric_name} "
        f"{format_score(result.score)} ± {format_score(result.standard_error)}.",
        "",
        format_table([header, *(_format_row(group, gain_format) for group in groups)]),
        "",
        "The gain is the paired improvement from adding a group to all the others.",
    ]
    lines += [f"Without {group.name!r}: {group.error}" for group in groups if group.error]
    return "\n".join(lines)


def _get_sort_key(group: GroupAblation) -> float:
    return float("inf") if group.gain is None else -group.gain.value


def _select_decimal_count(groups: Sequence[GroupAblation]) -> int:
    """Return one precision for all gains, at which the largest bound has two significant digits."""
    bounds = [abs(group.gain.value) + group.gain.margin for group in groups if group.gain]
    max_bound = max(filter(math.isfinite, bounds), default=0)
    if max_bound >= LARGE_SCORE:
        return 1
    required_count = 1 - math.floor(math.log10(max_bound or 1))
    return min(max(required_count, DEFAULT_DECIMAL_COUNT), MAX_DECIMAL_COUNT)


def _format_row(group: GroupAblation, gain_format: str) -> list[str]:
    gain = group.gain
    if gain is None:
        return [group.name, "", "", "", "required"]
    lower_bound = format(gain.value - gain.margin, gain_format)
    upper_bound = format(gain.value + gain.margin, gain_format)
    return [
        group.name,
        format_score(group.score_without),
        format(gain.value, gain_format),
        f"{lower_bound} to {upper_bound}",
        _describe_gain(gain),
    ]


def _describe_gain(gain: GainEstimate) -> str:
    if not gain.is_significant:
        return "not significant"
    return "better with it" if gain.value > 0 else "better without it"
