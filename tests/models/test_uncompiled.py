"""With NUMBA_DISABLE_JIT=1 the core is plain Python, and each intrinsic is its twin."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest


def replay(folder, disabled):
    command = [sys.executable, "-m", "densiflow", "replay", "in.csv", "--window", "1h", "--out", disabled]
    environment = os.environ | {"NUMBA_DISABLE_JIT": disabled}
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    return {
        name: [json.loads(line) for line in (folder / disabled / f"{name}.jsonl").read_text().splitlines()]
        for name in ("density", "similarity", "history", "alerts")
    }


def leaves(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return [value] if inner is None else [leaf for one in inner for leaf in leaves(one)]


def test_replay_gives_the_same_records_when_nothing_is_compiled(tmp_path):
    values = np.random.default_rng(0).normal(10, 1, (300, 3))
    values[240:, 0] += 8
    rows = [f"{'abc'[i]},{1_700_000_000 + 60 * t},{value:.3f}" for (t, i), value in np.ndenumerate(values)]
    (tmp_path / "in.csv").write_text("\n".join(["sensor,time,value", *rows]))
    compiled, plain = replay(tmp_path, "0"), replay(tmp_path, "1")
    for name, records in compiled.items():
        assert records, name
        for ours, theirs in zip(leaves(plain[name]), leaves(records), strict=True):
            assert ours == theirs or ours == pytest.approx(theirs, rel=1e-4, abs=1e-5), name
