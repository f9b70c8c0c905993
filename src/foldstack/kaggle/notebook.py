"""The notebook of a bundle, and the metadata with which the `kaggle` client pushes it."""

import re
from importlib import resources
from typing import Any

from foldstack.kaggle.inference import MANIFEST_NAME
from foldstack.kaggle.wheels import KAGGLE_PYTHON_VERSION

NOTEBOOK_NAME = "notebook.ipynb"
CELL_SEPARATOR = "# %%\n"
# The client accepts a dataset slug or title of at most 50 characters.
MAX_STEM_LENGTH = 50 - len("-foldstack-model")


def build_resource_names(competition_name: str) -> tuple[str, str]:
    """Return the slugs, which are also the titles, of the dataset and of the notebook."""
    stem = re.sub(r"[^a-z0-9]+", "-", competition_name.lower())[:MAX_STEM_LENGTH].strip("-")
    notebook_name = f"{stem}-foldstack".lstrip("-")
    return f"{notebook_name}-model", notebook_name


def build_notebook(dataset_name: str) -> dict[str, Any]:
    """Return a notebook in nbformat 4 that installs and runs the dataset `dataset_name`."""
    source = (resources.files("foldstack.kaggle") / "notebook.py.txt").read_text(encoding="utf-8")
    source = source.replace("@DATASET_NAME@", dataset_name)
    source = source.replace("@PYTHON_VERSION@", KAGGLE_PYTHON_VERSION)
    source = source.replace("@MANIFEST_NAME@", MANIFEST_NAME)
    cells: list[dict[str, Any]] = [
        {
            "cell_type": "code",
            "execution_count": None,
            "id": f"cell-{index}",
            "metadata": {},
            "outputs": [],
            "source": cell_source.strip(),
        }
        for index, cell_source in enumerate(source.split(CELL_SEPARATOR))
    ]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return {"cells": cells, "metadata": {"kernelspec": kernel}, "nbformat": 4, "nbformat_minor": 5}


def build_dataset_metadata(owner: str, dataset_name: str) -> dict[str, Any]:
    """Return dataset-metadata.json. Each wheel has its own license."""
    return {"id": f"{owner}/{dataset_name}", "title": dataset_name, "licenses": [{"name": "other"}]}


def build_kernel_metadata(
    owner: str, notebook_name: str, dataset_name: str, slug: str | None
) -> dict[str, Any]:
    """Return kernel-metadata.json for a private CPU notebook without internet access."""
    return {
        "id": f"{owner}/{notebook_name}",
        "title": notebook_name,
        "code_file": NOTEBOOK_NAME,
        "language": "python",
        "kernel_type": "notebook",
        "is_private": True,
        "enable_gpu": False,
        "enable_internet": False,
        "dataset_sources": [f"{owner}/{dataset_name}"],
        "competition_sources": [slug] if slug else [],
    }
