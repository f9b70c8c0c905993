"""Kill training at seeded random times, resume it, and compare with an uninterrupted run.

    python scripts/kill_test.py DIRECTORY [--kills 30] [--seed 0]

DIRECTORY is a competition without a `time` budget. It is copied, never modified.
"""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

FOLDSTACK_COMMAND = [sys.executable, "-m", "foldstack"]
EXIT_TIMEOUT_SECONDS = 20
POLL_SECONDS = 0.02
MAX_KILL_DELAY_SECONDS = 0.05


def run_training(directory: Path) -> None:
    """Run `foldstack train` with one worker."""
    command = [*FOLDSTACK_COMMAND, "-C", directory, "train", "--jobs", "1"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def count_output_files(directory: Path) -> int:
    """Return the number of files under output/."""
    with suppress(FileNotFoundError):  # The scratch directory may be deleted during the scan.
        return sum(1 for _ in (directory / "output").rglob("*.*"))
    return 0


def read_artifact_times(directory: Path) -> dict[Path, int]:
    """Return the modification time of each stored fit, in nanoseconds."""
    return {
        path: path.stat().st_mtime_ns
        for kind in ("oof", "stopping")
        for path in (directory / "output" / kind).rglob("*.parquet")
    }


def wait_for_exit(processes: list[psutil.Process]) -> bool:
    """Return whether all `processes` exit within `EXIT_TIMEOUT_SECONDS`."""
    deadline = time.monotonic() + EXIT_TIMEOUT_SECONDS
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE:
                if time.monotonic() > deadline:
                    return False
                time.sleep(POLL_SECONDS)
    return True


def kill_training(directory: Path, file_count: int, delay_seconds: float) -> bool:
    """Kill the parent process only, `delay_seconds` after it has written `file_count` files.

    Counting files distributes the kills over the run, independently of the machine's load.

    Returns:
        False if training finished before the kill.
    """
    command = [*FOLDSTACK_COMMAND, "-C", directory, "train", "--jobs", "2"]
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as parent:
        while parent.poll() is None and count_output_files(directory) < file_count:
            time.sleep(POLL_SECONDS)
        time.sleep(delay_seconds)
        if parent.poll() is not None:
            assert parent.returncode == 0, "Training failed before it was killed."
            return False
        workers = parent.children(recursive=True)
        parent.kill()
    assert wait_for_exit(workers), "A worker outlived its parent."
    return True


def copy_competition(source_directory: Path, scratch_directory: str) -> Path:
    """Copy a competition, without its output, to a new directory."""
    destination = Path(tempfile.mkdtemp(dir=scratch_directory), "competition")
    ignore = shutil.ignore_patterns("output", ".*")
    return shutil.copytree(source_directory, destination, ignore=ignore)


def run_kill_test(
    source_directory: Path,
    kill_count: int,
    seed: int,
    train: Callable[[Path], object] = run_training,
) -> None:
    """Assert that each of `kill_count` killed runs resumes to the same bytes without refitting."""
    generator = random.Random(seed)
    with tempfile.TemporaryDirectory() as scratch_directory:
        reference_directory = copy_competition(source_directory, scratch_directory)
        train(reference_directory)
        expected_content = (reference_directory / "output/submission.csv").read_bytes()
        file_count = count_output_files(reference_directory)
        fit_count = len(read_artifact_times(reference_directory))
        for kill_number in range(1, kill_count + 1):
            is_killed = False
            while not is_killed:
                directory = copy_competition(source_directory, scratch_directory)
                kill_file_count = generator.randint(1, file_count)
                delay_seconds = generator.uniform(0, MAX_KILL_DELAY_SECONDS)
                is_killed = kill_training(directory, kill_file_count, delay_seconds)
            times_at_kill = read_artifact_times(directory)
            train(directory)
            content = (directory / "output/submission.csv").read_bytes()
            assert content == expected_content, "The submission differs."
            final_times = read_artifact_times(directory)
            assert times_at_kill.items() <= final_times.items(), "A finished fit was repeated."
            progress = f"{len(times_at_kill)} of {fit_count} fits"
            print(f"Kill {kill_number}, at {progress}: identical.", flush=True)


def main() -> None:
    """Parse the arguments and run the test."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    run_kill_test(arguments.directory, arguments.kills, arguments.seed)


if __name__ == "__main__":
    main()
