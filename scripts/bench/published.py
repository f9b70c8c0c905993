"""Read results that were measured elsewhere, such as TabArena's.

The CSV file has the columns `dataset` (a case's name), `method`, `error` (the test loss) and
`train_s` (seconds), and one row for each dataset and method.
"""

import sys
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

COLUMN_NAMES = {"dataset": "case", "method": "entrant", "error": "loss", "train_s": "seconds"}


def load_published_losses(path: Path, case_names: Collection[str], loss_count: int) -> pd.DataFrame:
    """Return the rows of `case_names` in the form of `score.load_runs`, or exit with the cause.

    There are no predictions to resample, so all but the first of `loss_count` losses are NaN.
    """
    table = pd.read_csv(path)
    if missing_columns := sorted(COLUMN_NAMES.keys() - set(table)):
        sys.exit(f"{path} lacks the columns {missing_columns}.")
    table = table.rename(columns=COLUMN_NAMES)
    table = table[table["case"].isin(case_names)]
    if table.empty:
        sys.exit(f"No `dataset` value in {path} is the name of a case.")
    if table.duplicated(["case", "entrant"]).any():
        sys.exit(f"{path} has several rows for one dataset and method. Keep one fold's rows.")
    losses = [np.r_[loss, np.full(loss_count - 1, np.nan)] for loss in table["loss"]]
    return table[["case", "entrant", "seconds"]].assign(budget=0, seed=0, losses=losses)
