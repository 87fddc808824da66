"""What a Monitor and derived quantities cost, as ratios of CPU time on simulated readings.

    python -m benchmarks.pipelines [monitor] [replay] [worker] [--rows 200000] [--runs 3]

The two sides of a ratio take turns, and the least time of each counts. Start-up is left out.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import psutil
from typer.testing import CliRunner

import densiflow
from densiflow.cli.main import app
from densiflow.local.kafka import LocalKafka
from testkit.topics import create_topic, send
from testkit.workers import Worker, wait_for

MACHINES, PIECE = 50, 1000
FIELDS = {"volts": (230, 2), "amps": (5, 0.2), "rpm": (1500, 20)}
PLAIN = [f"--value={name}" for name in FIELDS]
DERIVED = [f"--derived={line}" for line in ("power=volts*amps", "ohms=volts/amps", "torque=volts*amps/rpm")]


def readings(rows: int) -> pd.DataFrame:
    """Each machine sends its three fields every ten seconds."""
    rng, row = np.random.default_rng(0), np.arange(rows)
    columns = {"sensor": [f"m{at}" for at in row % MACHINES], "time": 1_767_225_600 + row // MACHINES * 10}
    return pd.DataFrame(columns | {name: rng.normal(*law, rows).round(3) for name, law in FIELDS.items()})


def cpu_s(work: Callable[..., object], *arguments: object, **options: object) -> float:
    began = time.process_time()
    work(*arguments, **options)
    return time.process_time() - began


def report(title: str, runs: int, base: Callable[[], float], other: Callable[[], float]) -> None:
    base_s, other_s = np.min([(base(), other()) for _ in range(runs)], axis=0)
    print(f"| {title} | {base_s:.2f} | {other_s:.2f} | {other_s / base_s:.2f} |", flush=True)


def whole(frame: pd.DataFrame | pl.DataFrame, value: list[str]) -> int:
    return len(densiflow.replay(frame, value=value).alerts)


def in_pieces(frame: pd.DataFrame | pl.DataFrame, value: list[str]) -> int:
    """As a program would, it looks at the alerts after each piece."""
    monitor = densiflow.Monitor(value=value)
    alerts = sum(len(monitor.feed(frame[at : at + PIECE]).alerts) for at in range(0, len(frame), PIECE))
    return alerts + len(monitor.flush().alerts)


def monitors(table: pd.DataFrame, runs: int) -> None:
    dated = table.assign(time=pd.to_datetime(table["time"], unit="s", utc=True))
    forms = {
        "pandas, one value": (table, ["volts"]),
        "pandas, one value, datetimes": (dated, ["volts"]),
        "pandas, three values": (table, [*FIELDS]),
        "polars, one value": (pl.DataFrame(table.to_dict("list")), ["volts"]),
    }
    for name, (frame, value) in forms.items():
        in_pieces(frame[: 3 * PIECE], value)
        sides = (partial(cpu_s, work, frame, value) for work in (whole, in_pieces))
        report(f"`replay`, and a Monitor fed {PIECE:,} rows at a time: {name}", runs, *sides)


def replays(table: pd.DataFrame, runs: int) -> None:
    def replay(file: Path, flags: list[str], count: int) -> None:
        words = ["replay", str(file), "--out", str(file.with_name("out")), *flags]
        assert f"{3 * count:,} accepted" in CliRunner().invoke(app, words, catch_exceptions=False).stdout

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "plant.csv")
        table[:PIECE].to_csv(file, index=False)
        replay(file, DERIVED, PIECE)
        table.to_csv(file, index=False)
        sides = (partial(cpu_s, replay, file, flags, len(table)) for flags in (PLAIN, DERIVED))
        report("Three plain quantities, and three derived: `replay` of a CSV file", runs, *sides)


def workers(table: pd.DataFrame, runs: int) -> None:
    messages, apps = [(row["sensor"], json.dumps(row)) for row in table.to_dict("records")], iter(range(99))

    def worker_s(flags: list[str]) -> float:
        create_topic(kafka.address, name := f"plant{next(apps)}")
        usual = dict.fromkeys(["refresh", "checkpoint", "group_timeout"])
        with Worker(kafka.address, name, "--topic", name, *flags, **usual) as worker:
            process, spent, sent = psutil.Process(worker.ready().process.pid), [], 0
            for part in (messages[:PIECE], messages[PIECE:]):
                # A stopped worker then finds a backlog, and takes it in full batches.
                process.suspend()
                send(kafka.address, name, part)
                process.resume()
                sent += 3 * len(part)
                wait_for(lambda sent=sent: worker.metric("densiflow_readings_total") >= sent)
                spent.append(sum(process.cpu_times()[:2]))
        return spent[1] - spent[0]

    with LocalKafka() as kafka:
        sides = (partial(worker_s, flags) for flags in (PLAIN, DERIVED))
        report("Three plain quantities, and three derived: a worker on a backlog of JSON", runs, *sides)


def main() -> None:
    parts = {"monitor": monitors, "replay": replays, "worker": workers}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=[*parts])
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    print("| Compared | First, CPU s | Second, CPU s | Ratio |\n|---|--:|--:|--:|")
    for name in options.parts:
        parts[name](readings(options.rows), options.runs)


if __name__ == "__main__":
    main()
