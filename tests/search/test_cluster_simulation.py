"""The cluster simulation replays every task of a stored search."""

import runpy

from support import ROOT, write_competition

from foldstack import Competition


def test_simulation_replays_every_task(tmp_path, fit_tasks):
    Competition(write_competition(tmp_path, trials=2, method="mean")).train()
    simulate_search = runpy.run_path(str(ROOT / "scripts/simulate_cluster.py"))["simulate_search"]
    text = simulate_search(tmp_path, slot_count=4, time_scale=1, trial_count=None)
    assert f"Simulated {len(fit_tasks)} tasks" in text
    assert "4 slots were" in text
