"""No process that training starts outlives the command."""

import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest
from support import FOLDSTACK_COMMAND, write_competition

TIMEOUT_SECONDS = 120
MODELS_SOURCE = """
import ctypes, os
from joblib import Parallel, delayed
from foldstack import Model

class BlockingEstimator:
    def fit(self, x, y):
        Parallel(n_jobs=2, backend="loky")(delayed(abs)(value) for value in range(2))
        os.mkdir(os.environ["STARTED_MARKER"])
        ctypes.PyDLL(None).sleep(300)  # PyDLL calls hold the GIL.

MODELS = [Model("blocking", BlockingEstimator())]
"""


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signal_terminates_gil_holding_worker_and_its_subprocesses(
    tmp_path, monkeypatch, signal_number
):
    write_competition(tmp_path, models=["blocking"])
    (tmp_path / "models.py").write_text(MODELS_SOURCE)
    marker_path = tmp_path / "started"
    monkeypatch.setenv("STARTED_MARKER", str(marker_path))
    descendants = []
    with psutil.Popen(
        [*FOLDSTACK_COMMAND, "-C", tmp_path, "train", "--jobs", "1"],
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # As in a terminal.
    ) as parent:
        try:
            wait_until(lambda: marker_path.exists() or parent.poll() is not None)
            descendants = parent.children(recursive=True)
            assert len(descendants) >= 4  # The watchdog, the worker and two joblib workers.
            parent.send_signal(signal_number)
            wait_until(lambda: not any(map(is_alive, [parent, *descendants])))
        finally:
            for process in filter(is_alive, [parent, *descendants]):
                process.kill()
