"""`foldstack columns`."""

import numpy as np
import pytest
from scipy.stats import ks_2samp
from support import make_tables, write_competition

from foldstack.console.columns import format_column_profiles
from foldstack.pipeline.profile import profile_columns
from foldstack.pipeline.project import open_project


def test_profile_reports_column_types_roles_and_statistics(tmp_path):
    train, test, sample = make_tables()
    for table in (train, test):
        table["note"] = "text"
        table["customer"] = np.arange(len(table)) % 10
        table["date"] = np.datetime64("2020-01-01") + np.arange(len(table)) % 5
    train["importance"] = 1.0
    train["outcome"] = np.where(np.arange(120) < 60, np.nan, 1)
    train.loc[:29, "a"] = np.nan
    test["b"] += 3
    settings = {"drop": ["note"], "weight": "importance", "split": "group", "split_by": "customer"}
    write_competition(tmp_path, tables=(train, test, sample), **settings)

    profiles = {profile.name: profile for profile in profile_columns(open_project(tmp_path))}
    assert {name: (profile.column_type, profile.role) for name, profile in profiles.items()} == {
        "id": ("text", "id"),
        "a": ("number", "feature"),
        "b": ("number", "feature"),
        "colour": ("category", "feature"),
        "y": ("binary", "target"),
        "note": ("category", "dropped"),
        "customer": ("number", "split"),
        "date": ("date", "feature"),
        "importance": ("number", "weight"),
        "outcome": ("number", "train-only"),
    }
    for name, profile in profiles.items():
        assert profile.missing_fraction == train[name].isna().mean()
        assert profile.distinct_count == train[name].nunique()
    assert profiles["b"].shift == pytest.approx(ks_2samp(train["b"], test["b"]).statistic)
    assert [name for name, profile in profiles.items() if profile.is_shifted] == ["b"]
    lines = format_column_profiles(list(profiles.values())).splitlines()
    assert lines[2].split()[:4] == ["a", "number", "feature", "25.0%"]
    assert lines[3].endswith("shifted")
    assert not (tmp_path / "output").exists()


def test_profile_has_no_shift_without_a_test_table():
    settings = {"metric": "roc_auc", "target": "y", "id": "id"}
    project = open_project(None, setting_overrides=settings, frames={"train": make_tables()[0]})
    assert [profile.shift for profile in profile_columns(project)] == [None] * 5
