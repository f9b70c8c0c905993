"""Fitted extractors of the dates, numbers, tags or topics in a text column.

Each one maps distinct strings to named parts of shape (level_count,). A part is an array of floats,
or a Series of strings for a categorical part.
"""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.data.dates import DateFormat, match_dates
from foldstack.data.numbers import EMBEDDED_PATTERN, normalize_numbers
from foldstack.exceptions import FoldstackError
from foldstack.features.value_encoders import DateEncoder

Parts = dict[str, Array | pd.Series]

# The extractors are chosen from a sample of this many distinct strings.
SAMPLE_LEVEL_COUNT = 2000
MIN_DATE_FRACTION = 0.3
MIN_NUMBER_FRACTION = 0.5
# Strings contain numbers if few patterns remain when the numbers are masked.
MIN_LEVELS_PER_PATTERN = 3
MAX_NUMBERS_PER_CELL = 1024
MIN_POSITION_FRACTION = 0.05
NUMBER_REGEX = re.compile(EMBEDDED_PATTERN)
TAG_DELIMITERS = (r"\|", ";", ",", "/", r"\+", "&", r"\s+")
TAG_PADDING = " \t[](){}'\""
MAX_TAG_COUNT = 128
MIN_DELIMITED_FRACTION = 0.3
# Strings are tag lists if the most frequent tags cover most occurrences, and the tags recur.
MIN_TAG_COVERAGE = 0.9
MIN_LEVELS_PER_TAG = 4
SEPARATOR_PATTERN = r"[\s|;,]+"
MIN_TEXT_SEPARATOR_COUNT = 2
WORD_REGEX = re.compile(r"[^\W\d]{2,}")
TOPIC_COUNT = 24
MAX_TOPIC_TRAINING_TEXTS = 20_000
MAX_VOCABULARY_SIZE = 20_000
TOPIC_DECIMALS = 5


class Extractor(Protocol):
    """A fitted function of distinct strings."""

    def transform(self, levels: pd.Series) -> Parts:
        """Return the parts of `levels` by name."""


