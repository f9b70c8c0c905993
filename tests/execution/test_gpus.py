"""Scheduling on simulated GPUs, and the errors of `device = "cuda"`."""

import json

import pytest
from support import read_stored_predictions, replace_in_file, write_competition

from foldstack import Competition, FoldstackError
from foldstack.execution import gpus
from foldstack.pipeline.project import open_project
from foldstack.pipeline.saving import save_ensemble
from foldstack.pipeline.session import open_session

GPU_IDS = ("5", "7")
GPU_JOBS = 2
# Every fit blocks until all GPU slots and a CPU slot are in use, so the run fails unless they
# are in use at once. Each fit records how many fits are running on its device.
RECORDING_MODELS = """
import json, os, time, uuid
from pathlib import Path
import numpy as np
from foldstack import Estimator, Model, Resources

class RecordingEstimator(Estimator):
    def fit(self, X, y, sample_weight, context):
        directory = Path(self.params["directory"])
        device = os.environ["CUDA_VISIBLE_DEVICES"] if context.device == "cuda" else "cpu"
        marker = directory / f"{device}-{uuid.uuid4()}.running"
        marker.touch()
        deadline = time.monotonic() + 100
        while not (directory / "released").exists():
            devices = [path.name.partition("-")[0] for path in directory.glob("*.running")]
            if "cpu" in devices and len(devices) - devices.count("cpu") >= GPU_SLOT_COUNT:
                (directory / "released").touch()
            assert time.monotonic() < deadline
            time.sleep(0.02)
        time.sleep(0.1)
        running_count = len(list(directory.glob(f"{device}-*.running")))
        record = {"model": self.params["name"], "device": device, "running": running_count}
        marker.with_suffix(".json").write_text(json.dumps(record))
        time.sleep(0.1)
        marker.unlink()
        return self

    def predict(self, X):
        return np.full((len(X), 2), 0.5)

MODELS = [
    Model(name, RecordingEstimator(directory=DIRECTORY, name=name), resources=resources)
    for name, resources in {"on_gpu": Resources(uses_gpu=True), "on_cpu": Resources()}.items()
]
"""
NOISY_MODELS = """
import os
import numpy as np
from foldstack import Estimator, Model, Resources

class NoisyEstimator(Estimator):
    def fit(self, X, y, sample_weight, context):
        if self.params.get("width") == 2:
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
        self.coefficients = np.linalg.lstsq(X, y)[0]
        return self

    def predict(self, X):
        noise = np.random.default_rng(0).normal(0, float(os.environ["NOISE_SCALE"]), len(X))
        return (X @ self.coefficients + noise)[:, None]

def get_initial_params(statistics):
    return [{"width": 1}, {"width": 2}, {"width": 3}]

resources = Resources(uses_gpu=True)
MODELS = [Model("noisy", NoisyEstimator(), initial_params=get_initial_params, resources=resources)]
"""


@pytest.fixture
def simulated_gpus(monkeypatch):
    monkeypatch.setattr(gpus, "count_gpus", lambda: len(GPU_IDS))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(GPU_IDS))


@pytest.fixture
def no_gpus(monkeypatch):
    monkeypatch.setattr(gpus, "count_gpus", lambda: 0)


def create_recording_competition(directory, **settings):
    write_competition(
        directory, models=["on_cpu", "on_gpu"], folds=12, device="cuda", method="mean", **settings
    )
    record_directory = directory.parent / "records"
    record_directory.mkdir()
    constants = f"DIRECTORY = {str(record_directory)!r}\n"
    constants += f"GPU_SLOT_COUNT = {len(GPU_IDS) * GPU_JOBS}\n"
    (directory / "models.py").write_text(constants + RECORDING_MODELS)
    return Competition(directory), record_directory


def assert_gpu_limits(record_directory):
    records = [json.loads(path.read_text()) for path in record_directory.glob("*.json")]
    assert {(record["model"], record["device"]) for record in records} == {
        ("on_cpu", "cpu"),
        *(("on_gpu", gpu_id) for gpu_id in GPU_IDS),
    }
    for gpu_id in GPU_IDS:
        counts = [record["running"] for record in records if record["device"] == gpu_id]
        assert max(counts) == GPU_JOBS


@pytest.mark.parametrize("budget", [{}, {"trials": None, "time": 3600}])
def test_local_gpus_run_bounded_tasks_beside_cpu_tasks(
    tmp_path, worker_processes, simulated_gpus, budget
):
    competition, record_directory = create_recording_competition(tmp_path / "local", **budget)
    competition.train(jobs=1)
    assert_gpu_limits(record_directory)


