"""seed.json: the flags of the last training that later commands must repeat."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from foldstack.exceptions import FoldstackError
from foldstack.storage.files import read_json, write_json


class LastRun(BaseModel):
    """The contents of seed.json.

    Attributes:
        used: The seed that was trained with.
        setting: The `seed` setting at that time. Changing it overrides `used`.
        models: The models that were trained in addition to those that the settings select.
    """

    used: int | None = None
    setting: int | None = None
    models: list[str] = []


def read_last_run(path: Path) -> LastRun:
    """Return the stored values, or the defaults if nothing has been trained."""
    try:
        return LastRun.model_validate(read_json(path)) if path.exists() else LastRun()
    except ValidationError:
        raise FoldstackError(f"{path} is corrupt. Delete it and train again.") from None


def write_last_run(path: Path, last_run: LastRun) -> None:
    """Write `last_run` to `path`."""
    write_json(path, last_run.model_dump())
