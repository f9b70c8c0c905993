"""Compare the CV score of trained competition directories with an untuned LightGBM's.

The LightGBM gets the same folds, columns and target scale, so only the modelling differs.
"""

import argparse
import json
import tempfile
from pathlib import Path

from lightgbm import LGBMClassifier, LGBMRegressor

from foldstack import Competition, Model
from foldstack.evaluation.metrics import find_metric


def compare_directory(directory: Path) -> str:
    """Train the baseline in a temporary directory, and return a line with both CV scores."""
    record = json.loads((directory / "output" / "run.json").read_text())
    is_regression = find_metric(record["metric"]).needs == "number"
    estimator_class = LGBMRegressor if is_regression else LGBMClassifier
    with tempfile.TemporaryDirectory() as output_directory:
        baseline_result = Competition(
            directory,
            output=output_directory,
            models=[Model("untuned", estimator_class(verbose=-1), encoding="frame")],
            seed=record["settings"]["seed"],
            pin=[],
        ).train()
    assert baseline_result.record["folds"] == record["folds"]
    # The mean of one model is that model, with no threshold tuning or post-processing.
    baseline_score, _ = baseline_result.record["methods"]["mean"]
    return (
        f"{directory.name}: {record['metric']} {record['cv_score']:.5g} "
        f"± {record['cv_standard_error']:.2g}, untuned LightGBM {baseline_score:.5g}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path)
    for directory in parser.parse_args().directories:
        print(compare_directory(directory), flush=True)


if __name__ == "__main__":
    main()
