"""Find Kaggle credentials without importing the `kaggle` package, whose import makes requests."""

import json
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from foldstack.exceptions import FoldstackError

SETUP_INSTRUCTIONS = (
    "Create a token at https://www.kaggle.com/settings and set KAGGLE_API_TOKEN, "
    "or save it as ~/.kaggle/access_token."
)


@dataclass(frozen=True)
class Credential:
    """One authentication method.

    Attributes:
        kind: An access token, a legacy API key, or the login saved by `kaggle auth login`.
        source: The environment variable or file that contains it, for error messages.
        secret: The token, key or OAuth refresh token.
        username: The owner of an API key.
    """

    kind: Literal["token", "key", "oauth"]
    source: str
    secret: str = field(repr=False)
    username: str = ""


def find_credentials() -> list[Credential]:
    """Return every configured credential, in the `kaggle` package's order of precedence.

    Raises:
        FoldstackError: If there is none and kaggle.json is malformed.
    """
    candidates = [*_find_tokens(), *_find_keys(), _find_oauth_login()]
    credentials = [credential for credential in candidates if credential.secret]
    if not credentials and _read_json_object(get_config_path()) is None:
        raise FoldstackError(
            f"The credentials file {get_config_path()} is not a JSON object. {SETUP_INSTRUCTIONS}"
        )
    return credentials


def has_credentials() -> bool:
    """Return whether any credential is configured. It may still be invalid."""
    return bool(find_credentials())


def get_config_path() -> Path:
    """Return the path at which the `kaggle` package expects kaggle.json."""
    if config_directory := os.environ.get("KAGGLE_CONFIG_DIR"):
        return Path(config_directory, "kaggle.json")
    if _get_home_directory().exists() or not sys.platform.startswith("linux"):
        return _get_home_directory() / "kaggle.json"
    xdg_directory = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    return Path(xdg_directory, "kaggle", "kaggle.json")


def _get_home_directory() -> Path:
    return Path.home() / ".kaggle"


def _find_tokens() -> list[Credential]:
    notebook_token = _read_text(Path(os.environ.get("KAGGLE_API_V1_TOKEN", "")))
    # KAGGLE_API_TOKEN contains either a token or the path of a token file.
    token = os.environ.get("KAGGLE_API_TOKEN", "").strip()
    if os.path.isfile(token):  # noqa: PTH113  Path.is_file can raise for a long token.
        token = _read_text(Path(token))
    token_paths = [_get_home_directory() / name for name in ("access_token", "access_token.txt")]
    return [
        Credential("token", "KAGGLE_API_V1_TOKEN", notebook_token),
        Credential("token", "KAGGLE_API_TOKEN", token),
        *(Credential("token", str(path), _read_text(path)) for path in token_paths),
    ]


def _find_keys() -> list[Credential]:
    config_path = get_config_path()
    config = _read_json_object(config_path) or {}
    username = os.environ.get("KAGGLE_USERNAME") or config.get("username")
    pairs_by_source = {
        "KAGGLE_KEY": (username, os.environ.get("KAGGLE_KEY")),
        str(config_path): (config.get("username") or username, config.get("key")),
    }
    return [
        Credential("key", source, str(key), str(owner))
        for source, (owner, key) in pairs_by_source.items()
        if owner and key
    ]


def _find_oauth_login() -> Credential:
    path = _get_home_directory() / "credentials.json"
    login = _read_json_object(path) or {}
    return Credential("oauth", str(path), str(login.get("refresh_token") or ""))


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeDecodeError):
        return ""


def _read_json_object(path: Path) -> dict[str, Any] | None:
    """Return the file's content: empty if it is absent or blank, and None if it is malformed."""
    try:
        value = json.loads(_read_text(path) or "{}")
    except ValueError:
        return None
    return value if isinstance(value, dict) else None
