"""Run foldstack and the baseline tools on each case, one at a time, then print the comparison.

A case is a directory with train.csv, test.csv, sample_submission.csv, answers.csv and task.json
(id, target, task, metric). A run that is already in the results directory is not repeated.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

BASELINES_SCRIPT = Path(__file__).resolve().with_name("baselines.py")
FOLDSTACK_COMMAND = [sys.executable, "-m", "foldstack"]
DEFAULT_TOOL_BUDGETS = ["autogluon:240", "flaml:60", "lightgbm:0", "foldstack:15", "foldstack:60"]
POLL_SECONDS = 0.5
MAX_LOG_LENGTH = 2000
BYTES_PER_GB = 1e9


@dataclass(frozen=True)
class BenchmarkRun:
    """One tool on one case, with a time budget in seconds and a seed."""

    case_directory: Path
    tool: str
    budget_seconds: int
    seed: int

    @property
    def name(self) -> str:
        """The stem of the run's result files."""
        return f"{self.case_directory.name}-{self.tool}-{self.budget_seconds}-{self.seed}"


def measure_command(command: list[str], working_directory: str) -> dict[str, float]:
    """Return the wall seconds, CPU seconds and peak memory of `command` and its descendants."""
    start_time = time.perf_counter()
    peak_bytes = 0
    cpu_seconds_by_pid = {}
    with tempfile.TemporaryFile("w+") as log:
        root_process = psutil.Popen(command, cwd=working_directory, stdout=log, stderr=log)
        while root_process.poll() is None:
            with suppress(psutil.Error):
                processes = [root_process, *root_process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(map(get_memory_bytes, processes)))
                for process in processes:
                    cpu_times = process.cpu_times()
                    cpu_seconds_by_pid[process.pid] = cpu_times.user + cpu_times.system
            with suppress(psutil.TimeoutExpired):
                root_process.wait(POLL_SECONDS)
        if root_process.returncode:
            log.seek(0)
            print(log.read()[-MAX_LOG_LENGTH:], end="", file=sys.stderr)
    return {
        "seconds": time.perf_counter() - start_time,
        "cpu": sum(cpu_seconds_by_pid.values()),
        "gb": peak_bytes / BYTES_PER_GB,
    }


def get_memory_bytes(process: psutil.Process) -> int:
    """Return the proportional set size, which counts shared pages once, or else the RSS."""
    memory = process.memory_full_info()
    return getattr(memory, "pss", memory.rss)


def run_foldstack(run: BenchmarkRun, submission_path: Path) -> dict[str, float]:
    """Create a competition directory, and return the resource usage of training in it."""
    metric = json.loads((run.case_directory / "task.json").read_text())["metric"]
    with tempfile.TemporaryDirectory() as directory:
        new_arguments = ["new", directory, "--from", str(run.case_directory), "--metric", metric]
        subprocess.run([*FOLDSTACK_COMMAND, *new_arguments], check=True, capture_output=True)
        train_arguments = ["train", "--time", str(run.budget_seconds), "--seed", str(run.seed)]
        usage = measure_command([*FOLDSTACK_COMMAND, *train_arguments], directory)
        with suppress(FileNotFoundError):
            shutil.copy(Path(directory, "output", "submission.csv"), submission_path)
    return usage


def run_baseline(run: BenchmarkRun, submission_path: Path, python: str) -> dict[str, float]:
    """Return the resource usage of a baseline tool under the interpreter `python`."""
    arguments = [run.tool, run.case_directory, run.budget_seconds, submission_path]
    with tempfile.TemporaryDirectory() as directory:
        return measure_command([python, str(BASELINES_SCRIPT), *map(str, arguments)], directory)


def record_run(run: BenchmarkRun, results_directory: Path, baseline_python: str) -> None:
    """Write the run's submission and resource usage, unless `results_directory` has them."""
    result_path = results_directory / f"{run.name}.json"
    if result_path.exists():
        return
    print(run.name, file=sys.stderr)
    submission_path = result_path.with_suffix(".csv")
    if run.tool == "foldstack":
        usage = run_foldstack(run, submission_path)
    else:
        usage = run_baseline(run, submission_path, baseline_python)
    case_name = run.case_directory.name
    if not submission_path.exists():
        sys.exit(f"{run.tool} wrote no submission for {case_name}.")
    keys = {"case": case_name, "entrant": run.tool, "budget": run.budget_seconds, "seed": run.seed}
    result_path.write_text(json.dumps(keys | usage))


def is_installed(python: str, module_name: str) -> bool:
    """Return whether the interpreter `python` can import `module_name`."""
    program = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({module_name!r}))"
    return subprocess.run([python, "-c", program], check=False).returncode == 0


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="the directory of cases")
    parser.add_argument(
        "--entrants", nargs="+", default=DEFAULT_TOOL_BUDGETS, metavar="NAME:SECONDS"
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="for foldstack")
    parser.add_argument(
        "--rival-python", default=sys.executable, help="an interpreter with the baseline tools"
    )
    parser.add_argument("--results", type=Path, default=Path("output/bench"))
    parser.add_argument("--plot", type=Path, help="the path of a plot of loss against time")
    parser.add_argument(
        "--published", type=Path, help="a CSV file of published results; see published.py"
    )
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    task_paths = arguments.cases.resolve().glob("*/task.json")
    case_directories = sorted(path.parent for path in task_paths)
    if not case_directories:
        sys.exit(f"No subdirectory of {arguments.cases} has a task.json.")
    arguments.results.mkdir(parents=True, exist_ok=True)
    for tool_budget in arguments.entrants:
        tool, seconds = tool_budget.split(":")
        is_baseline = tool != "foldstack"
        if is_baseline and not is_installed(arguments.rival_python, tool):
            print(f"{tool} is not installed; skipped.", file=sys.stderr)
            continue
        for seed in [0] if is_baseline else arguments.seeds:
            for case_directory in case_directories:
                run = BenchmarkRun(case_directory, tool, int(seconds), seed)
                record_run(run, arguments.results.resolve(), arguments.rival_python)

    # Imported last, so that this process shares no library pages with the measured ones.
    from score import print_comparison

    print_comparison(arguments.cases, arguments.results, arguments.plot, arguments.published)


if __name__ == "__main__":
    main()
