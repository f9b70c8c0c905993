"""Determine the class that a single probability, or a metric such as F1, refers to."""

import re
from collections.abc import Sequence

import pandas as pd

from foldstack.exceptions import FoldstackError, build_unknown_name_error

Tokens = tuple[str, ...]

TOKEN_PATTERN = re.compile(r"[^\W\d_]+|(?<![^\W_])-\d+|\d+|[<>=+]+|^-$")
CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
PROBABILITY_TOKENS = frozenset({"p", "pr", "prob", "proba", "probability", "score"})
STOP_WORDS = PROBABILITY_TOKENS | {"pred", "predicted", "prediction", "is", "of", "class", "label"}
NEGATIONS = ("not", "no", "non")
# Each pair is (negative, positive).
CONVENTIONAL_PAIRS = [
    ("no", "yes"),
    ("n", "y"),
    ("false", "true"),
    ("f", "t"),
    ("negative", "positive"),
    ("neg", "pos"),
    ("-", "+"),
    ("absent", "present"),
    ("absence", "presence"),
    ("off", "on"),
]
# Stems of the events that are usually the positive class, regardless of sort order.
EVENT_PATTERN = re.compile(
    "abnormal|anomal|attack|attrit|bankrupt|cancel|charged|churn|default|delinquent|disease"
    "|exited|fake|fraud|malicious|malignant|malware|phishing|spam",
    re.IGNORECASE,
)


def find_positive_class(classes: Sequence[str], output_column: str, target_name: str) -> str:
    """Infer the positive class.

    Args:
        classes: The two labels, sorted.
        output_column: The submission's header for this target.
        target_name: The target's name in the train table.

    Raises:
        FoldstackError: Neither the header nor a convention determines the class.
    """
    header_tokens = _split_tokens(output_column)
    target_tokens = _split_tokens(target_name)
    is_named_after_target = header_tokens == target_tokens
    conventional_class = _find_conventional_class(classes)
    if conventional_class is not None:
        # Headers such as "no_show" and "target_0" can contain such a label by coincidence.
        qualifier = tuple(token for token in header_tokens if token not in target_tokens)
        named_class = _find_named_class(classes, qualifier, is_exact=True)
        return named_class or conventional_class
    if named_class := _find_named_class(classes, header_tokens, is_exact=False):
        return named_class
    if affirmative_class := _find_affirmative_class(classes):
        return affirmative_class
    is_first_event, is_last_event = (EVENT_PATTERN.match(label) for label in classes)
    if is_named_after_target and (is_last_event or not is_first_event):
        return classes[1]
    raise FoldstackError(
        f"The column {output_column!r} does not specify whether the positive class is "
        f"{classes[0]!r} or {classes[1]!r}. Set `positive` in competition.toml "
        "(for `new`, --positive)."
    )


def match_positive_setting(positive: str, classes: Sequence[str]) -> str:
    """Return the class that the `positive` setting names, ignoring case and a trailing ".0".

    Raises:
        FoldstackError: `positive` matches none of `classes`.
    """
    if positive in classes:
        return positive
    for label in classes:
        if label.casefold().removesuffix(".0") == positive.casefold().removesuffix(".0"):
            return label
    raise build_unknown_name_error("positive class", positive, classes)


def _split_tokens(text: str) -> Tokens:
    normalized_text = CAMEL_CASE_BOUNDARY.sub(" ", text.removesuffix(".0")).casefold()
    return tuple(TOKEN_PATTERN.findall(normalized_text))


def _find_conventional_class(classes: Sequence[str]) -> str | None:
    if pd.to_numeric(pd.Series(classes), errors="coerce").notna().all():
        return classes[1]
    labels_by_key = {label.casefold(): label for label in classes}
    for negative, positive in CONVENTIONAL_PAIRS:
        if labels_by_key.keys() == {negative, positive}:
            return labels_by_key[positive]
    return None


def _find_affirmative_class(classes: Sequence[str]) -> str | None:
    """Return X if the classes are X and "not X"."""
    keys = ["".join(_split_tokens(label)) for label in classes]
    for index, key in enumerate(keys):
        if any(keys[1 - index] == negation + key for negation in NEGATIONS):
            return classes[index]
    return None


def _find_named_class(classes: Sequence[str], header: Tokens, is_exact: bool) -> str | None:
    """Return the class that `header` refers to, as in "is_fraud", "P(fraud)" or "not_fraud".

    With `is_exact`, the header may contain only `STOP_WORDS` besides the label.
    """
    if len(header) > 1 and header[0] in STOP_WORDS:
        header = header[1:]
    spans = {}
    for index, label in enumerate(classes):
        span = _find_span(_split_tokens(label), header)
        if span is not None:
            spans[index] = span
    if not spans:
        return None
    index = max(spans, key=lambda class_index: len(spans[class_index]))
    span = spans[index]
    # "not fraud" contains "fraud", but "good_or_bad" refers to both classes.
    other_span = spans.get(1 - index)
    if other_span is not None and not set(other_span) < set(span):
        return None
    other_tokens = {*header[: span.start], *header[span.stop :]}
    if is_exact and not other_tokens <= STOP_WORDS:
        return None
    is_negated = span.start > 0 and header[span.start - 1] in NEGATIONS
    return classes[1 - index] if is_negated else classes[index]


def _find_span(label: Tokens, header: Tokens) -> range | None:
    for start in range(len(header)):
        if label and header[start : start + len(label)] == label:
            return range(start, start + len(label))
    return None
