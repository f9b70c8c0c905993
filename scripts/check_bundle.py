"""Run a bundled notebook as Kaggle would: on its Python, offline, on a resized test table.

`make check-bundle` runs this. It downloads wheels, so it is not part of `make test`.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support import make_tables, write_competition

import foldstack
from foldstack.kaggle.wheels import KAGGLE_PYTHON_VERSION

HIDDEN_ROW_COUNT = 75
TOLERANCE = 1e-6
# Bytecode for this function, lambda and class would not load on another Python version.
FEATURES_SOURCE = """
from sklearn.base import BaseEstimator, TransformerMixin

def features(frame):
    return frame.assign(product=lambda rows: rows["a"] * rows["b"])

class Centerer(TransformerMixin, BaseEstimator):
    def fit(self, frame, y):
        self.mean_ = frame["a"].mean()
        return self

    def transform(self, frame):
        return frame.assign(centered=frame["a"] - self.mean_)

FOLD_FEATURES = Centerer()
"""


def create_bundle(directory, model_names):
    competition_directory = directory / "competition"
    write_competition(competition_directory, competition="demo", models=model_names, method="mean")
    (competition_directory / "features.py").write_text(FEATURES_SOURCE)
    competition = foldstack.Competition(competition_directory)
    competition.train(jobs=1)
    print(competition.bundle(directory / "bundle"))
    return directory / "bundle"


def write_hidden_tables(directory):
    """Write a larger test table, and a sample in reverse order. Return the rows in that order."""
    test = make_tables(row_count=HIDDEN_ROW_COUNT, seed=1)[0].drop(columns="y")
    test["id"] = "hidden-" + test["id"]
    directory.mkdir(parents=True)
    test.to_csv(directory / "test.csv", index=False)
    test[["id"]].assign(y=0)[::-1].to_csv(directory / "sample_submission.csv", index=False)
    return test[::-1]


def create_kaggle_python(uv, directory):
    """Return an interpreter of Kaggle's version that has only pip."""
    options = ["--quiet", "--no-project", "--seed", "--python", KAGGLE_PYTHON_VERSION]
    subprocess.run([uv, "venv", *options, directory], check=True)
    return directory / "bin/python"


def run_notebook(python, notebook_path, input_directory, working_directory):
    """Execute the cells with a read-only input directory, and check that it is unchanged."""
    cells = json.loads(notebook_path.read_text())["cells"]
    program = "\n".join(cell["source"] for cell in cells)
    environment = {
        "FOLDSTACK_INPUT_DIRECTORY": str(input_directory),
        "HOME": str(working_directory),
        "PATH": os.defpath,
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",
    }
    input_paths = [input_directory, *input_directory.rglob("*")]
    for path in input_paths:
        path.chmod(0o555)
    # Permissions do not restrict root, so the modification times are compared too.
    expected_times = [path.stat().st_mtime_ns for path in input_paths]
    working_directory.mkdir()
    subprocess.run([python, "-c", program], cwd=working_directory, env=environment, check=True)
    assert [path.stat().st_mtime_ns for path in input_paths] == expected_times
    return pd.read_csv(working_directory / "submission.csv")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--uv", default="uv", help="The uv executable.")
    parser.add_argument("--models", default="lightgbm,linear", help="The models to bundle.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        python = create_kaggle_python(arguments.uv, directory / "python")
        # Real credentials would be used to look up the username.
        os.environ["KAGGLE_USERNAME"] = "someone"
        bundle_directory = create_bundle(directory, arguments.models.split(","))
        input_directory = directory / "input"
        test = write_hidden_tables(input_directory / "competitions/demo")
        dataset_directory = input_directory / "datasets/someone/demo-foldstack-model"
        shutil.copytree(bundle_directory / "dataset", dataset_directory)
        notebook_path = bundle_directory / "notebook/notebook.ipynb"
        submission = run_notebook(python, notebook_path, input_directory, directory / "working")
        expected = foldstack.load(dataset_directory / "model.foldstack").predict_proba(test)[:, 1]
    assert list(submission.columns) == ["id", "y"]
    assert submission["id"].tolist() == test["id"].tolist()
    np.testing.assert_allclose(submission["y"], expected, atol=TOLERANCE)
    print(f"The notebook wrote a valid submission on Python {KAGGLE_PYTHON_VERSION}.")


if __name__ == "__main__":
    main()
