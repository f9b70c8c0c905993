"""`foldstack ablate`."""

import re

import pytest
from support import make_tables, replace_in_file, write_competition

from foldstack import Competition, FoldstackError
from foldstack.console.ablation import format_ablation
from foldstack.evaluation.scorer import GainEstimate
from foldstack.pipeline.ablation import AblationResult, GroupAblation, ablate_groups
from foldstack.pipeline.project import open_project

FEATURES_SOURCE = """
FEATURE_GROUPS = {
    "constant": lambda rows: rows.assign(constant=1.0),
    "product": lambda rows: rows.assign(product=rows["a"] * rows["b"]),
}
"""


@pytest.fixture
def directory(tmp_path):
    train, test, sample = make_tables("regression", row_count=300)
    train["y"] = train["a"] * train["b"]
    write_competition(tmp_path, "regression", (train, test, sample), models=["linear"])
    (tmp_path / "features.py").write_text(FEATURES_SOURCE)
    return tmp_path


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*.*") if path.is_file()}


def test_ablation_separates_a_useful_group_from_a_constant_one(directory):
    result = ablate_groups(open_project(directory), None)
    constant, product = result.groups
    assert constant.gain.value == pytest.approx(0, abs=1e-12)
    assert product.gain.value == pytest.approx(product.score_without - result.score)
    assert product.gain.value > product.gain.margin > 0
    lines = format_ablation(result).splitlines()
    assert lines[3].startswith("product")
    assert lines[3].endswith("better with it")
    assert lines[4].endswith("not significant")


def test_ablation_is_cached_and_changes_no_stored_result(directory, fit_tasks):
    Competition(directory).train()
    files_before = read_files(directory / "output")
    first_result = ablate_groups(open_project(directory), None)
    fit_tasks.clear()
    assert ablate_groups(open_project(directory), None) == first_result
    assert not fit_tasks
    files_after = read_files(directory / "output")
    assert files_before.items() <= files_after.items()
    assert {path.parent.name for path in files_after.keys() - files_before.keys()} == {"ablation"}


def test_ablation_reports_a_group_that_another_group_requires(directory):
    replace_in_file(directory / "features.py", 'rows["b"]', 'rows["b"] * rows["constant"]')
    constant, product = ablate_groups(open_project(directory), None).groups
    assert constant.gain is None
    assert "features.py, line 4: KeyError: 'constant'" in constant.error
    assert product.gain.is_significant


def test_ablation_without_groups_suggests_feature_groups(tmp_path):
    with pytest.raises(FoldstackError, match="set FEATURE_GROUPS"):
        ablate_groups(open_project(write_competition(tmp_path)), None)


@pytest.mark.parametrize("name", ["ridge", "booster"])
def test_ablation_uses_the_named_model(directory, name):
    (directory / "models.py").write_text(
        "from sklearn.linear_model import Ridge\n"
        "from foldstack import Model\n"
        "params = {'learning_rate': 0.5, 'n_estimators': 30, 'early_stopping_rounds': 3}\n"
        "MODELS = [Model('ridge', Ridge()), Model('booster', 'lightgbm', params=params)]\n"
    )
    result = ablate_groups(open_project(directory), model_name=name)
    assert result.groups[0].gain.value == pytest.approx(0, abs=1e-5)
    assert result.groups[1].gain.is_significant
    competition = Competition(directory)
    assert competition.ablate(model=name).startswith(f"With all groups, {name} has")
    assert competition.scores().empty
    assert competition.train(models=[name]).leaderboard["score"][0] == pytest.approx(result.score)
    with pytest.raises(FoldstackError, match="Did you mean 'ridge'"):
        competition.ablate(model="ridg")


def test_gains_share_one_format():
    groups = [
        GroupAblation("group", 0.9, GainEstimate(value, 1e-4, 100)) for value in (9.6e-4, -6.58e-5)
    ]
    text = format_ablation(AblationResult("roc_auc", 0.9, 0.001, groups))
    assert re.findall(r"0\.90000 +([-+]\S+)", text) == ["+0.00096", "-0.00007"]
