"""Digests of data, code and library versions."""

import hashlib
from importlib import metadata

import numpy as np
import pytest

from foldstack.storage import libraries
from foldstack.storage.hashing import compute_digest, get_library_versions, hash_file, hash_path


def evaluate_source(source):
    """Execute `source` as a user's module and return its variable `f`."""
    namespace = {"__name__": "models"}
    exec(source, namespace)
    return namespace["f"]


def compute_source_digest(source):
    return compute_digest(evaluate_source(source))


def test_data_digest_matches_first_release():
    # Seeds and the keys of stored outputs derive from these digests.
    values = (0, "a", 1.5, None, {"b": [1, (2,)]}, np.arange(3, dtype="<i8"), np.array(["x"], "O"))
    assert compute_digest(*values) == "6f3d3538f366609c"


def test_digest_ignores_comments_docstrings_and_line_numbers():
    source = "def f(x):\n    return None if x else 1"
    documented_source = '\n\ndef f(x):\n    """Text."""\n    # Text.\n    return None if x else 1'
    assert compute_source_digest(source) == compute_source_digest(documented_source)


@pytest.mark.parametrize(
    ("source", "old_text", "new_text"),
    [
        ("def f(x): return x + 1", "1", "1.0"),
        ("def f(x): return x.sum(axis=0)", "axis", "level"),
        ("def f(x, y=2): return x * y", "2", "3"),
        ("def f(x, y): return x - y", "x, y", "y, x"),
        ("LIMIT = 5\ndef f(x): return [min(v, LIMIT) for v in x]", "5", "6"),
        ("def g(x): return -x\ndef f(x): return g(x)", "-x", "+x"),
        ("f = (lambda k: lambda x: x * k)(7)", "7", "8"),
        ("a, b = lambda: 1, lambda: 2\nf = [a, b, a]", "a]", "b]"),
        ("import functools\nclass f:\n  x = functools.cached_property(lambda _: 1)", "1", "2"),
    ],
)
def test_digest_changes_with_behaviour(source, old_text, new_text):
    expected = compute_source_digest(source)
    assert compute_source_digest(source) == expected
    assert compute_source_digest(source.replace(old_text, new_text)) != expected


@pytest.mark.parametrize(
    "source",
    [
        "def f(): return open('table.csv')",
        "def f(path='table.csv'): return open(path)",
        "class Reader: pass\nf = Reader()\nf.path = 'table.csv'",
        "class f: path = 'table.csv'",
    ],
)
def test_digest_includes_referenced_data_file(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    digests = []
    for content in ("1", "2", "1"):
        (tmp_path / "table.csv").write_text(content)
        digests.append(compute_source_digest(source))
    assert digests[0] == digests[2] != digests[1]


def test_digest_accepts_string_longer_than_any_file_name():
    digests = {compute_source_digest(f"def f(): return '{letter * 300}'") for letter in "年龄"}
    assert len(digests) == 2


def test_digest_ignores_line_number_of_nested_class():
    source = "def f():\n    class Inner:\n        size = 1\n    return Inner"
    expected = compute_source_digest(source)
    assert compute_source_digest("\n" * 300 + source) == expected
    assert compute_source_digest(source.replace("1", "2")) != expected


def test_digest_ignores_evaluation_of_class_annotations():
    user_class = evaluate_source("class f:\n    size: int = 1")
    expected = compute_digest(user_class)
    assert user_class.__annotations__ == {"size": int}
    assert compute_digest(user_class) == expected


def test_path_hash_covers_file_names_and_contents(tmp_path):
    path = tmp_path / "part-0.parquet"
    path.write_bytes(b"a")
    assert hash_path(path) == hash_file(path) == hashlib.sha256(b"a").hexdigest()
    hashes = {hash_path(tmp_path)}
    path.write_bytes(b"b")
    hashes.add(hash_path(tmp_path))
    path.rename(tmp_path / "part-1.parquet")
    hashes.add(hash_path(tmp_path))
    assert len(hashes) == 3


@pytest.mark.parametrize("installed_name", ["xgboost", "xgboost-cpu", "xgboost-cu12"])
def test_xgboost_distributions_count_as_one_library(monkeypatch, installed_name):
    def get_version(name):
        if name.startswith("xgboost") and name != installed_name:
            raise metadata.PackageNotFoundError(name)
        return "9.9"

    monkeypatch.setattr(metadata, "version", get_version)
    assert get_library_versions.__wrapped__()["xgboost"] == "9.9"


def test_engine_version_covers_all_source_except_bundled_competitions(tmp_path, monkeypatch):
    monkeypatch.setattr(libraries, "PACKAGE_DIRECTORY", tmp_path)
    versions = []
    for name in ("bundled/competition.toml", "bundled/models.py", "new/nested/module.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
        versions.append(get_library_versions.__wrapped__()["foldstack"])
    assert versions[0] == versions[1] != versions[2]


@pytest.mark.parametrize(
    ("module_name", "relative_path", "expected"),
    [
        ("package.module", "package/module.py", True),
        ("package", "package/__init__.py", True),
        ("_extension", "package/_extension.so", True),
        ("vendored.module", "package/module.py", True),
        ("helper", "base/helper.py", False),
    ],
)
def test_files_in_site_packages_are_classified_by_import_root(
    tmp_path, module_name, relative_path, expected
):
    file_name = str(tmp_path / "site-packages" / relative_path)
    assert libraries.is_library_file(module_name, file_name) == expected
