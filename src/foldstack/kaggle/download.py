"""Populate the input directory from Kaggle, or from the data that a base package ships."""

import logging
import tempfile
from pathlib import Path

from foldstack.data.archives import extract_archive
from foldstack.kaggle.client import KaggleClient
from foldstack.kaggle.credentials import has_credentials
from foldstack.pipeline.project import Project

logger = logging.getLogger(__name__)


def download_competition(project: Project) -> None:
    """Download or copy the project's tables unless they exist. No file is overwritten.

    Raises:
        FoldstackError: The download failed, or there is no source for the tables.
    """
    slug = project.settings.competition
    if project.has_tables():
        logger.info(
            "%s already contains the tables; nothing was downloaded.", project.input_directory
        )
    elif slug and (project.bundled_data_directory is None or has_credentials()):
        download_tables(slug, project.input_directory)
    else:
        project.copy_bundled_tables()
        project.find_sources()


def download_tables(slug: str, input_directory: Path) -> None:
    """Download and extract a competition's archive, adding the files that `input_directory` lacks.

    Raises:
        FoldstackError: The request failed or the archive is invalid. No file is added then.
    """
    client = KaggleClient(slug)
    input_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=input_directory, prefix=".download-") as scratch_name:
        logger.info("Downloading %s from Kaggle.", slug)
        archive_path = client.download_archive(Path(scratch_name))
        extracted_directory = Path(scratch_name, "extracted")
        extract_archive(archive_path, extracted_directory)
        root = _skip_wrapper_directories(extracted_directory)
        for path in sorted(root.rglob("*")):
            destination = input_directory / path.relative_to(root)
            if path.is_file() and not destination.exists():
                destination.parent.mkdir(parents=True, exist_ok=True)
                path.rename(destination)


def _skip_wrapper_directories(directory: Path) -> Path:
    """Descend while `directory` contains only one subdirectory."""
    children = list(directory.glob("*"))
    is_wrapper = len(children) == 1 and children[0].is_dir()
    return _skip_wrapper_directories(children[0]) if is_wrapper else directory
