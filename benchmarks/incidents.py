"""Alerts and incidents for each fault of the Tennessee Eastman process, a simulated chemical plant.

    python -m benchmarks.incidents FOLDER [--alertmanager]

The folder has d00.parquet to d21.parquet, each with `time` in seconds from 0, a column for each quantity, and
`label`, which is not 0 during the fault. `--alertmanager` also sends the first fault through Kafka and a
worker to a real Alertmanager on the shipped route, and counts its notifications. That takes two minutes.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import pandas as pd
import yaml

import densiflow
from densiflow.local.kafka import LocalKafka, free_port
from testkit.receivers import StandIn, alertmanager
from testkit.topics import records
from testkit.workers import Worker, wait_for

ROUTE = Path(__file__).parents[1] / "deploy/alertmanager/alertmanager.yml"
START_S, WINDOW = 1_767_225_600, "6h"
_LISTEN_S = 20
"""After the first notification, for any others."""


def load(path: Path) -> tuple[pd.DataFrame, pd.Timestamp]:
    """The readings of one machine, and when its fault begins."""
    table = duckdb.read_parquet(str(path)).df()
    table = table.assign(time=pd.to_datetime(table["time"] + START_S, unit="s", utc=True), sensor="plant")
    return table.filter(regex="^(?!label)"), table["time"][table["label"] > 0].min()


def notifications(frame: pd.DataFrame) -> tuple[int, list[int]]:
    """How many alerts a worker fires, and how many each notification has firing."""
    route, port = yaml.safe_load(ROUTE.read_text())["route"], free_port()
    with tempfile.TemporaryDirectory() as folder, LocalKafka() as kafka, StandIn() as receiver:
        frame.to_csv(file := Path(folder, "plant.csv"), index=False)
        publish = ["publish", file, "--value", "*", "--broker", kafka.address, "--topic", "plant"]
        subprocess.run([sys.executable, "-m", "densiflow", *publish], check=True, capture_output=True)
        flags = ["--topic", "plant", "--window", WINDOW, "--webhook", f"http://127.0.0.1:{port}"]
        with alertmanager(Path(folder), port, receiver.url, route), Worker(kafka.address, "tep", *flags):
            wait_for(lambda: receiver.taken, "a notification", timeout_s=240)
            time.sleep(_LISTEN_S)
            states = {alert["id"]: alert["state"] for alert in records(kafka.address, "tep.alerts")}
        told = [sum(alert["status"] == "firing" for alert in one["alerts"]) for one in receiver.taken]
    return len(states), told


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--alertmanager", action="store_true")
    options = parser.parse_args()
    print("| Run | Alerts | Incidents | Of those, over before the fault |\n|---|--:|--:|--:|")
    for path in sorted(options.folder.glob("d*.parquet")):
        frame, onset = load(path)
        found = densiflow.replay(frame, WINDOW, value="*").incidents
        earlier = (found["until"] < onset).sum()
        print(f"| {path.stem} | {found['alerts'].sum()} | {len(found)} | {earlier} |", flush=True)
    if options.alertmanager:
        fired, told = notifications(load(options.folder / "d01.parquet")[0])
        print(f"\nd01: a worker fired {fired} alerts. Notifications: {len(told)}, with {told} firing.")


if __name__ == "__main__":
    main()
