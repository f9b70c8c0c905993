"""Credential lookup, and fallback through the real `kaggle` package."""

import builtins
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from foldstack import FoldstackError
from foldstack.kaggle.client import KaggleClient
from foldstack.kaggle.credentials import find_credentials, has_credentials


def write_home_file(relative_path, content):
    path = Path.home() / relative_path
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def fetch_metric_name():
    return KaggleClient("demo").fetch_competition().metric_name


@pytest.mark.parametrize("content", [{"path": "data"}, {"username": "someone"}, {"key": "k"}, ""])
def test_config_file_without_key_pair_is_not_a_credential(content):
    write_home_file(".kaggle/kaggle.json", content)
    assert not has_credentials()


@pytest.mark.parametrize(("platform", "expected"), [("linux", True), ("darwin", False)])
def test_xdg_directory_applies_only_to_linux(monkeypatch, platform, expected):
    write_home_file(".config/kaggle/kaggle.json", {"username": "someone", "key": "k"})
    monkeypatch.setattr(sys, "platform", platform)
    assert has_credentials() == expected


def test_token_variable_accepts_a_file_path(monkeypatch):
    write_home_file("token.txt", "secret-token\n")
    monkeypatch.setenv("KAGGLE_API_TOKEN", str(Path.home() / "token.txt"))
    (credential,) = find_credentials()
    assert credential.secret == "secret-token"
    assert "secret-token" not in repr(credential)


@pytest.mark.parametrize("valid_source", ["token file", "key variable", "key file", "oauth"])
def test_rejected_credentials_fall_back_to_the_next(kaggle_server, monkeypatch, valid_source):
    def get_secret(source):
        return kaggle_server.secret if source == valid_source else "expired"

    monkeypatch.setenv("KAGGLE_API_TOKEN", "expired")
    write_home_file(".kaggle/access_token", get_secret("token file"))
    monkeypatch.setenv("KAGGLE_KEY", get_secret("key variable"))
    write_home_file(".kaggle/kaggle.json", {"username": "someone", "key": get_secret("key file")})
    if valid_source == "oauth":
        write_home_file(".kaggle/credentials.json", {"refresh_token": "refresh-me"})
    assert fetch_metric_name() == "Roc Auc Score"


def test_rejected_token_is_reported_without_the_exit_builtin(kaggle_server, monkeypatch):
    monkeypatch.delenv("KAGGLE_KEY")
    monkeypatch.setenv("KAGGLE_API_TOKEN", "expired")
    monkeypatch.delattr(builtins, "exit")
    with pytest.raises(FoldstackError, match="rejected the credentials in KAGGLE_API_TOKEN"):
        fetch_metric_name()
    assert not hasattr(builtins, "exit")


def test_first_import_with_rejected_token_keeps_stdin_open(kaggle_server, monkeypatch):
    monkeypatch.delenv("KAGGLE_KEY")
    monkeypatch.setenv("KAGGLE_API_TOKEN", "expired")
    program = """
import contextlib
from foldstack.kaggle.client import KaggleClient, KaggleRequestError
with contextlib.suppress(KaggleRequestError):
    KaggleClient("demo").fetch_competition()
print(input())
"""
    command = [sys.executable, "-c", program]
    process = subprocess.run(command, input="open\n", capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("open\n", "")


def test_environment_is_restored(kaggle_server, monkeypatch):
    monkeypatch.setenv("VERBOSE", "1")
    monkeypatch.setenv("KAGGLE_API_TOKEN", "")
    expected = dict(os.environ)
    fetch_metric_name()
    assert dict(os.environ) == expected
