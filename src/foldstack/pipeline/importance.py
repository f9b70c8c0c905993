"""Permutation importance of the last run's ensemble, measured on one fold."""

import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldstack.arrays import Array
from foldstack.ensemble.fitted_stack import FittedStack
from foldstack.ensemble.spec import EnsembleSpec
from foldstack.exceptions import FoldstackError, wrap_user_errors
from foldstack.execution.executor import InlineExecutor
from foldstack.execution.fitted_pipeline import FittedPipeline
from foldstack.execution.task import FitTask, TaskError
from foldstack.features.table import FeatureTable
from foldstack.pipeline.probe_model import build_matrix, compute_gain_fractions, fit_probe_model
from foldstack.pipeline.session import Session
from foldstack.pipeline.stacker_factory import create_stacker
from foldstack.storage.aggregation import PredictionAggregator, TrialPredictions
from foldstack.storage.artifacts import ArtifactStore
from foldstack.storage.records import Member, RunRecord, describe_input_changes

# The maximum total number of permuted rows that each member predicts.
MAX_PREDICTED_ROW_COUNT = 40_000
MAX_SAMPLE_ROW_COUNT = 4000
MAX_REPEAT_COUNT = 10
# With more columns than this, the probe model selects those to permute.
MAX_COLUMN_COUNT = 40
MAX_PROBE_OUTPUT_COUNT = 10
COMPARED_INPUTS = ("data", "code", "setting")


@dataclass(frozen=True)
class PermutationImportance:
    """How much the ensemble's score worsens when one column is shuffled.

    Attributes:
        score_losses: The mean worsening of the metric by column name, largest first.
        fold_index: The fold whose models and validation rows were used.
        row_count: The size of the sample of those rows.
        column_count: The number of feature columns; `score_losses` may contain fewer.
        fixed_names: The experiments that cannot be refitted. Their predictions stay unchanged.
        omits_postprocessing: Whether the run has an `adjust` function, which is not applied.
    """

    score_losses: dict[str, float]
    fold_index: int
    row_count: int
    column_count: int
    fixed_names: list[str]
    omits_postprocessing: bool


@dataclass(frozen=True)
class _FoldMember:
    """A member's pipeline for one fold, with that fold's features of the labelled rows."""

    pipeline: FittedPipeline
    table: FeatureTable
    extra_usage: str


@dataclass(frozen=True)
class _FoldEnsemble:
    """The ensemble on one fold. Both mappings are keyed by index in the stack."""

    stack: FittedStack
    members: Mapping[int, _FoldMember]
    fixed_predictions: Mapping[int, Array]

    def predict(self, row_indices: Array, replaced_indices: Mapping[str, Array]) -> Array:
        """Predict `row_indices`, reading each column in `replaced_indices` from other rows."""
        predictions = {
            member_index: oof_predictions[row_indices]
            for member_index, oof_predictions in self.fixed_predictions.items()
        }
        matrices: dict[tuple[int, str, str], Any] = {}
        for member_index, member in self.members.items():
            encoder = member.pipeline.encoder
            matrix_key = id(member.table), member.extra_usage, encoder.encoding
            if matrix_key not in matrices:
                columns = [
                    column.select_rows(replaced_indices.get(column.source, row_indices))
                    for column in member.table.columns
                ]
                table = FeatureTable(tuple(columns), len(row_indices))
                matrices[matrix_key] = encoder.transform(table)
            with wrap_user_errors("A model's prediction"), np.errstate(all="ignore"):
                predictions[member_index] = member.pipeline.predict_encoded(matrices[matrix_key])
        member_indices = range(len(self.stack.spec.members))
        combined = self.stack.combine(
            [predictions.get(member_index) for member_index in member_indices]
        )
        return self.stack.apply_decision(combined)


