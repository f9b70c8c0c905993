"""The user-facing exception, and the helpers that build its messages."""

import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path

MAX_VALUE_LENGTH = 60
MAX_MESSAGE_LENGTH = 400
MAX_LISTED_OPTIONS = 30


class FoldstackError(Exception):
    """A failure whose message names the cause and the remedy."""


def format_values(values: Iterable[object], max_count: int = 3) -> str:
    """Quote the first `max_count` values, followed by the count of the others."""
    items = list(values)
    text = ", ".join(repr(str(item)[:MAX_VALUE_LENGTH]) for item in items[:max_count])
    omitted_count = len(items) - max_count
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text


def format_count(count: int, noun: str) -> str:
    """Return, for example, "1 trial" or "1,200 trials"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def build_unknown_name_error(kind: str, name: str, options: Iterable[str]) -> FoldstackError:
    """Return an error for an unknown `name` that suggests the closest of `options`."""
    sorted_options = sorted(options)
    options_by_lowercase = {option.lower(): option for option in sorted_options}
    close_matches = get_close_matches(name.lower(), options_by_lowercase, n=1, cutoff=0.5)
    if close_matches:
        hint = f"Did you mean {options_by_lowercase[close_matches[0]]!r}?"
    elif sorted_options:
        hint = f"Choose from {format_values(sorted_options, MAX_LISTED_OPTIONS)}."
    else:
        hint = "There are none yet."
    return FoldstackError(f"Unknown {kind} {name!r}. {hint}")


def describe_exception(error: BaseException) -> str:
    """Return one line for `error`, prefixed with its innermost location in user code."""
    message = " ".join(str(error).split())[:MAX_MESSAGE_LENGTH]
    if isinstance(error, FoldstackError):
        return message
    if isinstance(error, SyntaxError):
        return f"{error.filename}, line {error.lineno}: SyntaxError: {error.msg}"
    if "libomp" in message or "libgomp" in message:
        is_macos = sys.platform == "darwin"
        command = "brew install libomp" if is_macos else "sudo apt-get install libgomp1"
        return f"The OpenMP library is missing. Install it with `{command}`."
    frames = traceback.extract_tb(error.__traceback__)
    user_frames = [frame for frame in frames if _is_user_file(frame.filename)]
    location = f"{user_frames[-1].filename}, line {user_frames[-1].lineno}: " if user_frames else ""
    return f"{location}{type(error).__name__}: {message}"


def _is_user_file(file_name: str) -> bool:
    library_prefixes = (str(Path(__file__).parent), sysconfig.get_path("stdlib"), "<frozen")
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(Path(file_name).parts)
    is_cython = file_name.endswith((".pyx", ".pxi"))
    return not (file_name.startswith(library_prefixes) or is_installed or is_cython)


@contextmanager
def wrap_user_errors(description: str) -> Iterator[None]:
    """Convert an exception from user code into a `FoldstackError` with its file and line."""
    try:
        yield
    except FoldstackError:
        raise
    except Exception as error:
        raise FoldstackError(f"{description} failed. {describe_exception(error)}") from error
