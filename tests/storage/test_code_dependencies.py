"""A digest of user code changes with every library, helper module and data file that it uses."""

import importlib
import shutil
import sys
import textwrap

import pytest

from foldstack.pipeline.user_code import load_user_code
from foldstack.storage.hashing import compute_digest


def write_files(directory, contents):
    for name, text in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(textwrap.dedent(text))
    importlib.invalidate_caches()


def compute_adjust_digest(directory):
    return compute_digest(load_user_code([directory]).adjust)


def install_distribution(site_directory, name, version, requirement=None):
    for metadata_directory in site_directory.glob(f"{name}-*.dist-info"):
        shutil.rmtree(metadata_directory)
    metadata = f"Name: {name}\nVersion: {version}\n"
    if requirement:
        metadata += f"Requires-Dist: {requirement}>=1\n"
    contents = {
        f"{name}-{version}.dist-info/METADATA": metadata,
        f"{name}-{version}.dist-info/RECORD": f"{name}_package/__init__.py,,\n",
        f"{name}_package/__init__.py": "class Estimator: pass",
    }
    write_files(site_directory, contents)


@pytest.mark.parametrize("site_name", ["site-packages", "target"])
@pytest.mark.parametrize(
    "source",
    [
        "from outer_package import Estimator\nadjust = Estimator()",
        "import outer_package\ndef adjust(): return outer_package.Estimator()",
        "def adjust():\n    from outer_package import Estimator",
    ],
)
def test_digest_depends_on_library_and_dependency_versions(
    tmp_path, monkeypatch, source, site_name
):
    site_directory = tmp_path / site_name
    install_distribution(site_directory, "inner", "1.0")
    install_distribution(site_directory, "outer", "1.0", "inner")
    monkeypatch.syspath_prepend(site_directory)
    directory = tmp_path / "competition"
    write_files(directory, {"models.py": source})
    try:
        digests = [compute_adjust_digest(directory)]
        install_distribution(site_directory, "unrelated", "1.0")
        assert compute_adjust_digest(directory) == digests[0]
        install_distribution(site_directory, "outer", "2.0", "inner")
        digests.append(compute_adjust_digest(directory))
        install_distribution(site_directory, "inner", "2.0")
        digests.append(compute_adjust_digest(directory))
    finally:
        sys.modules.pop("outer_package", None)
    assert len(set(digests)) == 3


@pytest.mark.parametrize("parent_name", ["my-packages", "site-packages/base"])
@pytest.mark.parametrize(
    "source",
    [
        "from helper import get_value\ndef adjust(): return get_value()",
        "def adjust():\n    import helper",
        "def adjust():\n    from indirect import get_value",
        "import importlib\ndef adjust(): return importlib.import_module('helper')",
    ],
)
def test_digest_depends_on_helper_code_but_not_comments(tmp_path, source, parent_name):
    directory = tmp_path / parent_name
    write_files(directory, {"models.py": source, "indirect.py": "from helper import get_value"})
    digests = []
    for body in ("return 1", "return 1  # A comment.", "return 2"):
        write_files(directory, {"helper.py": f"def get_value(): {body}"})
        digests.append(compute_adjust_digest(directory))
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize(
    "source",
    [
        "DATA = Path(__file__).parent / 'tables'\ndef adjust(): return list(DATA.iterdir())",
        "ROOT = Path(__file__).parent\ndef adjust(): return list(ROOT.rglob('*'))",
        "def adjust(name): return open(Path('tables', name))",
        "def adjust(index): return open(f'tables/weights_{index}.csv')",
        "def adjust(index): return open('tables/weights_{}.csv'.format(index))",
        "NAMES = ['tables/weights_1.csv']\ndef adjust(): return open(NAMES[0])",
    ],
)
def test_digest_depends_on_data_files_but_not_on_other_code(tmp_path, source):
    source = f"from pathlib import Path\n{source}"
    write_files(tmp_path, {"models.py": source, "tables/weights_1.csv": "1"})
    original_digest = compute_adjust_digest(tmp_path)
    output_files = {"output/format.json": '{"format": 1}', "output/submission.csv": "id"}
    write_files(tmp_path, {"models.py": f"{source}\nUNUSED = 1"} | output_files)
    assert compute_adjust_digest(tmp_path) == original_digest
    write_files(tmp_path, {"tables/weights_1.csv": "2"})
    assert compute_adjust_digest(tmp_path) != original_digest
