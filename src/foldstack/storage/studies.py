"""Each search's Optuna study, stored as a journal file that Optuna's own tools can open."""

import json
import logging
from pathlib import Path

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.trial import FrozenTrial

from foldstack.storage.files import FORMAT_VERSION, check_format, write_atomic

logger = logging.getLogger(__name__)


class _NullLock:
    """The output directory's lock covers the journal. Optuna's lock file outlives a killed run."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


def open_study(path: Path, name: str) -> optuna.Study:
    """Open or create the study `name` in the journal at `path`, under the directory's lock.

    A corrupt journal is renamed and replaced by an empty journal.

    Raises:
        FoldstackError: If a newer foldstack wrote the study.
    """
    path.parent.mkdir(exist_ok=True)
    try:
        _repair_last_line(path)
        storage = _open_storage(path)
    except (ValueError, KeyError, TypeError, AssertionError):
        logger.info(
            "The study %s is corrupt, and will be rebuilt from the stored predictions.", path.name
        )
        path.replace(path.with_suffix(".damaged"))
        storage = _open_storage(path)
    if storage.get_all_studies():
        study = optuna.load_study(study_name=name, storage=storage)
    else:
        study = optuna.create_study(study_name=name, storage=storage, direction="minimize")
    check_format(study.user_attrs.get("format"), path)
    if "format" not in study.user_attrs:
        study.set_user_attr("format", FORMAT_VERSION)
    return study


def read_trials(path: Path) -> list[FrozenTrial]:
    """Return every trial in the journal at `path`."""
    storage = _open_storage(path)
    return [
        trial
        for study in storage.get_all_studies()
        for trial in storage.get_all_trials(study._study_id)
    ]


def _open_storage(path: Path) -> JournalStorage:
    return JournalStorage(JournalFileBackend(str(path), _NullLock()))  # type: ignore[arg-type]


def _repair_last_line(path: Path) -> None:
    """Remove a line that a killed run left incomplete; raise `ValueError` if it is invalid."""
    content = path.read_bytes() if path.exists() else b""
    *lines, incomplete_line = content.split(b"\n")
    if incomplete_line:
        write_atomic(path, content.removesuffix(incomplete_line))
    if lines:  # Optuna ignores an invalid last line, and then fails on the next line.
        json.loads(lines[-1])
