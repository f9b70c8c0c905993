"""Write a dataset and a notebook with which Kaggle runs the last run's model offline."""

import json
import logging
import os
import shutil
import tempfile
import zipfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from foldstack.exceptions import FoldstackError
from foldstack.kaggle import dependencies, notebook, wheels
from foldstack.kaggle.client import KaggleClient
from foldstack.kaggle.credentials import has_credentials
from foldstack.kaggle.inference import (
    MANIFEST_NAME,
    MODEL_NAME,
    BundleManifest,
    read_bundle_manifest,
)
from foldstack.pipeline.model_file import CODE_PREFIX
from foldstack.pipeline.project import Project
from foldstack.pipeline.runtime import limit_threads
from foldstack.pipeline.saving import save_ensemble
from foldstack.pipeline.session import open_trained_session
from foldstack.storage.files import write_atomic

logger = logging.getLogger(__name__)

# `kaggle datasets create` skips subdirectories, so the dataset directory is flat.
DATASET_DIRECTORY_NAME = "dataset"
NOTEBOOK_DIRECTORY_NAME = "notebook"
CODE_ARCHIVE_NAME = "code.zip"
OWNER_PLACEHOLDER = "INSERT_USERNAME"


@dataclass(frozen=True)
class Bundle:
    """The result of `create_bundle`.

    Attributes:
        directory: Contains the dataset directory and the notebook directory.
        run_name: The run whose model it contains.
        slug: The competition that the notebook is attached to, if one is set.
        owner: The Kaggle username in the metadata; None if it is a placeholder.
        wheel_count: The number of wheels, including foldstack's.
        byte_count: The dataset's size.
        differing_row_count: The number of test rows whose prediction changed in the refit.
    """

    directory: Path
    run_name: str
    slug: str | None
    owner: str | None
    wheel_count: int
    byte_count: int
    differing_row_count: int

    @property
    def dataset_directory(self) -> Path:
        """The argument of `kaggle datasets create`."""
        return self.directory / DATASET_DIRECTORY_NAME

    @property
    def notebook_directory(self) -> Path:
        """The argument of `kaggle kernels push`."""
        return self.directory / NOTEBOOK_DIRECTORY_NAME


def create_bundle(project: Project, directory: Path) -> Bundle:
    """Save the last run's model with its wheels, a notebook and their metadata.

    Args:
        project: The competition.
        directory: New, empty, or containing an earlier bundle, whose files are replaced on success.

    Raises:
        FoldstackError: `directory` contains other files, the model cannot be saved or cannot run
            on Kaggle's Python, or a wheel cannot be downloaded.
    """
    earlier_paths = _list_earlier_files(directory)
    table_paths = {
        role: source for role, source in project.find_sources().items() if isinstance(source, Path)
    }
    if "test" not in table_paths:
        raise FoldstackError("`bundle` needs the tables as files, as the notebook reads files.")
    slug = project.settings.competition
    dataset_directory = directory / DATASET_DIRECTORY_NAME
    with tempfile.TemporaryDirectory(prefix="foldstack-bundle-") as staging_name:
        staging_directory = Path(staging_name)
        saved_model = save_ensemble(project, staging_directory / MODEL_NAME)
        _write_code_and_wheels(staging_directory, table_paths["test"])
        file_names = sorted(path.name for path in staging_directory.iterdir())
        manifest = _build_manifest(project, table_paths, file_names)
        for path in earlier_paths:
            path.unlink(missing_ok=True)
        # The manifest is first, so that an interrupted bundle can still be replaced.
        _write_json(dataset_directory / MANIFEST_NAME, asdict(manifest))
        for name in file_names:
            shutil.move(staging_directory / name, dataset_directory / name)

    owner = _find_owner(slug)
    competition_name = slug or (project.directory or directory).name
    _write_notebook_and_metadata(directory, owner or OWNER_PLACEHOLDER, competition_name, slug)
    return Bundle(
        directory=directory,
        run_name=saved_model.run_name,
        slug=slug,
        owner=owner,
        wheel_count=sum(name.endswith(".whl") for name in file_names),
        byte_count=sum((dataset_directory / name).stat().st_size for name in file_names),
        differing_row_count=saved_model.differing_row_count,
    )


