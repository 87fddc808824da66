"""The job on Quix Streams: a stateful `apply` over RocksDB with its changelog. It runs in its own venv."""

import sys

from quixstreams import Application, State

from benchmarks.peers.sketches import add_reading


def count(reading: dict, state: State) -> dict | None:
    return add_reading(state.get_bytes, state.set_bytes, reading["sensor"], reading["value"], reading["time"])


def main(broker: str, name: str, folder: str) -> None:
    app = Application(
        broker,
        consumer_group=name,
        auto_offset_reset="earliest",
        state_dir=folder,
        consumer_extra_config={"fetch.queue.backoff.ms": 5},
        loglevel="WARNING",
    )
    snapshots = app.dataframe(app.topic(f"{name}.input")).apply(count, stateful=True)
    snapshots.filter(bool).to_topic(app.topic(f"{name}.density"))
    app.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
