"""The sparse preprocessor for free text: TF-IDF of words and characters."""

from typing import Any

import numpy as np

from foldstack.arrays import Array
from foldstack.features.base import Preprocessor
from foldstack.features.matrices import SmoothPreprocessor
from foldstack.features.table import FeatureTable
from foldstack.features.target_encoding import TrainingLabels

WORD_OPTIONS = {"token_pattern": r"\w+|[^\w\s]", "ngram_range": (1, 2)}
CHARACTER_OPTIONS = {"analyzer": "char_wb", "ngram_range": (2, 5)}
MAX_TERM_COUNT = 200_000
MIN_DOCUMENT_COUNT = 2
# Limits on the characters in one column, which bound time and memory. Character n-grams cost
# about ten times as much as words, and add little when there is much text.
MAX_CHARACTER_NGRAM_CHARACTERS = 4e6
MAX_VOCABULARY_CHARACTERS = 2e7
MAX_TOTAL_CHARACTERS = 2e8
# The scales relative to the character n-grams, whose rows have norm 1.
WORD_SCALE = 0.7
OTHER_COLUMN_SCALE = 0.1


class TextVectorizer:
    """The TF-IDF matrices of one column."""

    def fit_transform(self, texts: Array, total_row_count: int) -> list[Any]:
        """Fit on the strings in `texts`; return a CSR matrix for each kind of term that repeats."""
        from sklearn.feature_extraction.text import TfidfVectorizer

        self.max_length_ = int(MAX_TOTAL_CHARACTERS / total_row_count)
        documents = self._truncate_texts(texts)
        character_count = sum(map(len, documents))
        sample_step = int(character_count / MAX_VOCABULARY_CHARACTERS) + 1
        analyzers: list[tuple[dict[str, Any], float]] = [(WORD_OPTIONS, WORD_SCALE)]
        if character_count <= MAX_CHARACTER_NGRAM_CHARACTERS:
            analyzers.append((CHARACTER_OPTIONS, 1.0))
        self.vectorizers_ = []
        matrices = []
        for options, scale in analyzers:
            vectorizer = TfidfVectorizer(
                sublinear_tf=True,
                min_df=MIN_DOCUMENT_COUNT,
                max_features=MAX_TERM_COUNT,
                dtype=np.float32,
                **options,
            )
            try:
                matrix = vectorizer.fit_transform(documents[::sample_step])
            except ValueError:  # No term occurs in MIN_DOCUMENT_COUNT documents.
                continue
            if sample_step > 1:
                matrix = vectorizer.transform(documents)
            self.vectorizers_.append((vectorizer, scale))
            matrices.append(matrix * scale)
        return matrices

    def transform(self, texts: Array) -> list[Any]:
        """Return the CSR matrices of new strings, of which there is at least one."""
        documents = self._truncate_texts(texts)
        return [vectorizer.transform(documents) * scale for vectorizer, scale in self.vectorizers_]

    def _truncate_texts(self, texts: Array) -> list[str]:
        return [text[: self.max_length_] for text in texts]


class TextPreprocessor(Preprocessor):
    """A CSR matrix: the TF-IDF of each free-text column, then the other columns as "smooth"."""

    def _fit_transform(
        self, table: FeatureTable, labels: TrainingLabels, total_row_count: int
    ) -> Any:
        self.vectorizers_: dict[int, TextVectorizer] = {}
        text_matrices = []
        for index, column in enumerate(table.columns):
            if column.texts is not None:
                vectorizer = self.vectorizers_[index] = TextVectorizer()
                text_matrices += vectorizer.fit_transform(column.texts, total_row_count)
        self.smooth_ = SmoothPreprocessor()
        other_columns = self.smooth_._fit_transform(table, labels, total_row_count)
        matrix = _join_matrices(text_matrices, other_columns)
        self.column_count_ = matrix.shape[1]
        return matrix

    def transform(self, table: FeatureTable) -> Any:
        """Return a float32 CSR matrix. Texts need not have occurred in the training rows."""
        from scipy import sparse

        if not table.row_count:
            return sparse.csr_matrix((0, self.column_count_), dtype=np.float32)
        text_matrices = []
        for index, vectorizer in self.vectorizers_.items():
            texts = table.columns[index].texts
            assert texts is not None
            text_matrices += vectorizer.transform(texts)
        return _join_matrices(text_matrices, self.smooth_.transform(table))


def _join_matrices(text_matrices: list[Any], other_columns: Array) -> Any:
    from scipy import sparse

    other_matrix = sparse.csr_matrix(other_columns * OTHER_COLUMN_SCALE)
    return sparse.hstack([*text_matrices, other_matrix], format="csr", dtype=np.float32)
