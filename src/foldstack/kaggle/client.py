"""A wrapper of the official `kaggle` package with typed responses and actionable errors."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any, Literal

import requests

from foldstack.exceptions import FoldstackError
from foldstack.kaggle.credentials import (
    SETUP_INSTRUCTIONS,
    Credential,
    find_credentials,
    get_config_path,
)
from foldstack.kaggle.isolation import isolate_kaggle_package

PAGE_SIZE = 100
# Kaggle may cap a page at its default size, so only a shorter page is the last.
DEFAULT_PAGE_SIZE = 20
MAX_PAGE_COUNT = 50
ACCESS_STATUS_CODES = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)
CODE_COMPETITION_REMEDY = (
    "This is a code competition, which accepts only notebooks. "
    "Run `foldstack bundle DIR` to write one."
)


class KaggleRequestError(FoldstackError):
    """Kaggle rejected the request, so it had no effect."""


class KaggleUnavailableError(FoldstackError):
    """There was no valid response, so the request may or may not have had an effect."""


@dataclass(frozen=True)
class CompetitionDetails:
    """Kaggle's record of a competition. `metric_name` is Kaggle's spelling, and may be empty."""

    metric_name: str
    is_code_competition: bool


@dataclass(frozen=True)
class Submission:
    """Kaggle's record of an upload. A complete submission may have unpublished scores."""

    ref: int
    status: Literal["pending", "complete", "error"]
    description: str = ""
    public_score: float | None = None
    private_score: float | None = None
    error: str | None = None