def _list_earlier_files(directory: Path) -> list[Path]:
    """Return the dataset files of the bundle in `directory`, or none if it is empty or absent."""
    if not directory.exists() or (directory.is_dir() and not any(directory.iterdir())):
        return []
    dataset_directory = directory / DATASET_DIRECTORY_NAME
    try:
        file_names = read_bundle_manifest(dataset_directory).file_names
    except (OSError, ValueError, TypeError):
        raise FoldstackError(
            f"{directory} exists and is not a foldstack bundle. Use a new or empty directory."
        ) from None
    return [path for path in dataset_directory.iterdir() if path.name in file_names]


def _write_code_and_wheels(directory: Path, test_path: Path) -> None:
    """Add the source files and the wheels of the model in `directory`."""
    model_path = directory / MODEL_NAME
    dependencies.check_model_portability(model_path)
    with zipfile.ZipFile(model_path) as archive:
        sources = {
            name.removeprefix(CODE_PREFIX): archive.read(name)
            for name in archive.namelist()
            if name.startswith(CODE_PREFIX) and name.endswith(".py")
        }
    # This copy is for readers of the dataset. The model file contains the copy that is executed.
    if sources:
        with zipfile.ZipFile(directory / CODE_ARCHIVE_NAME, "w") as archive:
            for name, source in sources.items():
                archive.writestr(name, source)
    user_packages = dependencies.find_imported_packages(sources)
    loaded_packages = dependencies.find_loaded_packages(model_path, test_path)
    requirements = wheels.resolve_requirements(loaded_packages, user_packages)
    logger.info("Downloading %d wheels.", len(requirements))
    wheels.download_wheels(requirements, directory)
    wheels.build_foldstack_wheel(directory)


def _build_manifest(
    project: Project, table_paths: Mapping[str, Path], file_names: list[str]
) -> BundleManifest:
    with limit_threads():
        layout = open_trained_session(project).dataset.layout
    return BundleManifest(
        slug=project.settings.competition,
        table_names={
            role: Path(os.path.relpath(table_paths[role], project.input_directory)).as_posix()
            for role in ("test", "sample")
        },
        sample_id_columns=list(layout.sample_id_columns) if layout.id_format.columns else [],
        output_columns=list(layout.output_columns),
        file_names=file_names,
    )


def _find_owner(slug: str | None) -> str | None:
    if username := os.environ.get("KAGGLE_USERNAME"):
        return username
    try:
        return KaggleClient(slug or "").fetch_username() if has_credentials() else None
    except FoldstackError as error:
        logger.info("The Kaggle username was not fetched. %s", error)
        return None


def _write_notebook_and_metadata(
    directory: Path, owner: str, competition_name: str, slug: str | None
) -> None:
    dataset_name, notebook_name = notebook.build_resource_names(competition_name)
    dataset_metadata = notebook.build_dataset_metadata(owner, dataset_name)
    kernel_metadata = notebook.build_kernel_metadata(owner, notebook_name, dataset_name, slug)
    notebook_directory = directory / NOTEBOOK_DIRECTORY_NAME
    _write_json(directory / DATASET_DIRECTORY_NAME / "dataset-metadata.json", dataset_metadata)
    _write_json(notebook_directory / "kernel-metadata.json", kernel_metadata)
    _write_json(notebook_directory / notebook.NOTEBOOK_NAME, notebook.build_notebook(dataset_name))


def _write_json(path: Path, value: Mapping[str, Any]) -> None:
    write_atomic(path, (json.dumps(value, indent=1) + "\n").encode())
