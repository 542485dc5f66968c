import subprocess
import sys
from pathlib import Path

import pytest
from faults import network
from faults.kinds import KINDS, plan
from harness import BINARY

SEED = 1


def test_nothing_is_lost_duplicated_or_reordered_under_a_few_faults(tmp_path, monkeypatch):
    if reason := network.why_unavailable():
        pytest.skip(f"cannot make network namespaces here: {reason}")
    monkeypatch.setenv("CORELANE", str(BINARY))
    command = [sys.executable, "-m", "faults", "--faults=7", f"--seed={SEED}", f"--dir={tmp_path}"]
    assert subprocess.run(command, cwd=Path(__file__).parent, check=False).returncode == 0


def test_a_seed_decides_the_plan_and_every_kind_has_its_turn():
    assert plan(7, 200)[:30] == plan(7, 30) != plan(8, 30)
    assert {fault.kind for fault in plan(7, len(KINDS))} == set(KINDS)
