import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA

from foldstack import FoldstackError
from foldstack.features.transformers import FoldTransformer, apply_function

ROW_COUNT = 60


@pytest.fixture
def frame():
    generator = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "id": [f"r{index}" for index in range(ROW_COUNT)],
            "store": np.repeat([1.0, 2.0, 3.0], ROW_COUNT // 3),
            "colour": generator.choice(["red", "green", "blue"], ROW_COUNT),
            "a": generator.normal(size=ROW_COUNT),
            "flag": np.tile([0.0, 1.0], ROW_COUNT // 2),
        }
    )


def merge_colour_means(rows, how):
    means = rows.groupby("colour", as_index=False).agg(colour_mean=("a", "mean"))
    return rows.merge(means, on="colour", how=how)


def sort_within_stores(rows):
    return rows.groupby("store").apply(lambda group: group.sort_values("a"))


INDEXED_OPERATIONS = {
    "identity": lambda rows: rows,
    "sort": lambda rows: rows.sort_values("a"),
    "sample": lambda rows: rows.sample(frac=1),
    "groupby_apply": sort_within_stores,
    "left_merge": lambda rows: merge_colour_means(rows, "left"),
    "reset": lambda rows: rows.reset_index(drop=True),
}
UNINDEXED_OPERATIONS = {
    "sort_reset": lambda rows: rows.sort_values(["store", "a"]).reset_index(drop=True),
    "sort_reset_sort": lambda rows: rows.sort_values("a", ignore_index=True).sort_values("colour"),
    "sample_reset": lambda rows: rows.sample(frac=1, random_state=1, ignore_index=True),
    "outer_merge": lambda rows: merge_colour_means(rows, "outer"),
    "groupby_apply_reset": lambda rows: sort_within_stores(rows).reset_index(drop=True),
    "move_one_row": lambda rows: rows.sort_values(
        "id", key=lambda ids: ids == "r55", kind="stable", ignore_index=True
    ),
}
OPERATIONS = INDEXED_OPERATIONS | UNINDEXED_OPERATIONS
RETAINED_COLUMNS = {
    "id": lambda rows: rows.assign(a=0.0),
    "no_id": lambda rows: rows.drop(columns="id"),
    "non_unique_key": lambda rows: rows.drop(columns=["id", "a", "colour", "flag"]),
    "none": lambda rows: rows[["double"]],
}


class FunctionAdapter:
    def __init__(self, function):
        self.function = function

    def fit(self, rows, y):
        return self

    def transform(self, rows):
        return self.function(rows)


class FitTransformAdapter(FunctionAdapter):
    def fit_transform(self, rows, y):
        return self.function(rows)


def run_user_code(adapter, function, frame):
    if adapter is None:
        return apply_function(function, frame)
    frame = frame.set_axis(2 * frame.index)
    return FoldTransformer(adapter(function), 0).fit_transform(frame, np.zeros(len(frame)))


@pytest.mark.parametrize("adapter", [None, FunctionAdapter, FitTransformAdapter])
@pytest.mark.parametrize("retained", RETAINED_COLUMNS)
@pytest.mark.parametrize("operation", OPERATIONS)
def test_rows_are_realigned_or_rejected(frame, operation, retained, adapter):
    def compute_features(rows):
        output = OPERATIONS[operation](rows.assign(double=2 * rows["a"]))
        return RETAINED_COLUMNS[retained](output)

    if operation in UNINDEXED_OPERATIONS and retained in ("non_unique_key", "none"):
        with pytest.raises(FoldstackError, match="reordered"):
            run_user_code(adapter, compute_features, frame)
    else:
        output = run_user_code(adapter, compute_features, frame)
        np.testing.assert_array_equal(output["double"], 2 * frame["a"])


@pytest.mark.parametrize(
    "function",
    [
        lambda rows: rows.assign(a=rows["a"].to_numpy()[::-1]),
        lambda rows: rows.assign(tags=[[1, 2]] * len(rows), a=[[1]] * len(rows)),
        lambda rows: rows[["a"]].shift(),
        lambda rows: pd.DataFrame({"flag": 1 - rows["flag"].to_numpy()}),
        lambda rows: merge_colour_means(rows, "left").assign(flag=1 - rows["flag"]),
        lambda rows: pd.DataFrame(PCA(2).fit_transform(rows[["a", "store"]]), columns=["p", "q"]),
        lambda rows: rows.astype({"colour": "category"}).set_index("id"),
    ],
)
def test_order_preserving_function_is_not_realigned(frame, function):
    expected = function(frame).reset_index(drop=True)
    pd.testing.assert_frame_equal(apply_function(function, frame), expected)


def test_sorted_rows_under_the_input_index_are_realigned(frame):
    output = apply_function(lambda rows: rows.sort_values("a").set_axis(rows.index), frame)
    pd.testing.assert_frame_equal(output, frame)


def test_sorted_array_is_rejected(frame):
    with pytest.raises(FoldstackError, match="reordered"):
        run_user_code(FunctionAdapter, lambda rows: np.sort(rows[["a"]], axis=0), frame)


def test_order_preserving_function_is_called_once(frame):
    calls = []
    apply_function(lambda rows: calls.append(rows) or rows.assign(b=1).drop(columns="id"), frame)
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda rows: None, "must return a DataFrame"),
        (lambda rows: rows[1:], "59 rows for 60"),
        (lambda rows: rows[["a", "a"]], "several columns named 'a'"),
    ],
)
def test_invalid_output_is_rejected(frame, function, message):
    with pytest.raises(FoldstackError, match=message):
        apply_function(function, frame)
