"""The return type of `Competition.train` and `Competition.stack`."""

import io
from dataclasses import asdict
from typing import Any

import pandas as pd

from foldstack.arrays import Array
from foldstack.console.runs import format_run
from foldstack.pipeline.results import RunResult


class Result:
    """A finished run. Printing it shows `summary`.

    Predictions have shape (row_count,) for regression and for binary classification, where they
    are the positive class's probability. Otherwise they have a column per class or per target.
    """

    def __init__(self, run: RunResult):
        self._run = run

    @property
    def cv_score(self) -> float:
        """The nested-CV estimate of the submission's score."""
        return self._run.record.cv_score

    @property
    def record(self) -> dict[str, Any]:
        """The contents of run.json."""
        return self._run.record.model_dump()

    @property
    def summary(self) -> str:
        """The text that the command line prints."""
        return format_run(self._run)

    @property
    def csv(self) -> bytes:
        """The bytes of the submission."""
        return self._run.submission

    @property
    def submission(self) -> pd.DataFrame:
        """The submission, with every cell as the text that the file contains."""
        return pd.read_csv(io.BytesIO(self.csv), dtype=str, keep_default_na=False)

    @property
    def classes(self) -> tuple[str, ...]:
        """The labels in column order, with the positive class last; empty for other targets."""
        return self._run.target.classes

    @property
    def oof_predictions(self) -> Array:
        """The ensemble's OOF predictions for the train rows; NaN in rows that were not scored."""
        return self._run.target.to_user_shape(self._run.oof_predictions)

    @property
    def test_predictions(self) -> Array:
        """The final predictions, in the order of the test table."""
        return self._run.target.to_user_shape(self._run.test_predictions)

    @property
    def leaderboard(self) -> pd.DataFrame:
        """Each model's CV score, standard error, weight and trial count, best first."""
        return pd.DataFrame([asdict(entry) for entry in self._run.leaderboard])

    def __repr__(self) -> str:
        return self.summary
