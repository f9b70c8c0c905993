"""Process-wide overrides that the `kaggle` package needs and offers no option for."""

import builtins
import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any

from requests.adapters import HTTPAdapter

# The connect timeout and the read timeout, in seconds.
REQUEST_TIMEOUT = (10, 60)
# Either variable makes the package print credentials.
VERBOSITY_VARIABLES = ("VERBOSE", "VERBOSE_OUTPUT")
_ABSENT = object()


@contextmanager
def isolate_kaggle_package() -> Iterator[None]:
    """Silence the `kaggle` package, time out its requests and disable its token lookup."""
    send = HTTPAdapter.send

    def send_with_timeout(adapter: HTTPAdapter, request: Any, **options: Any) -> Any:
        options["timeout"] = REQUEST_TIMEOUT
        return send(adapter, request, **options)

    with ExitStack() as stack:
        stack.enter_context(_hide_environment_variables())
        stack.enter_context(redirect_stdout(io.StringIO()))
        stack.enter_context(redirect_stderr(io.StringIO()))
        stack.enter_context(_replace_attribute(HTTPAdapter, "send", send_with_timeout))
        # The package calls the `exit` builtin, which closes stdin and which IPython lacks.
        stack.enter_context(_replace_attribute(builtins, "exit", sys.exit))

        from kagglesdk import kaggle_http_client

        # The transport would send any token that it finds, even an expired one, in place of a key.
        stack.enter_context(
            _replace_attribute(kaggle_http_client, "get_access_token_from_env", _find_no_token)
        )
        yield


def _find_no_token() -> tuple[None, None]:
    return None, None


@contextmanager
def _hide_environment_variables() -> Iterator[None]:
    # The package treats an empty KAGGLE_* variable as set.
    hidden_variables = {
        name: value
        for name, value in os.environ.items()
        if name in VERBOSITY_VARIABLES or (name.startswith("KAGGLE_") and not value)
    }
    for name in hidden_variables:
        del os.environ[name]
    try:
        yield
    finally:
        os.environ.update(hidden_variables)


@contextmanager
def _replace_attribute(owner: object, name: str, value: object) -> Iterator[None]:
    original_value = getattr(owner, name, _ABSENT)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if original_value is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, original_value)