class KaggleClient:
    """The requests for one competition, sent with the first credential that Kaggle accepts.

    Every method raises `KaggleRequestError` or `KaggleUnavailableError` on failure.

    Args:
        slug: The competition's name in its URL.

    Raises:
        FoldstackError: If no credential is configured.
    """

    def __init__(self, slug: str):
        self.slug = slug
        self._credentials = find_credentials()
        if not self._credentials:
            raise FoldstackError(f"There are no Kaggle credentials. {SETUP_INSTRUCTIONS}")
        self._secrets = {credential.secret for credential in self._credentials}
        self._credential_index = 0
        self._api: Any = None

    def fetch_competition(self) -> CompetitionDetails:
        """Return the competition's metric and whether it accepts only notebooks."""

        def send_request(api: Any) -> CompetitionDetails:
            from kagglesdk.competitions.types import competition_api_service

            request = competition_api_service.ApiGetCompetitionRequest()
            request.competition_name = self.slug
            with api.build_kaggle_client() as sdk:
                response = sdk.competitions.competition_api_client.get_competition(request)
            return CompetitionDetails(
                response.evaluation_metric or "", bool(response.is_kernels_submissions_only)
            )

        return self._call_api(send_request)

    def fetch_username(self) -> str:
        """Return the authenticated user's name."""
        return self._call_api(lambda api: str(api.config_values["username"]))

    def download_archive(self, directory: Path) -> Path:
        """Download the competition's data into the empty `directory` and return the file."""
        self._call_api(
            lambda api: api.competition_download_files(self.slug, str(directory), force=True)
        )
        return next(directory.glob(f"{self.slug}.*"))

    def upload_submission(self, path: Path, description: str) -> int:
        """Submit the file at `path` and return Kaggle's reference number for it."""
        response = self._call_api(
            lambda api: api.competition_submit(str(path), description, self.slug, quiet=True)
        )
        if response.ref:
            return int(response.ref)
        reason = self._redact_secrets(response.message or "no reason given")
        raise KaggleUnavailableError(f"Kaggle did not confirm the upload: {reason}. Try again.")

    def fetch_submission(self, ref: int) -> Submission:
        """Return the submission numbered `ref`, which is pending if Kaggle does not list it yet."""

        def send_request(api: Any) -> Submission:
            try:
                return self._parse_submission(api.get_submission(ref))
            except requests.HTTPError as error:
                if _parse_http_error(error)[0] == HTTPStatus.NOT_FOUND:
                    return Submission(ref, "pending")
                raise

        return self._call_api(send_request)

    def list_submissions(self) -> list[Submission]:
        """Return the user's submissions to the competition, newest first."""

        def send_requests(api: Any) -> list[Submission]:
            submissions_by_ref: dict[int, Submission] = {}
            for page_number in range(1, MAX_PAGE_COUNT + 1):
                responses = api.competition_submissions(
                    self.slug, page_number=page_number, page_size=PAGE_SIZE
                )
                new_submissions = {
                    response.ref: self._parse_submission(response)
                    for response in responses or []
                    if response.ref not in submissions_by_ref
                }
                submissions_by_ref |= new_submissions
                if len(new_submissions) < DEFAULT_PAGE_SIZE:
                    break
            return list(submissions_by_ref.values())

        return self._call_api(send_requests)

    def _parse_submission(self, response: Any) -> Submission:
        return Submission(
            ref=int(response.ref),
            status=response.status.name.lower(),
            description=response.description or "",
            public_score=_parse_score(response.public_score),
            private_score=_parse_score(response.private_score),
            error=self._redact_secrets(response.error_description or "") or None,
        )

    def _call_api[T](self, send_request: Callable[[Any], T]) -> T:
        """Call `send_request(api)`, moving to the next credential whenever one is rejected."""
        rejection_reason = ""
        while self._credential_index < len(self._credentials):
            try:
                with isolate_kaggle_package():
                    if self._api is None:
                        self._api = self._authenticate(self._credentials[self._credential_index])
                    if self._api is not None:
                        return send_request(self._api)
            except requests.HTTPError as error:
                status_code, reason = _parse_http_error(error)
                reason = self._redact_secrets(reason).rstrip(".")
                is_login_failure = self._api is None and status_code in ACCESS_STATUS_CODES
                if status_code != HTTPStatus.UNAUTHORIZED and not is_login_failure:
                    raise self._build_error(status_code, reason) from None
                rejection_reason = f" ({status_code}: {reason})"
            except (requests.RequestException, KeyError, ValueError) as error:
                # Only the exception's type is shown, since its text may contain a signed URL.
                raise KaggleUnavailableError(
                    f"Kaggle returned no valid response ({type(error).__name__}). "
                    "Check the connection, then try again."
                ) from None
            self._api = None
            self._credential_index += 1
        sources = ", ".join(credential.source for credential in self._credentials)
        raise KaggleRequestError(
            f"Kaggle rejected the credentials in {sources}{rejection_reason}. {SETUP_INSTRUCTIONS}"
        )

    def _authenticate(self, credential: Credential) -> Any:
        """Return a `KaggleApi` that uses only `credential`, or None if `credential` has expired."""
        from kaggle.api.kaggle_api_extended import KaggleApi
        from kagglesdk.kaggle_creds import KaggleCredentials

        api = KaggleApi()
        api.config = str(get_config_path())
        # Settings such as `proxy` are kept.
        config = api.read_config_environment(api.read_config_file(quiet=True))
        api.config_values = {
            name: value for name, value in config.items() if name not in ("key", "token")
        }
        if credential.kind == "key":
            api.config_values |= {"username": credential.username, "key": credential.secret}
            return api
        token = credential.secret
        if credential.kind == "oauth":
            with api.build_kaggle_client() as sdk:
                login = KaggleCredentials.load(client=sdk)
                if login is None:
                    return None
                token = login.get_access_token()
            self._secrets.add(token)
        api.config_values["token"] = token
        api.config_values["username"] = _fetch_token_owner(api, token)
        return api if api.config_values["username"] else None

    def _build_error(self, status_code: int, reason: str) -> FoldstackError:
        if "allowance" in reason.lower():
            remedy = "The daily limit resets at midnight UTC; submit again then."
        elif "from notebooks" in reason.lower():
            remedy = CODE_COMPETITION_REMEDY
        elif status_code in ACCESS_STATUS_CODES:
            remedy = (
                f"Check the name {self.slug!r}, that the competition is open, and that you accept "
                f"the rules at https://www.kaggle.com/competitions/{self.slug}/rules."
            )
        else:
            remedy = "Wait a few minutes and try again."
        is_server_error = status_code >= HTTPStatus.INTERNAL_SERVER_ERROR
        error_type = KaggleUnavailableError if is_server_error else KaggleRequestError
        return error_type(f"Kaggle returned {status_code}: {reason}. {remedy}")

    def _redact_secrets(self, text: str) -> str:
        for secret in sorted(filter(None, self._secrets), key=len, reverse=True):
            text = text.replace(secret, "***")
        return text


def _fetch_token_owner(api: Any, token: str) -> str | None:
    """Return the name of the token's owner, or None if the token is not active."""
    from kagglesdk.security.types.oauth_service import IntrospectTokenRequest

    request = IntrospectTokenRequest()
    request.token = token
    with api.build_kaggle_client() as sdk:
        response = sdk.security.oauth_client.introspect_token(request)
    return response.username if response.active else None


def _parse_http_error(error: requests.HTTPError) -> tuple[int, str]:
    """Return the status code and the reason, preferring those in a flat or nested JSON body."""
    response: Any = error.response
    with suppress(ValueError, KeyError, AttributeError, TypeError):
        body = response.json()
        details = body.get("error", body)
        return int(details.get("code", response.status_code)), str(details["message"])
    return response.status_code, response.reason or ""


def _parse_score(text: str | None) -> float | None:
    try:
        return float(text or "")
    except ValueError:
        return None
