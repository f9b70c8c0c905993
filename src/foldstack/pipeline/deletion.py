"""Delete experiments. Files that foldstack did not write are never modified."""

from collections.abc import Sequence

from foldstack.storage import cleanup, records
from foldstack.storage.experiments import (
    Experiment,
    delete_experiment,
    find_experiment,
    load_experiments,
)
from foldstack.storage.output import OutputDirectory


def delete_experiments(output: OutputDirectory, names: Sequence[str]) -> None:
    """Delete the named experiments, and the predictions that nothing else refers to.

    Raises:
        FoldstackError: A name is unknown. Nothing is deleted then.
    """
    with output.lock():
        stored = load_experiments(output.experiments_directory)
        experiments = [find_experiment(stored, name) for name in dict.fromkeys(names)]
        for experiment in experiments:
            _remove_experiment(output, experiment)
        keys = {key for experiment in experiments for key in experiment.get_keys()}
        cleanup.remove_artifacts(output.root, keys - records.find_referenced_keys(output))


def clean_output(output: OutputDirectory) -> None:
    """Delete the files that `train` can rebuild. Keep imports, the ledger and its artifacts."""
    with output.lock():
        kept_keys = {
            key
            for record in records.read_submitted_records(output.submitted_directory)
            for member in record.members
            if not member.retrain
            for key in member.get_keys()
        }
        for experiment in load_experiments(output.experiments_directory):
            if experiment.kind != "import":
                _remove_experiment(output, experiment)
        cleanup.remove_run_files(output)
        cleanup.remove_studies(output.studies_directory)
        cleanup.evict_artifacts(output.root, kept_keys, max_bytes=0)


def _remove_experiment(output: OutputDirectory, experiment: Experiment) -> None:
    delete_experiment(output.experiments_directory, experiment)
    if experiment.kind == "run":
        records.remove_archived_run(output, experiment.name)