def test_cluster_gpus_are_validated_and_run_bounded_tasks_beside_cpu_tasks(
    tmp_path, dask_client, start_dask_worker
):
    competition, record_directory = create_recording_competition(tmp_path / "cluster")
    address = dask_client.scheduler.address
    gpu_arguments = (f"--nthreads={GPU_JOBS + 1}", "--resources=GPU=1")
    start_dask_worker(*gpu_arguments, CUDA_VISIBLE_DEVICES=GPU_IDS[0])
    start_dask_worker(*gpu_arguments, CUDA_VISIBLE_DEVICES=GPU_IDS[1])
    dask_client.wait_for_workers(2, timeout=100)
    dask_client.run(lambda: setattr(gpus, "count_gpus", lambda: 0))
    with pytest.raises(FoldstackError, match="count of usable CUDA GPUs is 0"):
        competition.train(scheduler=address)

    dask_client.run(lambda: setattr(gpus, "count_gpus", lambda: 1))
    competition.train(scheduler=address)
    assert_gpu_limits(record_directory)

    async def remove_gpu_resource(dask_worker):
        await dask_worker.set_resources(GPU=0)

    dask_client.run(remove_gpu_resource)
    with pytest.raises(FoldstackError, match="no worker declares a GPU"):
        competition.train(scheduler=address)


def test_cuda_without_a_gpu_is_an_error_in_workers(tmp_path, worker_processes, no_gpus):
    with pytest.raises(FoldstackError, match="no CUDA GPU was found"):
        Competition(write_competition(tmp_path, device="cuda")).train()


def test_cuda_without_a_gpu_is_an_error_in_process(tmp_path, no_gpus):
    with pytest.raises(FoldstackError, match="no CUDA GPU was found"):
        Competition(write_competition(tmp_path, device="cuda")).train()


@pytest.mark.parametrize("name", ["xgboost", "catboost", "pasted_object"])
def test_library_that_cannot_use_the_gpu_is_an_error(
    name, tmp_path, worker_processes, simulated_gpus
):
    write_competition(tmp_path, device="cuda", models=["linear", name])
    (tmp_path / "models.py").write_text(
        "from xgboost import XGBClassifier\nfrom foldstack import Model\n"
        'MODELS = [Model("pasted_object", XGBClassifier(device="cuda"))]\n'
    )
    with pytest.raises(FoldstackError, match=r"^(?!Every).*Boost (has no CUDA|cannot use this)"):
        Competition(tmp_path).train(jobs=1)


def test_device_is_in_the_key_of_gpu_models_only(tmp_path):
    project = open_project(write_competition(tmp_path))
    cpu_catalog = open_session(project).catalog
    gpu_catalog = open_session(project, {"device": "cuda"}).catalog
    changed_names = {
        name
        for name in ("lightgbm", "mlp", "xgboost", "catboost", "realmlp")
        if cpu_catalog.get_fit_key(name) != gpu_catalog.get_fit_key(name)
    }
    assert changed_names == {"xgboost", "catboost", "realmlp"}


@pytest.fixture
def noisy_competition(tmp_path, simulated_gpus, monkeypatch):
    write_competition(tmp_path, "regression", device="cuda", models=["noisy"], trials=3)
    (tmp_path / "models.py").write_text(NOISY_MODELS)
    monkeypatch.setenv("NOISE_SCALE", "0")
    return Competition(tmp_path)


def test_out_of_gpu_memory_fails_one_trial(noisy_competition, tmp_path):
    summary = str(noisy_competition.train())
    assert "The GPU ran out of memory with `gpu_jobs` = 2" in summary
    assert len(list(tmp_path.glob("output/oof/noisy/*-0.parquet"))) == 2


def test_save_keeps_the_stored_predictions(noisy_competition, tmp_path, monkeypatch):
    noisy_competition.train()
    expected = read_stored_predictions(tmp_path / "output", "noisy")[1]
    monkeypatch.setenv("NOISE_SCALE", "0.01")
    assert save_ensemble(open_project(tmp_path), tmp_path / "model").is_gpu_run
    assert read_stored_predictions(tmp_path / "output", "noisy")[1].equals(expected)


def test_changed_code_is_not_reproduced_within_the_tolerance(noisy_competition, tmp_path):
    noisy_competition.train()
    replace_in_file(tmp_path / "models.py", "+ noise)", "+ noise + 1e-3 * X[:, 0] ** 2)")
    assert not noisy_competition.reproduce()


def test_gpu_run_is_reproduced_within_a_tolerance(noisy_competition, tmp_path, monkeypatch, capsys):
    noisy_competition.train()
    monkeypatch.setenv("NOISE_SCALE", "0.01")
    assert noisy_competition.reproduce()
    assert "within the tolerance of 5%" in capsys.readouterr().out
    monkeypatch.setenv("NOISE_SCALE", "0.2")
    assert not noisy_competition.reproduce()

    replace_in_file(tmp_path / "competition.toml", '"cuda"', '"cpu"')
    monkeypatch.setattr(gpus, "count_gpus", lambda: 0)
    with pytest.raises(FoldstackError, match="no CUDA GPU was found"):
        Competition(tmp_path).reproduce()
