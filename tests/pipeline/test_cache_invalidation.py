"""Each kind of edit retrains exactly the models that depend on it."""

from collections import Counter

import pytest
from support import replace_in_file, write_competition

from foldstack import Competition

FOLD_COUNT = 3
USER_FILES = {
    "features.py": """
import pandas as pd
from pathlib import Path
from transforms import clip_values

def features(rows):
    prices = pd.read_csv(Path(__file__).parent / "prices.csv", index_col="colour")["price"]
    return rows.assign(price=rows["colour"].map(prices), clipped=clip_values(rows["a"]))
""",
    "models.py": """
from pathlib import Path
from sklearn.linear_model import Ridge
from foldstack import Model
from transforms import scale_values

def add_product(rows):
    return rows.assign(product=rows["a"] * rows["b"])

class ScaledRidge(Ridge):
    def predict(self, x):
        factor = float((Path(__file__).parent / "factor.txt").read_text())
        return scale_values(super().predict(x), factor)

MODELS = [
    Model("ridge", Ridge(alpha=1)),
    Model("scaled", ScaledRidge()),
    Model("product_a", Ridge(alpha=2), features=add_product),
    Model("product_b", Ridge(alpha=3), features=add_product),
]
""",
    "transforms.py": """
def clip_values(values):
    return values.clip(-1, 1)

def scale_values(values, factor):
    return values * factor
""",
    "prices.csv": "colour,price\nred,1\ngreen,2\nblue,7\n",
    "factor.txt": "0.99",
}
MODEL_NAMES = ["product_a", "product_b", "ridge", "scaled"]


@pytest.fixture
def directory(tmp_path, fit_tasks):
    """Return a competition directory whose models are trained."""
    write_competition(tmp_path, "regression", models=MODEL_NAMES, folds=FOLD_COUNT)
    for name, text in USER_FILES.items():
        (tmp_path / name).write_text(text)
    Competition(tmp_path).train()
    assert count_fits(fit_tasks) == dict.fromkeys(MODEL_NAMES, FOLD_COUNT)
    fit_tasks.clear()
    return tmp_path


def count_fits(fit_tasks):
    return Counter(task.model_name for task in fit_tasks)


def read_model_weights(directory):
    scores = Competition(directory).scores().set_index("name")
    return scores.loc[scores["kind"] == "model", "weight"]


def test_edits_that_change_no_prediction_retrain_nothing(directory, fit_tasks):
    edits = [
        ("features.py", "def features(rows):", "# A comment.\n\ndef features(rows):  # Another."),
        ("models.py", "def predict(self, x):", 'def predict(self, x):\n        """Docstring."""'),
        ("transforms.py", "    return values * factor", "    # Why.\n    return values * factor"),
        ("transforms.py", "values.clip(-1, 1)", "values.clip(upper=1).clip(lower=-1)"),
        ("competition.toml", "folds", 'method = "mean"\nleave_out = ["product_a"]\nfolds'),
        ("models.py", "MODELS", 'LEVEL2 = Model("meta", Ridge())\nMODELS'),
    ]
    for file_name, old_text, new_text in edits:
        replace_in_file(directory / file_name, old_text, new_text)
    assert "Nothing was retrained." in Competition(directory).train().summary
    assert not fit_tasks
    assert sorted(read_model_weights(directory).index) == MODEL_NAMES


@pytest.mark.parametrize(
    ("file_name", "old_text", "new_text", "expected_models"),
    [
        ("models.py", "alpha=1", "alpha=5", ["ridge"]),
        ("models.py", '* rows["b"]', '+ rows["b"]', ["product_a", "product_b"]),
        ("models.py", "predict(x), factor", "predict(x), factor / 2", ["scaled"]),
        ("transforms.py", "values * factor", "values / factor", ["scaled"]),
        ("factor.txt", "0.99", "0.98", ["scaled"]),
        ("transforms.py", "-1, 1", "-2, 2", MODEL_NAMES),
        ("prices.csv", "blue,7", "blue,8", MODEL_NAMES),
        ("input/test.csv", "red", "blue", MODEL_NAMES),
    ],
)
def test_edit_retrains_dependent_models_only(
    directory, fit_tasks, file_name, old_text, new_text, expected_models
):
    replace_in_file(directory / file_name, old_text, new_text)
    Competition(directory).train()
    assert count_fits(fit_tasks) == dict.fromkeys(expected_models, FOLD_COUNT)


def test_only_added_model_is_trained(directory, fit_tasks):
    replace_in_file(directory / "models.py", "MODELS = [", 'MODELS = [Model("new", Ridge(9)),')
    replace_in_file(directory / "competition.toml", '"ridge"', '"new", "ridge"')
    Competition(directory).train()
    assert count_fits(fit_tasks) == {"new": FOLD_COUNT}


def test_models_argument_limits_training(directory, fit_tasks):
    replace_in_file(directory / "prices.csv", "blue,7", "blue,8")
    Competition(directory).train(models=["product_a"])
    assert count_fits(fit_tasks) == {"product_a": FOLD_COUNT}


def test_earlier_experiment_keeps_its_name_and_is_reused_after_revert(directory, fit_tasks):
    replace_in_file(directory / "models.py", "alpha=1", "alpha=1e6")
    leave_out = ["product_a", "product_b", "scaled"]
    Competition(directory, leave_out=leave_out, pin=["ridge"]).train()
    weights = read_model_weights(directory)
    assert weights.idxmax() == "ridge"
    assert "ridge-2" in weights

    members = Competition(directory, leave_out=leave_out).stack().record["members"]
    assert {member["experiment"] for member in members} == {"ridge-2"}

    fit_tasks.clear()
    replace_in_file(directory / "models.py", "alpha=1e6", "alpha=1")
    Competition(directory).delete("ridge-2")
    Competition(directory).train()
    assert not fit_tasks
    assert sorted(read_model_weights(directory).index) == MODEL_NAMES
