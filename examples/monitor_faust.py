"""A Monitor inside a Faust app of your own. It sends each alert on to a topic.

BROKER=127.0.0.1:9092 TOPIC=sensors.readings python examples/monitor_faust.py worker --without-web

Each message is JSON with a sensor, a time and a value. It needs pandas. Run one worker, since peers are
compared within one Monitor. This one learns afresh at each start; monitor_consumer.py shows how to keep it.
"""

import asyncio
import json
import os

import faust
import pandas as pd

from densiflow import Monitor

TOPIC = os.environ.get("TOPIC", "sensors.readings")

app = faust.App(f"{TOPIC}-watch", broker=f"kafka://{os.environ.get('BROKER', '127.0.0.1:9092')}")
readings, alerts = app.topic(TOPIC), app.topic(f"{TOPIC}-alerts", partitions=1, internal=True)
monitor = Monitor(os.environ.get("WINDOW", "1h"))


@app.agent(readings)
async def watch(stream):
    async for rows in stream.take(1000, within=1):
        frame = pd.DataFrame(rows, columns=["sensor", "time", "value"])
        # In a thread, so that Faust's heartbeats go on. Calls follow each other, which is all a Monitor asks.
        result = await asyncio.to_thread(monitor.feed, frame)
        for alert in json.loads(result.alerts.to_json(orient="records", date_format="iso")):
            await alerts.send(key=alert["sensor"].encode(), value=alert)


if __name__ == "__main__":
    app.main()