def compute_permutation_importance(session: Session, record: RunRecord) -> PermutationImportance:
    """Refit the members of `record` on the last fold, and shuffle its validation rows' columns.

    The fits run in this process and nothing is written, so the output lock is not needed.

    Raises:
        FoldstackError: The inputs have changed since the run, no member can be refitted, a member
            failed, or the metric is undefined on the fold.
    """
    inputs = session.describe_inputs()
    if describe_input_changes(record.inputs, {name: inputs[name] for name in COMPARED_INPUTS}):
        raise FoldstackError(
            "The data, code or settings have changed since the last run. Run `foldstack train`."
        )
    fold_indices = session.splits.fold_indices
    fold_index = int(fold_indices.max())
    ensemble = _fit_fold_ensemble(session, record, fold_index)
    generator = np.random.default_rng(session.settings.seed)
    tables = [member.table for member in ensemble.members.values()]
    names = list(dict.fromkeys(column.source for table in tables for column in table.columns))
    column_count = len(names)
    if column_count > MAX_COLUMN_COUNT:
        train_indices = generator.permutation(session.splits.splits[fold_index].train_indices)
        train_indices = train_indices[:MAX_SAMPLE_ROW_COUNT]
        outputs = session.dataset.target.encode_as_predictions(session.loss.y[train_indices])
        names = _rank_columns(tables, train_indices, outputs)[:MAX_COLUMN_COUNT]

    max_row_count = min(MAX_PREDICTED_ROW_COUNT // len(names), MAX_SAMPLE_ROW_COUNT)
    row_indices = generator.permutation(np.flatnonzero(fold_indices == fold_index))[:max_row_count]
    repeat_count = min(max_row_count // len(row_indices), MAX_REPEAT_COUNT)
    repeated_indices = np.tile(row_indices, repeat_count)
    shuffled_indices = np.concatenate(
        [generator.permutation(row_indices) for _ in range(repeat_count)]
    )

    def compute_signed_score(replaced_indices: Mapping[str, Array]) -> float:
        predictions = ensemble.predict(repeated_indices, replaced_indices)
        score = session.scorer.compute_score(predictions, repeated_indices)
        if not np.isfinite(score):
            raise FoldstackError(f"{session.metric.name} is undefined on fold {fold_index + 1}.")
        return score if session.metric.greater_is_better else -score

    baseline_score = compute_signed_score({})
    losses = {
        name: baseline_score - compute_signed_score({name: shuffled_indices}) for name in names
    }
    fixed_names = {
        record.members[member_index].experiment for member_index in ensemble.fixed_predictions
    }
    return PermutationImportance(
        score_losses=dict(sorted(losses.items(), key=lambda item: -item[1])),
        fold_index=fold_index,
        row_count=len(row_indices),
        column_count=column_count,
        fixed_names=sorted(fixed_names),
        omits_postprocessing=ensemble.stack.has_postprocessor,
    )


def _fit_fold_ensemble(session: Session, record: RunRecord, fold_index: int) -> _FoldEnsemble:
    predictions = [
        _load_member(session.store, session.aggregator, member) for member in record.members
    ]
    experiment_names = [member.experiment for member in record.members]
    stacker = create_stacker(session, predictions, experiment_names, record.postprocessor_inputs)
    stack = stacker.fit(EnsembleSpec(**record.level2), record.decision)
    fixed_predictions = {}
    refitted_members = {}
    for member_index in stack.required_members:
        if record.members[member_index].retrain:
            refitted_members[member_index] = record.members[member_index]
        else:
            fixed_predictions[member_index] = predictions[member_index].oof
    if not refitted_members:
        raise FoldstackError(
            "The ensemble consists of imports or experiments from earlier code, which have no "
            "model to refit."
        )

    executor = InlineExecutor()
    model_names = [member.model for member in refitted_members.values()]
    session.broadcast_models(executor, dict.fromkeys(model_names, (fold_index,)))
    fold_members = {}
    for member_index, member in refitted_members.items():
        task = FitTask(member.model, member.params, fold_index, member.file, returns_pipeline=True)
        try:
            serialized_pipeline = executor.submit(task).result().pipeline
        except TaskError as error:
            raise FoldstackError(f"{member.model} failed: {error}") from None
        assert serialized_pipeline is not None
        fold_members[member_index] = _FoldMember(
            pickle.loads(serialized_pipeline),
            session.catalog.build_features(member.model, [fold_index])[fold_index].labelled,
            session.catalog.get_model(member.model).extra,
        )
    return _FoldEnsemble(stack, fold_members, fixed_predictions)


def _load_member(
    store: ArtifactStore, aggregator: PredictionAggregator, member: Member
) -> TrialPredictions:
    predictions = aggregator.load(store, member)
    if predictions is None:
        raise FoldstackError(
            f"The stored predictions of {member.experiment!r} are corrupt or missing. "
            "Run `foldstack train`."
        )
    return predictions


def _rank_columns(tables: Sequence[FeatureTable], row_indices: Array, outputs: Array) -> list[str]:
    """Order the source columns by the probe model's split gain in predicting `outputs`."""
    columns_by_name = {column.name: column for table in tables for column in table.columns}
    columns = [column.select_rows(row_indices) for column in columns_by_name.values()]
    matrix = build_matrix(columns)
    split_gains = np.zeros(len(columns))
    for output in outputs.T[:MAX_PROBE_OUTPUT_COUNT]:
        split_gains += fit_probe_model(columns, matrix, output).feature_importance("gain")
    return list(compute_gain_fractions(columns, split_gains))
