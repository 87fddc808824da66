"""The CPU and the bytes of `replay --keep`, on simulated five-minute readings of 60 sensors at `--window 1d`.

    python -m benchmarks.keeping [--days 35] [--runs 3] [--earlier SRC]

SRC is the `src` folder of an earlier release. The runs take turns, and the figures are medians of the whole
process. "Start" is a replay of three readings a sensor.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import get_args

import numpy as np

from densiflow.models.rules import Keep

SENSORS, STEP_S, START_S = 60, 300, 1_735_689_600


def write_readings(file: Path, steps: int) -> Path:
    values = np.random.default_rng(0).normal(20, 1, (steps, SENSORS))
    rows = (f"s{at},{START_S + step * STEP_S},{value:.2f}\n" for (step, at), value in np.ndenumerate(values))
    file.write_text("sensor,time,value\n" + "".join(rows))
    return file


def replay(file: Path, flags: list[str], env: dict[str, str]) -> tuple[float, int]:
    """CPU seconds, and bytes written."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "densiflow", "replay", file, "--window", "1d", "--out", out, *flags]
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | env)
        cpu_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        return cpu_s, sum(path.stat().st_size for path in Path(out).iterdir())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--days", type=int, default=35)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--earlier", metavar="SRC")
    options = parser.parse_args()
    ways = {f"`--keep {keep}`": (["--keep", keep], {}) for keep in get_args(Keep)}
    if options.earlier:
        ways["The earlier release"] = [], {"PYTHONPATH": options.earlier}
    with tempfile.TemporaryDirectory() as folder:
        tiny = write_readings(Path(folder, "tiny.csv"), 3)
        whole = write_readings(Path(folder, "whole.csv"), options.days * 86_400 // STEP_S)
        print(f"The input has {whole.stat().st_size / 1e6:.1f} MB.\n")
        for way in ways.values():
            replay(tiny, *way)  # It may compile.
        runs = [
            [(replay(tiny, *way)[0], *replay(whole, *way)) for way in ways.values()]
            for _ in range(options.runs)
        ]
    print("| | CPU s | Of which the start | MB written |\n|---|--:|--:|--:|")
    for name, (start_s, cpu_s, size) in zip(ways, np.median(runs, axis=0), strict=True):
        print(f"| {name} | {cpu_s:.2f} | {start_s:.2f} | {size / 1e6:.1f} |")


if __name__ == "__main__":
    main()
