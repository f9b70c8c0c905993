"""Build the ensemble from stored predictions, and write the submission and its record."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

import numpy as np

from foldstack.arrays import Array
from foldstack.ensemble.fitted_stack import FittedStack
from foldstack.ensemble.stacking import (
    METHOD_CRITICAL_VALUE,
    MIN_GAIN_TO_STANDARD_ERROR,
    EnsembleEvaluation,
    count_changed_rows,
)
from foldstack.evaluation.shift import describe_prediction_shift
from foldstack.models.sklearn_adapter import find_weight_parameter
from foldstack.pipeline import candidates as candidate_selection
from foldstack.pipeline.candidates import Candidate
from foldstack.pipeline.project import Project
from foldstack.pipeline.results import ExperimentSource, LeaderboardEntry, RunResult
from foldstack.pipeline.runtime import limit_threads
from foldstack.pipeline.session import Session, open_trained_session
from foldstack.pipeline.stacker_factory import create_stacker, predict_test_rows
from foldstack.storage import records
from foldstack.storage.aggregation import TrialPredictions
from foldstack.storage.experiments import (
    DEFAULT_RUN_NAME,
    ArtifactReference,
    Experiment,
    assign_name,
    create_timestamp,
    load_experiments,
    save_experiment,
    validate_name,
)
from foldstack.storage.hashing import compute_digest
from foldstack.storage.last_run import read_last_run
from foldstack.storage.records import Member, RunRecord


def fit_ensemble(
    project: Project,
    method: str | None = None,
    experiment_names: Sequence[str] | None = None,
    run_name: str | None = None,
) -> RunResult:
    """Refit the ensemble without training the base models.

    Args:
        project: The competition.
        method: Overrides the `method` setting.
        experiment_names: The only experiments to use; by default, those of the current code.
        run_name: The name of the run; by default, run-N.

    Raises:
        FoldstackError: There is nothing to stack, or user code failed.
    """
    if run_name is not None:
        validate_name(run_name)
    output = project.output
    with output.lock(), limit_threads():
        session = open_trained_session(project, {"method": method})
        experiments = load_experiments(output.experiments_directory)
        if experiment_names:
            stackable = candidate_selection.select_stackable(experiments, session.rows_key)
            selected = candidate_selection.select_named(
                stackable, session.catalog, experiment_names, session.settings.pin
            )
        else:
            added_names = read_last_run(output.last_run_path).models
            selected = candidate_selection.select_experiments(session, experiments, added_names)
        return EnsembleRun(session, selected).publish(run_name)


class EnsembleRun:
    """Selects and fits an ensemble of `experiments`, and predicts the test rows.

    Args:
        session: The dataset and the settings.
        experiments: A model's name refers to the last of its experiments.
        trained_predictions: The predictions of this command's trials, by artifact key.
    """

    def __init__(
        self,
        session: Session,
        experiments: Sequence[Experiment],
        trained_predictions: Mapping[str, TrialPredictions] | None = None,
    ):
        self._session = session
        self._trained_keys = set(trained_predictions or ())
        self._candidates = candidate_selection.load_candidates(
            session.store, session.aggregator, session.loss, experiments, trained_predictions
        )
        experiment_names = [candidate.experiment.name for candidate in self._candidates]
        self._best_indices = {
            name: experiment_names.index(name) for name in dict.fromkeys(experiment_names)
        }
        self._named_indices = self._best_indices | {
            experiment.model: self._best_indices[experiment.name]
            for experiment in experiments
            if experiment.name in self._best_indices
        }
        predictions = [candidate.predictions for candidate in self._candidates]
        stacker = create_stacker(session, predictions, experiment_names, self._named_indices)
        self._evaluation: EnsembleEvaluation = stacker.evaluate(session.settings.method)
        self.stack: FittedStack = stacker.fit(self._evaluation.spec, self._evaluation.decision)
        test_predictions = predict_test_rows(
            self.stack, predictions, self._named_indices, session.shared_frame.test
        )
        self._combined_predictions = test_predictions.combined
        self._unprocessed_predictions = test_predictions.unprocessed
        self._test_predictions = test_predictions.final
        self._accessed_names = sorted(stacker.accessed_names)

    def publish(self, run_name: str | None) -> RunResult:
        """Write the submission, the record and the experiments' scores."""
        session, evaluation = self._session, self._evaluation
        output = session.project.output
        content = b""
        if (submission_format := session.dataset.submission_format) is not None:
            content = submission_format.render(self._test_predictions)
            submission_format.validate(content)
        weights = self._compute_candidate_weights()
        record = self._build_record(content, weights)
        experiments = load_experiments(output.experiments_directory)
        leaderboard = self._update_experiments(experiments, weights)
        record.name = self._save_run_experiment(experiments, record, run_name)
        records.archive_run(output, content, record)
        records.publish_submission(output, content, record)

        postprocessed_row_counts = None
        if self.stack.has_postprocessor:
            test_row_count = count_changed_rows(
                session.scorer, self._unprocessed_predictions, self._test_predictions
            )
            postprocessed_row_counts = evaluation.postprocessed_row_count, test_row_count
        return RunResult(
            record=record,
            submission=content,
            submission_path=output.submission_path,
            target=session.dataset.target,
            oof_predictions=evaluation.oof_predictions,
            test_predictions=self._test_predictions,
            leaderboard=leaderboard,
            stage_scores={
                stage: (estimate.score, estimate.standard_error)
                for stage, estimate in evaluation.stage_scores.items()
            },
            postprocessed_row_counts=postprocessed_row_counts,
            candidate_count=len(self._candidates),
            insignificant_methods=self._find_insignificant_methods(),
            unweighted_names=self._find_unweighted_models(),
        )

    def _find_insignificant_methods(self) -> list[str]:
        """Return the unused methods with a positive paired gain that is too small for "auto"."""
        evaluation = self._evaluation
        baseline, *_ = evaluation.stage_scores.values()
        negligible_gain = MIN_GAIN_TO_STANDARD_ERROR * baseline.standard_error
        methods = []
        for method, estimate in evaluation.method_scores.items():
            gain = self._session.scorer.estimate_gain(estimate, baseline)
            required_gain = max(METHOD_CRITICAL_VALUE * gain.standard_error, negligible_gain)
            if method != evaluation.spec.method and 0 < gain.value <= required_gain:
                methods.append(method)
        return methods

    def _compute_candidate_weights(self) -> dict[int, float]:
        """Return the normalized weight of each member, by candidate index."""
        if self.stack.weights is None:
            return {}
        weights = self.stack.weights / (self.stack.weights.sum() or 1)
        return dict(zip(self.stack.spec.members, weights.tolist(), strict=True))

    def _build_record(self, content: bytes, weights: Mapping[int, float]) -> RunRecord:
        session, evaluation = self._session, self._evaluation
        spec = evaluation.spec
        accessed_indices = {name: self._named_indices[name] for name in self._accessed_names}
        member_indices = list(dict.fromkeys([*spec.members, *accessed_indices.values()]))
        *_, final_estimate = evaluation.stage_scores.values()
        fold_scores = session.scorer.compute_fold_scores(evaluation.oof_predictions)
        return RunRecord(
            metric=session.metric.name,
            cv_score=final_estimate.score,
            cv_standard_error=final_estimate.standard_error,
            fold_scores=[score if math.isfinite(score) else None for score in fold_scores],
            submission_sha256=records.hash_content(content),
            prediction_shift=describe_prediction_shift(
                evaluation.oof_predictions[session.splits.scored_indices],
                self._test_predictions,
                session.dataset.target.is_classification,
            ),
            inputs=session.describe_inputs(),
            settings=session.settings.model_dump(exclude_none=True, exclude={"input"}),
            folds={"count": session.splits.fold_count, "key": session.splits_key},
            members=[
                self._build_member(self._candidates[index], weights.get(index))
                for index in member_indices
            ],
            level2=asdict(replace(spec, members=list(range(len(spec.members))))),
            decision=evaluation.decision,
            postprocessor_inputs={
                name: member_indices.index(index) for name, index in accessed_indices.items()
            },
            methods={
                method: [estimate.score, estimate.standard_error]
                for method, estimate in evaluation.method_scores.items()
            },
            row_checksums=records.encode_row_checksums(content),
            prediction_sample=self._sample_gpu_predictions(member_indices),
        )

    def _sample_gpu_predictions(self, member_indices: Sequence[int]) -> list[list[float]] | None:
        """Return what `reproduce` compares if a member used a GPU, since no hash can match then."""
        catalog = self._session.catalog
        names = {self._candidates[index].experiment.model for index in member_indices}
        if not any(name in catalog and catalog.get_device(name) == "cuda" for name in names):
            return None
        return records.sample_predictions(self._combined_predictions).tolist()

    def _build_member(self, candidate: Candidate, weight: float | None) -> Member:
        experiment, reference = candidate.experiment, candidate.reference
        can_retrain = experiment.kind == "model" and self._session.catalog.can_retrain(reference)
        named_reference = reference.model_copy(update={"model": experiment.model})
        return Member(
            **dict(named_reference),
            experiment=experiment.name,
            weight=weight,
            retrain=can_retrain,
        )

    def _update_experiments(
        self, experiments: Sequence[Experiment], weights: Mapping[int, float]
    ) -> list[LeaderboardEntry]:
        """Store the score of each experiment that was a candidate, and return their entries."""
        session = self._session
        leaderboard = []
        for experiment in candidate_selection.select_stackable(experiments, session.rows_key):
            if experiment.name not in self._best_indices:
                continue
            trial_weights = [
                weight
                for index, weight in weights.items()
                if self._candidates[index].experiment.name == experiment.name
            ]
            total_weight = sum(trial_weights) if trial_weights else None
            leaderboard.append(self._score_experiment(experiment, total_weight))
            save_experiment(session.project.output.experiments_directory, experiment)
        sign = -1 if session.metric.greater_is_better else 1
        return sorted(leaderboard, key=lambda entry: (sign * entry.score, entry.name))

    def _score_experiment(self, experiment: Experiment, weight: float | None) -> LeaderboardEntry:
        session = self._session
        best = self._candidates[self._best_indices[experiment.name]]
        estimate = session.scorer.estimate_score(best.predictions.oof)
        metric = session.metric
        experiment.set_score(
            metric.name, metric.greater_is_better, estimate.score, estimate.standard_error
        )
        finished_fold_count = None
        if best.reference.is_partial:
            split_indices = best.reference.get_split_indices()
            finished_fold_count = sum(index < best.reference.splits for index in split_indices)
        source: ExperimentSource = "stored"
        if experiment.kind == "import":
            source = "imported"
        elif best.reference.file in self._trained_keys:
            source = "trained"
        elif experiment.name in session.settings.pin:
            source = "pinned"
        return LeaderboardEntry(
            experiment.name,
            estimate.score,
            estimate.standard_error,
            weight,
            experiment.trials,
            experiment.pruned,
            finished_fold_count,
            source,
        )

    def _save_run_experiment(
        self, experiments: Sequence[Experiment], record: RunRecord, run_name: str | None
    ) -> str:
        """Store the final predictions, so that runs can be compared. Return the run's name."""
        session = self._session
        oof_predictions = self._evaluation.oof_predictions
        member_experiments = [
            self._candidates[index].experiment for index in self.stack.spec.members
        ]
        columns = [name for member in member_experiments for name in member.columns or ()]
        run = Experiment(
            name=run_name or DEFAULT_RUN_NAME,
            kind="run",
            model=self.stack.spec.method,
            origin=compute_digest(record.submission_sha256, oof_predictions),
            rows=session.rows_key,
            data=session.data_key,
            entries=[],
            label=run_name,
            columns=list(dict.fromkeys(columns)) or None,
            updated=create_timestamp(experiments),
        )
        assign_name(run, experiments, session.project.output.experiments_directory)
        run.entries = [ArtifactReference(file=f"runs/{run.name}", splits=1)]
        run.set_score(
            record.metric,
            session.metric.greater_is_better,
            record.cv_score,
            record.cv_standard_error,
        )
        dtype = session.dataset.target.dtype
        test_predictions: Array = np.asarray(self._test_predictions, dtype)
        session.store.save_predictions(
            run.entries[0].file, oof_predictions.astype(dtype), test_predictions
        )
        save_experiment(session.project.output.experiments_directory, run)
        return run.name

    def _find_unweighted_models(self) -> list[str]:
        session = self._session
        if session.dataset.sample_weight is None:
            return []
        model_names = dict.fromkeys(candidate.reference.model for candidate in self._candidates)
        unweighted_names = [
            name
            for name in model_names
            if name in session.catalog
            and not session.catalog.get_model(name).estimator.supports_sample_weight
        ]
        meta_learner = session.meta_learner
        if meta_learner is not None and find_weight_parameter(meta_learner.estimator) is None:
            unweighted_names.append(meta_learner.name)
        return unweighted_names
