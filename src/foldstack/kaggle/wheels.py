"""Collect the wheels with which a Kaggle notebook installs foldstack offline."""

import base64
import hashlib
import subprocess
import sys
import zipfile
from collections.abc import Collection, Iterable
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from foldstack.exceptions import FoldstackError
from foldstack.storage.libraries import PACKAGE_DIRECTORY, XGBOOST_DISTRIBUTIONS

KAGGLE_PYTHON_VERSION = "3.13"
KAGGLE_GLIBC_MINOR_VERSION = 35
KAGGLE_MARKER_ENVIRONMENT = {
    "implementation_name": "cpython",
    "os_name": "posix",
    "platform_machine": "x86_64",
    "platform_system": "Linux",
    "python_full_version": f"{KAGGLE_PYTHON_VERSION}.0",
    "python_version": KAGGLE_PYTHON_VERSION,
    "sys_platform": "linux",
}
# The extras of foldstack that a saved model may need.
PREDICTION_EXTRAS = ("neural",)
MAX_ERROR_LENGTH = 400
WHEEL_METADATA = (
    "Wheel-Version: 1.0\nGenerator: foldstack\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
)


def resolve_requirements(
    loaded_packages: Collection[str], user_packages: Collection[str]
) -> list[str]:
    """Return the requirements that prediction needs on Kaggle, pinned to the installed versions.

    Args:
        loaded_packages: The top-level packages that a prediction imported. Those that neither
            foldstack nor the user's code depends on are optional imports, and are omitted.
        user_packages: The top-level packages that the user's code imports.
    """
    distributions_by_package = metadata.packages_distributions()

    def find_distributions(packages: Iterable[str]) -> set[str]:
        names = (name for item in packages for name in distributions_by_package.get(item, ()))
        return {_normalize_name(name) for name in names}

    loaded_names = find_distributions(loaded_packages)
    direct_requirements = _list_requirements("foldstack", PREDICTION_EXTRAS)
    pending = [item for item in direct_requirements if _normalize_name(item.name) in loaded_names]
    pending += map(Requirement, find_distributions(user_packages) - {"foldstack"})

    specifiers: dict[str, str] = {}
    visited = set()
    while pending:
        requirement = pending.pop()
        name = _normalize_name(requirement.name)
        if (name, *sorted(requirement.extras)) in visited:
            continue
        visited.add((name, *sorted(requirement.extras)))
        version = _find_installed_version(name)
        # A dependency that only Linux or Kaggle's Python needs may not be installed here.
        specifiers[name] = f"=={version}" if version else str(requirement.specifier)
        pending += _list_requirements(name, requirement.extras)
    return [name + specifier for name, specifier in sorted(specifiers.items())]


def download_wheels(requirements: Collection[str], directory: Path) -> None:
    """Download a wheel for Kaggle's platform for each requirement, from pip's configured index.

    Raises:
        FoldstackError: The index is unreachable or lacks a wheel.
    """
    # pip does not infer that a newer glibc also runs the wheels for an older one.
    glibc_versions = range(KAGGLE_GLIBC_MINOR_VERSION, 4, -1)
    platforms = [f"manylinux_2_{version}_x86_64" for version in glibc_versions]
    command = [
        *(sys.executable, "-P", "-m", "pip", "download", "--quiet", "--no-input", "--no-deps"),
        *("--only-binary=:all:", "--implementation=cp", "--disable-pip-version-check"),
        f"--python-version={KAGGLE_PYTHON_VERSION}",
        *(f"--platform={platform}" for platform in [*platforms, "manylinux2014_x86_64"]),
        f"--dest={directory}",
        *requirements,
    ]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode != 0:
        reason = process.stderr.strip().rpartition("\n")[2][:MAX_ERROR_LENGTH]
        raise FoldstackError(
            f"pip could not download the wheels for Python {KAGGLE_PYTHON_VERSION} on Linux "
            f"x86_64 ({reason}). Check the connection, and that the library has such a wheel."
        )


def build_foldstack_wheel(directory: Path) -> Path:
    """Build a wheel of the imported package in `directory`, and return its path.

    An installed package has no pyproject.toml, so a build backend cannot do this.
    """
    distribution = metadata.distribution("foldstack")
    stem = f"foldstack-{distribution.version}"
    contents = {
        f"foldstack/{path.relative_to(PACKAGE_DIRECTORY).as_posix()}": path.read_bytes()
        for path in sorted(PACKAGE_DIRECTORY.rglob("[!.]*"))
        if path.is_file() and path.suffix != ".pyc"
    }
    contents[f"{stem}.dist-info/METADATA"] = (distribution.read_text("METADATA") or "").encode()
    contents[f"{stem}.dist-info/WHEEL"] = WHEEL_METADATA.encode()
    record_name = f"{stem}.dist-info/RECORD"
    record_lines = [_format_record_line(name, content) for name, content in contents.items()]
    contents[record_name] = "".join([*record_lines, f"{record_name},,\n"]).encode()

    path = directory / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, content in contents.items():
            wheel.writestr(name, content)
    return path


def _format_record_line(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
    return f"{name},sha256={digest},{len(content)}\n"


def _normalize_name(name: str) -> str:
    """Return the canonical name. Every XGBoost build maps to the CPU one, which has no CUDA."""
    canonical_name = canonicalize_name(name)
    return "xgboost-cpu" if canonical_name in XGBOOST_DISTRIBUTIONS else canonical_name


def _find_installed_version(name: str) -> str | None:
    for alias in XGBOOST_DISTRIBUTIONS if name in XGBOOST_DISTRIBUTIONS else [name]:
        for distribution in metadata.distributions(name=alias):
            return Version(distribution.version).public
    return None


def _list_requirements(name: str, extras: Iterable[str]) -> list[Requirement]:
    """Return the requirements of an installed distribution that apply on Kaggle."""
    distribution = next(iter(metadata.distributions(name=name)), None)
    requirements = map(Requirement, distribution.requires or ()) if distribution else ()
    environments = [KAGGLE_MARKER_ENVIRONMENT | {"extra": extra} for extra in ("", *extras)]
    return [
        requirement
        for requirement in requirements
        if requirement.marker is None or any(map(requirement.marker.evaluate, environments))
    ]
