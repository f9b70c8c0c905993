"""Find the packages that a saved model imports, and check that Kaggle's Python can load it."""

import ast
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from foldstack.exceptions import FoldstackError
from foldstack.kaggle.wheels import KAGGLE_PYTHON_VERSION, MAX_ERROR_LENGTH
from foldstack.pipeline.model_file import read_manifest

PROBE_PROGRAM = (
    "import sys; from foldstack.kaggle.inference import write_loaded_packages; "
    "write_loaded_packages(*sys.argv[1:])"
)


def check_model_portability(model_path: Path) -> None:
    """Raise `FoldstackError` if the model contains bytecode that Kaggle's Python cannot run."""
    python_version = read_manifest(model_path).python
    if python_version not in (None, KAGGLE_PYTHON_VERSION):
        raise FoldstackError(
            f"The model contains Python {python_version} bytecode, and Kaggle runs "
            f"{KAGGLE_PYTHON_VERSION}. Define your functions and classes in features.py or "
            "models.py, which are stored as source."
        )


def find_imported_packages(sources: Mapping[str, bytes]) -> set[str]:
    """Return the top-level packages that the source files import anywhere.

    Raises:
        FoldstackError: A file's syntax is newer than Kaggle's Python.
    """
    major_version, minor_version = map(int, KAGGLE_PYTHON_VERSION.split("."))
    module_names = set()
    for name, source in sources.items():
        try:
            tree = ast.parse(source, name, feature_version=(major_version, minor_version))
        except SyntaxError as error:
            raise FoldstackError(
                f"{name}, line {error.lineno}, is not valid in Kaggle's Python "
                f"{KAGGLE_PYTHON_VERSION}: {error.msg}."
            ) from None
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                module_names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.module and node.level == 0:
                module_names.add(node.module)
    return {name.partition(".")[0] for name in module_names}


def find_loaded_packages(model_path: Path, test_path: Path) -> set[str]:
    """Return the top-level packages that a prediction imports in a new process and directory.

    Raises:
        FoldstackError: The prediction failed there, and so would fail on Kaggle.
    """
    with tempfile.TemporaryDirectory() as directory:
        result_path = Path(directory, "packages.txt")
        paths = [model_path.absolute(), test_path.absolute(), result_path]
        command = [sys.executable, "-P", "-c", PROBE_PROGRAM, *map(str, paths)]
        process = subprocess.run(
            command, cwd=directory, capture_output=True, text=True, check=False
        )
        if process.returncode != 0:
            reason = process.stderr.strip().rpartition("\n")[2][:MAX_ERROR_LENGTH]
            raise FoldstackError(
                f"The saved model cannot predict outside the competition directory. {reason}"
            )
        return set(result_path.read_text().split())
