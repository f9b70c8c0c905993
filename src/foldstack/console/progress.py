"""Log messages and progress on standard error."""

from __future__ import annotations

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from foldstack.evaluation.formatting import format_score
from foldstack.exceptions import format_count

if TYPE_CHECKING:
    from foldstack.pipeline.base_search import ProgressCallback
    from foldstack.pipeline.results import TrainingProgress

LOG_INTERVAL_SECONDS = 5
REDRAW_INTERVAL_SECONDS = 0.2
DATA_LOGGER_PREFIX = "foldstack.data."


def print_note(text: str) -> None:
    """Write one line to standard error."""
    print(text, file=sys.stderr, flush=True)


class _StderrHandler(logging.Handler):
    """A log handler that, unlike `StreamHandler`, follows a later redirection of `sys.stderr`."""

    def emit(self, record: logging.LogRecord) -> None:
        print_note(record.getMessage())


@contextmanager
def show_notes(*, include_data_notes: bool = True) -> Iterator[None]:
    """Print the pipeline's log records to standard error.

    Args:
        include_data_notes: Whether to print the notes on how the tables were read and split, which
            every command would otherwise repeat.
    """
    logger = logging.getLogger("foldstack")
    handler = _StderrHandler()
    if not include_data_notes:
        handler.addFilter(lambda record: not record.name.startswith(DATA_LOGGER_PREFIX))
    previous_level = logger.level
    logger.setLevel(previous_level or logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)


def format_progress(progress: TrainingProgress) -> str:
    """Return the status line of a running search."""
    parts = [
        format_count(progress.finished_trial_count, "trial"),
        format_count(progress.finished_fit_count, "finished fit"),
    ]
    if progress.best_model_name is not None:
        score = format_score(progress.best_score)
        parts.append(f"best {progress.metric_name} {score} ({progress.best_model_name})")
    if progress.remaining_seconds is not None and progress.remaining_seconds >= 1:
        parts.append(f"about {progress.remaining_seconds:.0f} s left")
    return ", ".join(parts)


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that redraws one line on a terminal, or appends lines to a log."""
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield _throttle_updates(print_note, LOG_INTERVAL_SECONDS)
        return
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    spinner = Spinner("line", "Starting")
    with Live(spinner, console=Console(stderr=True), transient=True, redirect_stdout=False) as live:

        def redraw_line(text: str) -> None:
            spinner.update(text=Text(text))
            live.refresh()

        yield _throttle_updates(redraw_line, REDRAW_INTERVAL_SECONDS)


def _throttle_updates(show_line: Callable[[str], None], interval: float) -> ProgressCallback:
    last_update_time = time.monotonic()

    def update_progress(get_progress: Callable[[], TrainingProgress]) -> None:
        nonlocal last_update_time
        if time.monotonic() - last_update_time >= interval:
            last_update_time = time.monotonic()
            show_line(format_progress(get_progress()))

    return update_progress
