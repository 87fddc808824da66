"""The job as Faust's guide would have it: a Record, `async for`, and a table write for each event."""

import sys

import faust

from benchmarks.peers.sketches import add_reading


class Reading(faust.Record):
    sensor: str
    value: float
    time: float
    group: str


def main(broker: str, name: str, folder: str) -> None:
    app = faust.App(
        name,
        broker=f"kafka://{broker}",
        store="memory://",
        datadir=folder,
        topic_partitions=8,
        web_enabled=False,
        web_bind="127.0.0.1",
    )
    readings = app.topic(f"{name}.input", key_type=str, value_type=Reading)
    density = app.topic(f"{name}.density", key_serializer="raw")
    sketches = app.Table("sketches", key_type=str, value_type=bytes)

    @app.agent(readings)
    async def count(stream: faust.StreamT[Reading]) -> None:
        get, put = sketches.get, sketches.__setitem__
        async for reading in stream:
            if snapshot := add_reading(get, put, reading.sensor, reading.value, reading.time):
                await density.send(key=reading.sensor.encode(), value=snapshot)

    # `faust worker` would turn the web server back on.
    app.finalize()
    faust.Worker(app, loglevel="warning", quiet=True, redirect_stdouts=False).execute_from_commandline()


if __name__ == "__main__":
    main(*sys.argv[1:])
