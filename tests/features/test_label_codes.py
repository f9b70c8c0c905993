"""Label encodings keep the training run's codes on new rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import LabelEncoder

from foldstack.features.feature_sets import FeatureFrames, FittedFunctions

TRAIN_ROW_COUNT = 60
ENCODERS = {
    "factorize": lambda rows: pd.factorize(rows.c, sort=True)[0],
    "unsorted": lambda rows: pd.factorize(rows.c)[0],
    "cat_codes": lambda rows: rows.c.astype("category").cat.codes,
    "label_encoder": lambda rows: LabelEncoder().fit_transform(rows.c),
    "ngroup": lambda rows: rows.groupby(["c", "k"]).ngroup(),
    "categorical": lambda rows: pd.Categorical(pd.factorize(rows.c, sort=True)[0]),
}
STATISTICS = {
    "count": lambda rows: rows.groupby("c").c.transform("size"),
    "cumcount": lambda rows: rows.groupby("c").cumcount(),
    "mean": lambda rows: rows.groupby("c").a.transform("mean"),
    "rank": lambda rows: rows.a.rank(),
    "standardized": lambda rows: (rows.a - rows.a.mean()) / rows.a.std(),
    "offset": lambda rows: rows.k - rows.k.min(),
    "row_number": lambda rows: np.arange(len(rows)),
    "row_wise": lambda rows: rows.k + 1,
}


def fit_functions(compute_column):
    """Return the fitted functions, the input rows and their training-time test output."""
    generator = np.random.default_rng(0)
    rows = pd.DataFrame({"a": generator.normal(size=80), "k": generator.integers(0, 3, 80)})
    rows["c"] = generator.choice(list("dmx"), 80)
    rows.loc[[70, 75], "c"] = ["b", "p"]
    frames = FeatureFrames(rows[:TRAIN_ROW_COUNT], None, rows[TRAIN_ROW_COUNT:], None)
    functions = [
        lambda rows: rows.assign(z=compute_column(rows)),
        lambda rows: rows.assign(doubled=rows.z.astype(float) * 2),
    ]
    return FittedFunctions(frames, functions), rows, frames.compute(functions).test


@pytest.mark.parametrize("name", ENCODERS)
def test_codes_are_independent_of_other_rows(name):
    fitted, rows, expected = fit_functions(ENCODERS[name])
    pd.testing.assert_frame_equal(fitted.transform(rows[TRAIN_ROW_COUNT:]), expected)
    for index in (60, 61, 70, 75):
        row = rows.loc[[index]].assign(a=0.0)
        assert fitted.transform(row).z.tolist() == [expected.z[index]]
        output = fitted.transform(pd.concat([row.assign(c="a"), row.assign(c="z"), row]))
        np.testing.assert_array_equal(output.doubled, [np.nan, np.nan, expected.doubled[index]])


@pytest.mark.parametrize("name", STATISTICS)
def test_other_columns_are_unchanged(name):
    fitted, rows, _ = fit_functions(STATISTICS[name])
    new_rows = pd.DataFrame({"a": [-9.0, 0.1], "k": [7, 1], "c": ["a", "m"]})
    expected = STATISTICS[name](pd.concat([rows[:TRAIN_ROW_COUNT], new_rows], ignore_index=True))
    np.testing.assert_array_equal(fitted.transform(new_rows).z, expected[TRAIN_ROW_COUNT:])


def test_dense_rank_of_an_unseen_value_is_interpolated():
    fitted, rows, expected = fit_functions(lambda rows: rows.a.rank(method="dense"))
    pd.testing.assert_frame_equal(fitted.transform(rows[TRAIN_ROW_COUNT:]), expected)
    output = fitted.transform(rows[:3].assign(a=[-9, rows.a[60] + 1e-9, 9]))
    assert output.z.tolist() == [0.5, expected.z[60] + 0.5, 80.5]
