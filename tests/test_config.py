import pytest

from foldstack import Competition, FoldstackError
from foldstack.config import apply_overrides, validate_settings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trails = 3", "'trails'. Did you mean 'trials'"),
        ("Metric = 'rmse'", "Did you mean 'metric'"),
        ("folds = 1", "`folds` cannot be 1"),
        ("split = 'groups'", "'group'"),
        ("trials = 3\ntime = 5", "not both"),
        ("metric = rmse", "not valid TOML"),
        ("base = 'nowhere'", "not installed"),
    ],
)
def test_invalid_setting_error_includes_cause(tmp_path, text, message):
    (tmp_path / "competition.toml").write_text(text)
    with pytest.raises(FoldstackError, match=message):
        Competition(tmp_path)


def test_missing_settings_file_error_suggests_new_command(tmp_path):
    with pytest.raises(FoldstackError, match="foldstack new"):
        Competition(tmp_path)


def test_budget_override_replaces_the_other_budget():
    values = apply_overrides({"trials": 3, "seed": 1}, {"time": 9, "seed": None})
    assert values == {"time": 9, "seed": 1}


def test_textbook_recipe_keeps_an_explicit_split():
    settings = validate_settings({"recipe": "textbook", "split": "group", "split_by": "customer"})
    assert (settings.split, settings.folds, settings.shuffle) == ("group", 5, False)
