"""Atomic writes, and JSON files that contain the format version."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from foldstack.exceptions import FoldstackError

FORMAT_VERSION = 2
TUPLE_TAG = "(tuple)"
DICT_TAG = "(dict)"


def check_format(version: object, path: Path) -> None:
    """Raise `FoldstackError` if the file at `path` has a `version` above `FORMAT_VERSION`."""
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise FoldstackError(
            f"{path} has format {version}, from a newer foldstack; this one reads up to "
            f"{FORMAT_VERSION}. Upgrade foldstack to open it."
        )


def write_atomic(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Replace the file at `path` completely or not at all, creating its parent directories.

    Args:
        path: The file to write.
        content: Its new content.
        durable: Whether to call `fsync`. A file with a checksum can omit it.

    Raises:
        FoldstackError: If the file cannot be written.
    """
    temporary_path = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary_path.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        with suppress(OSError):
            temporary_path.unlink()
        raise FoldstackError(
            f"Cannot write {path}: {error.strerror}. Earlier results are intact; "
            "free disk space or fix the permissions, then run the command again."
        ) from None


def write_json(path: Path, mapping: Mapping[str, Any]) -> None:
    """Write `mapping` atomically, with the format version.

    Raises:
        FoldstackError: If the file cannot be written, or another program wrote the existing file.
    """
    reject_foreign_json(path)
    document = {"format": FORMAT_VERSION} | _encode_containers(dict(mapping))
    text = json.dumps(document, indent=1, default=repr)
    write_atomic(path, f"{text}\n".encode())


def read_json(path: Path) -> dict[str, Any]:
    """Read a file that `write_json` wrote. The result includes the key "format".

    Raises:
        FoldstackError: If the file is corrupt, is another program's, or has a newer format.
    """
    try:
        document = json.loads(path.read_bytes(), object_hook=_decode_container)
    except (ValueError, TypeError):
        raise FoldstackError(f"{path} is corrupt. Restore it from a copy, or delete it.") from None
    if not _has_format_version(document):
        raise _build_foreign_file_error(path)
    check_format(document["format"], path)
    return document


def is_foreign_json(path: Path) -> bool:
    """Return whether `path` contains valid JSON without a format version, so is not foldstack's."""
    try:
        return not _has_format_version(json.loads(path.read_bytes()))
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return False


def reject_foreign_json(path: Path) -> None:
    """Raise `FoldstackError` if `path` contains another program's JSON."""
    if is_foreign_json(path):
        raise _build_foreign_file_error(path)


def _build_foreign_file_error(path: Path) -> FoldstackError:
    return FoldstackError(
        f"{path} is corrupt or was not written by foldstack: it has no format version. "
        "Move or rename it."
    )


def _has_format_version(document: object) -> bool:
    return isinstance(document, dict) and isinstance(document.get("format"), int)


def _encode_containers(value: Any) -> Any:
    """Tag tuples and dicts with non-string keys: JSON would change their types."""
    if isinstance(value, dict):
        if all(isinstance(key, str) for key in value):
            return {key: _encode_containers(item) for key, item in value.items()}
        return {DICT_TAG: _encode_containers([list(pair) for pair in value.items()])}
    if isinstance(value, list | tuple):
        items = [_encode_containers(item) for item in value]
        return {TUPLE_TAG: items} if isinstance(value, tuple) else items
    return value


def _decode_container(fields: dict[str, Any]) -> Any:
    if DICT_TAG in fields:
        return dict(fields[DICT_TAG])
    if TUPLE_TAG in fields:
        return tuple(fields[TUPLE_TAG])
    return fields
