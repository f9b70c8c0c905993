"""Check that the submission comes from the current inputs, and restore an earlier one."""

from foldstack.exceptions import FoldstackError
from foldstack.pipeline.project import Project
from foldstack.pipeline.runtime import limit_threads
from foldstack.pipeline.session import open_session, open_trained_session
from foldstack.storage import records
from foldstack.storage.experiments import find_experiment, load_experiments
from foldstack.storage.records import RunRecord


def verify_submission(project: Project) -> RunRecord:
    """Return the last run's record, if its submission is valid and current.

    Raises:
        FoldstackError: There is no run, the file was modified, or the data, the code or the
            settings have changed since it was trained or restored.
    """
    output = project.output
    record = records.read_record(output.get_latest_record_path())
    content = output.submission_path.read_bytes() if output.submission_path.exists() else b""
    if records.hash_content(content) != record.submission_sha256:
        raise FoldstackError(
            f"{output.submission_path} is not the file that the last run wrote. Train again."
        )
    with limit_threads():
        session = open_trained_session(project)
    inputs = session.describe_inputs()
    del inputs["version"]  # Upgrading a library does not make the file stale.
    if changes := records.describe_input_changes(record.restored_inputs or record.inputs, inputs):
        raise FoldstackError(
            f"The submission is stale: it came from other {'; '.join(changes)}. Train again."
        )
    assert session.dataset.submission_format is not None
    session.dataset.submission_format.validate(content)
    return record


def find_current_run(project: Project) -> RunRecord | None:
    """Return the last run's record, unless it is stale or was followed by an import or deletion."""
    try:
        record = verify_submission(project)
    except FoldstackError:
        return None
    experiments = load_experiments(project.output.experiments_directory)
    names = [experiment.name for experiment in experiments]
    # A reproduced or restored run does not depend on the experiments.
    if record.restored_inputs is not None or record.name not in names:
        return record
    later_experiments = experiments[names.index(record.name) + 1 :]
    has_new_import = any(experiment.kind == "import" for experiment in later_experiments)
    has_deleted_member = any(member.experiment not in names for member in record.members)
    return None if has_new_import or has_deleted_member else record


def restore_run(project: Project, name: str) -> RunRecord:
    """Make the run called `name` the submission, until the next edit or training.

    Raises:
        FoldstackError: There is no such run, or its file does not match the current test table.
    """
    output = project.output
    with output.lock(), limit_threads():
        experiments = load_experiments(output.experiments_directory)
        # A git clone contains run records without their experiments.
        is_archived = name in output.list_archived_runs()
        if not is_archived and find_experiment(experiments, name).kind != "run":
            raise FoldstackError(
                f"{name!r} is not a run. To submit it alone, use `foldstack stack --models {name}`."
            )
        content, record = records.read_archived_run(output, name)
        session = open_session(project)
        test_hash = {"test": session.source_hashes["test"]}
        if not test_hash.items() <= record.inputs["data"].items():
            raise FoldstackError(f"The run {name!r} predicted another test table.")
        assert session.dataset.submission_format is not None
        session.dataset.submission_format.validate(content)
        record.restored_inputs = session.describe_inputs()
        records.publish_submission(output, content, record)
    return record