def fit_extractors(levels: pd.Series) -> list[Extractor]:
    """Return the extractors that apply to the distinct strings in `levels`."""
    sample = levels.iloc[:: len(levels) // SAMPLE_LEVEL_COUNT + 1]
    if date_extractor := DateExtractor.fit(levels):
        return [date_extractor]
    number_extractor = NumberExtractor.fit(sample)
    extractors: list[Extractor] = [number_extractor] if number_extractor else []
    if tag_extractor := TagExtractor.fit(sample):
        extractors.append(tag_extractor)
    elif sample.str.count(SEPARATOR_PATTERN).mean() >= MIN_TEXT_SEPARATOR_COUNT:
        word_count = np.mean([len(WORD_REGEX.findall(level)) for level in sample])
        if word_count > MIN_TEXT_SEPARATOR_COUNT or not number_extractor:
            extractors.append(TopicExtractor.fit(levels))
    return extractors


@dataclass(frozen=True)
class DateExtractor:
    """The date parts of the cells that are dates, and the other cells as a category."""

    date_format: DateFormat
    encoder: DateEncoder

    @classmethod
    def fit(cls, levels: pd.Series) -> Self | None:
        """Return an extractor, or None if under `MIN_DATE_FRACTION` of `levels` are dates."""
        is_date = match_dates(levels)
        if is_date.mean() < MIN_DATE_FRACTION:
            return None
        try:
            date_format = DateFormat.infer(levels[is_date], None)
        except FoldstackError:  # NumberExtractor then extracts the fields without an order.
            return None
        if date_format is None or pd.isna(origin := date_format.parse(levels).min()):
            return None
        return cls(date_format, DateEncoder(origin))

    def transform(self, levels: pd.Series) -> Parts:
        """Return the parts of `levels` by name."""
        dates = self.date_format.parse(levels)
        return {**self.encoder.transform(dates), "pattern": levels.where(dates.isna(), "date")}


@dataclass(frozen=True)
class NumberExtractor:
    """The numbers in each cell by position, and the text around them as a category.

    "51,000 mi." yields 51000 and "# mi.", and "[0.5, 2]" yields 0.5, 2 and "[#, #]".
    """

    position_count: int
    decimal_mark: str

    @classmethod
    def fit(cls, levels: pd.Series) -> Self | None:
        """Return an extractor, or None unless `levels` differ mainly in their numbers."""
        tokens = levels.map(NUMBER_REGEX.findall)
        counts = tokens.map(len).to_numpy()
        if (counts > 0).mean() < MIN_NUMBER_FRACTION:
            return None
        if _mask_numbers(levels).nunique() * MIN_LEVELS_PER_PATTERN > len(levels):
            return None
        position_count = int(np.quantile(counts, 1 - MIN_POSITION_FRACTION, method="higher"))
        first_tokens = tokens[counts > 0].str[0].astype("str")
        _, decimal_mark = normalize_numbers(first_tokens, ".")
        return cls(min(position_count, MAX_NUMBERS_PER_CELL), decimal_mark)

    def transform(self, levels: pd.Series) -> Parts:
        """Return the parts of `levels` by name."""
        numbers = np.full((len(levels), self.position_count), np.nan)
        for index, level in enumerate(levels.tolist()):
            tokens = NUMBER_REGEX.findall(level)[: self.position_count]
            numbers[index, : len(tokens)] = [self._parse_token(token) for token in tokens]
        parts: Parts = {f"number {index + 1}": values for index, values in enumerate(numbers.T)}
        return parts | {"pattern": _mask_numbers(levels)}

    def _parse_token(self, token: str) -> float:
        thousands_separator = "," if self.decimal_mark == "." else "."
        try:
            return float(token.replace(thousands_separator, "").replace(",", "."))
        except ValueError:  # A version number, such as 1.2.3.
            return np.nan


@dataclass(frozen=True)
class TagExtractor:
    """An indicator for each frequent tag in delimited lists, and the tag count."""

    delimiter: str
    tags: tuple[str, ...]

    @classmethod
    def fit(cls, levels: pd.Series) -> Self | None:
        """Return an extractor, or None unless `levels` combine a small set of tags."""
        for delimiter in TAG_DELIMITERS:
            if levels.str.contains(delimiter).mean() < MIN_DELIMITED_FRACTION:
                continue
            counts = Counter(tag for level in levels for tag in _split_tags(level, delimiter))
            frequent_tag_counts = {
                tag: count for tag, count in counts.most_common(MAX_TAG_COUNT) if count > 1
            }
            required_count = max(
                MIN_TAG_COVERAGE * counts.total(), MIN_LEVELS_PER_TAG * len(frequent_tag_counts)
            )
            if frequent_tag_counts and sum(frequent_tag_counts.values()) >= required_count:
                return cls(delimiter, tuple(sorted(frequent_tag_counts)))
        return None

    def transform(self, levels: pd.Series) -> Parts:
        """Return the parts of `levels` by name."""
        tag_indices = {tag: index for index, tag in enumerate(self.tags)}
        indicators = np.zeros((len(self.tags), len(levels)))
        tag_counts = np.zeros(len(levels))
        for level_index, level in enumerate(levels.tolist()):
            tags = _split_tags(level, self.delimiter)
            tag_counts[level_index] = len(tags)
            indicators[[tag_indices[tag] for tag in tags if tag in tag_indices], level_index] = 1
        parts: Parts = {f"has {tag}": indicators[index] for tag, index in tag_indices.items()}
        return parts | {"tag count": tag_counts}


@dataclass(frozen=True)
class TopicExtractor:
    """The length of free text, and the main components of its TF-IDF vector."""

    # skrub's StringEncoder is not used: importing skrub takes 0.9 s, and the encoder takes three
    # times as long on 7,600 short texts. Its character n-grams score higher than word tokens.

    vectorizer: Any
    components: Array

    @classmethod
    def fit(cls, levels: pd.Series) -> Self:
        """Fit the vocabulary and the components on `levels`."""
        from sklearn.decomposition import TruncatedSVD
        from sklearn.feature_extraction.text import TfidfVectorizer

        texts = levels.iloc[:: len(levels) // MAX_TOPIC_TRAINING_TEXTS + 1]
        vectorizer = TfidfVectorizer(
            token_pattern=r"\w+|[^\w\s]", max_features=MAX_VOCABULARY_SIZE, sublinear_tf=True
        )
        weights = vectorizer.fit_transform(texts)
        token_count = weights.shape[1]
        if token_count <= 2:
            return cls(vectorizer, np.empty((0, token_count)))
        reducer = TruncatedSVD(min(TOPIC_COUNT, token_count - 1), random_state=0)
        return cls(vectorizer, reducer.fit(weights).components_)

    def transform(self, levels: pd.Series) -> Parts:
        """Return the parts of `levels` by name."""
        topics = self.vectorizer.transform(levels) @ self.components.T
        # Rounded, so that the last bit of a linear algebra routine cannot change a cache key.
        # Adding zero turns -0.0 into 0.0.
        topics = topics.round(TOPIC_DECIMALS) + 0.0
        parts: Parts = {"length": levels.str.len().to_numpy(float)}
        return parts | {f"topic {index + 1}": values for index, values in enumerate(topics.T)}


def _mask_numbers(levels: pd.Series) -> pd.Series:
    return pd.Series([NUMBER_REGEX.sub("#", level) for level in levels.tolist()], dtype="str")


def _split_tags(level: str, delimiter: str) -> list[str]:
    tags = (tag.strip(TAG_PADDING) for tag in re.split(delimiter, level))
    return list(dict.fromkeys(filter(None, tags)))
