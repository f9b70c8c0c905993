"""Score the submissions in a results directory, and print the comparison.

    python score.py CASES RESULTS [PUBLISHED]

This is the only code that reads answers.csv.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from published import load_published_losses
from sklearn.metrics import roc_auc_score

RESAMPLE_COUNT = 200
MIN_PROBABILITY = 1e-15
# Loss ratios are relative to the first of these tools that has results.
REFERENCE_TOOLS = ("autogluon", "flaml", "lightgbm")
TOOL_COLUMNS = ["entrant", "budget"]


def compute_losses(case_directory: Path, submission_path: Path) -> np.ndarray:
    """Return the loss on all test rows, then on bootstrap resamples that all submissions share."""
    metric = json.loads((case_directory / "task.json").read_text())["metric"]
    y_true = pd.read_csv(case_directory / "answers.csv", index_col=0).iloc[:, 0]
    submission = pd.read_csv(submission_path, index_col=0).loc[y_true.index]
    y_pred = submission.iloc[:, 0].to_numpy()
    row_count = len(y_true)
    generator = np.random.default_rng(0)
    sample_weights = [np.ones(row_count)]
    sample_weights += [generator.poisson(1, row_count) for _ in range(RESAMPLE_COUNT)]
    if metric == "roc_auc":
        is_positive = (y_true == y_true.max()).to_numpy()
        scores = [
            roc_auc_score(is_positive, y_pred, sample_weight=weights) for weights in sample_weights
        ]
        return 1 - np.array(scores)
    if metric == "log_loss":
        class_indices = submission.columns.get_indexer(y_true.astype(str))
        true_class_values = submission.to_numpy()[np.arange(row_count), class_indices]
        probabilities = true_class_values / submission.sum(axis=1)
        row_losses = -np.log(np.maximum(probabilities, MIN_PROBABILITY))
    elif metric == "rmse":
        row_losses = np.square(y_true - y_pred)
    else:
        row_losses = y_true != y_pred
    mean_losses = np.array([np.average(row_losses, weights=weights) for weights in sample_weights])
    return np.sqrt(mean_losses) if metric == "rmse" else mean_losses


def load_runs(cases_directory: Path, results_directory: Path) -> pd.DataFrame:
    """Return a row for each result whose case exists, with its `losses` and `busy_cores`."""
    runs = []
    for path in sorted(results_directory.glob("*.json")):
        run = json.loads(path.read_text())
        case_directory = cases_directory / run["case"]
        if case_directory.is_dir():
            run["losses"] = compute_losses(case_directory, path.with_suffix(".csv"))
            run["busy_cores"] = run["cpu"] / run["seconds"]
            runs.append(run)
    return pd.DataFrame(runs)


def select_reference(runs: pd.DataFrame) -> tuple[str, int]:
    """Return the tool and the budget that the loss ratios are relative to."""
    tool_budgets = sorted(set(runs[TOOL_COLUMNS].itertuples(index=False, name=None)))
    for reference_tool in REFERENCE_TOOLS:
        for tool, budget in tool_budgets:
            if tool == reference_tool:
                return tool, budget
    return tool_budgets[0]


def build_case_table(runs: pd.DataFrame, reference: tuple[str, int]) -> pd.DataFrame:
    """Return each tool's usage and mean loss on each case, and its ratio to the reference's."""
    groups = runs.groupby([*TOOL_COLUMNS, "case"])
    table = groups.agg(
        seeds=("seed", "size"),
        seconds=("seconds", "max"),
        gb=("gb", "max"),
        busy=("busy_cores", "mean"),
    )
    losses_by_key = {key: np.mean(list(group["losses"]), axis=0) for key, group in groups}
    missing_losses = np.full(RESAMPLE_COUNT + 1, np.nan)
    losses = np.array([losses_by_key[key] for key in table.index])
    reference_losses = [
        losses_by_key.get((*reference, case_name), missing_losses)
        for case_name in table.index.get_level_values("case")
    ]
    ratios = losses / reference_losses
    table["loss"] = losses[:, 0]
    table["ratio"] = ratios[:, 0]
    table["paired error"] = ratios[:, 1:].std(axis=1)
    return table


def compute_geometric_mean(values: pd.Series) -> float:
    return float(np.exp(np.log(values).mean()))


def print_comparison(
    cases_directory: Path,
    results_directory: Path,
    plot_path: Path | None = None,
    published_path: Path | None = None,
) -> None:
    """Print the results by case and by tool, and plot the loss ratios if `plot_path` is given.

    With `published_path`, its methods are included, and the first one is the reference.
    """
    runs = load_runs(cases_directory, results_directory)
    reference = select_reference(runs)
    if published_path is not None:
        published = load_published_losses(published_path, set(runs["case"]), RESAMPLE_COUNT + 1)
        reference = published["entrant"].iloc[0], published["budget"].iloc[0]
        runs = pd.concat([runs, published])
    case_table = build_case_table(runs, reference)
    tool_table = case_table.groupby(TOOL_COLUMNS).agg(
        cases=("ratio", "size"),
        wins=("ratio", lambda ratios: int((ratios < 1).sum())),
        ratio=("ratio", compute_geometric_mean),
        worst=("ratio", "max"),
        seconds=("seconds", "median"),
        longest=("seconds", "max"),
    )
    reference_tool, reference_budget = reference
    budget_text = f" at {reference_budget} s" if reference_budget else ""
    print(f"Ratios are to {reference_tool}{budget_text}; under 1 is a win. busy is in cores.\n")
    measured_table = case_table.dropna(subset="gb")
    print(measured_table.to_string(float_format="{:.5g}".format), end="\n\n")
    print(tool_table.to_string(float_format="{:.4f}".format))
    if plot_path:
        plot_loss_ratios(tool_table, reference_tool, plot_path)


def plot_loss_ratios(tool_table: pd.DataFrame, reference_tool: str, path: Path) -> None:
    """Write a plot of each tool's loss ratio against its median wall time."""
    from matplotlib.figure import Figure

    figure = Figure((8, 4), layout="constrained")
    axes = figure.subplots()
    for tool, points in tool_table.groupby("entrant"):
        axes.plot(points["seconds"], points["ratio"], "o-", label=tool)
    axes.axhline(1, color="grey", linewidth=0.6)
    axes.set(xscale="log", xlabel="median seconds", ylabel="loss ratio (geometric mean)")
    axes.set_title(f"Test loss relative to {reference_tool}", fontsize="medium")
    figure.legend(loc="outside right center", fontsize="small")
    figure.savefig(path, dpi=130)


if __name__ == "__main__":
    cases_argument, results_argument, *published_arguments = map(Path, sys.argv[1:])
    print_comparison(cases_argument, results_argument, None, *published_arguments)
