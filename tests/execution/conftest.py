"""Fixtures for a loopback Dask cluster."""

import os
import subprocess
import sys
from contextlib import ExitStack

import distributed
import pytest


@pytest.fixture
def dask_client(worker_processes):
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=0, **options) as local_cluster,
        distributed.Client(local_cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def start_dask_worker(dask_client, tmp_path):
    """A function that starts a worker process in `tmp_path / "workers"`, and returns it."""
    worker_directory = tmp_path / "workers"
    worker_directory.mkdir()
    command = [sys.executable, "-m", "distributed.cli.dask_worker", dask_client.scheduler.address]
    command += ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"]
    command += ["--no-nanny", "--local-directory=."]
    with ExitStack() as stack:

        def start_worker(*arguments, **variables):
            process = subprocess.Popen(
                [*command, *arguments], cwd=worker_directory, env=os.environ | variables
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start_worker
