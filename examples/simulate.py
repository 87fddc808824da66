"""Simulated readings for the guides, as CSV:  python examples/simulate.py inverters > inverters.csv"""

import argparse
import csv
import math
import random
import sys
from datetime import datetime, timedelta

START = datetime(2025, 1, 1)


def times(start, days, **step):
    step = timedelta(**step)
    return (start + number * step for number in range(timedelta(days=days) // step))


def wave(time, period_days, peak_day):
    """Between -1 and 1, and highest `peak_day` days after the start of the year."""
    return math.cos(2 * math.pi * ((time - START) / timedelta(days=1) - peak_day) / period_days)


def freezers():
    """Three weeks of five freezers. freezer-3 warms by 2 °C on 18 March."""
    yield "logged_at", "unit", "celsius"
    for time in times(datetime(2025, 3, 1), 21, minutes=5):
        for unit in range(1, 6):
            fault = 2 if unit == 3 and time.day >= 18 else 0
            yield time, f"freezer-{unit}", round(random.gauss(-18 + unit / 10 + fault, 0.5), 2)


def inverters():
    """Three weeks of eight solar inverters, in kW. inv-4 is always 8% weak; inv-7 loses 30% on 15 June."""
    yield "time", *(f"inv-{number}" for number in range(1, 9))
    cloud = 0.0
    for time in times(datetime(2025, 6, 1), 21, minutes=15):
        cloud = 0.95 * cloud + random.gauss(0, 0.1)
        sun = 50 * max(wave(time, 1, 0.5), 0) * math.exp(-abs(cloud))
        gains = [1.0, 1.01, 0.99, 0.92, 1.0, 1.02, 0.7 if time.day >= 15 else 1.0, 1.01]
        yield time, *(round(sun * gain * random.gauss(1, 0.02), 2) for gain in gains)


def compressor():
    """A day of one compressor. From 18:00 a bearing shakes and runs hot."""
    yield "time", "machine", "pressure", "current", "vibration", "bearing_temp"
    heat = 0.0
    for time in times(datetime(2025, 3, 3), 1, seconds=20):
        worn = time.hour >= 18
        heat += (20 * worn - heat) / 100
        values = (7, 0.1), (42, 0.8), (2.1 + 1.2 * worn, 0.15), (65 + heat, 0.4)
        yield time, "comp-1", *(round(random.gauss(*value), 2) for value in values)


def river():
    """A year of a river's temperature. The logger has a few errors, and repeats itself on 10 to 12 June."""
    yield "time", "station", "celsius"
    weather = celsius = 0.0
    for time in times(START, 365, minutes=30):
        weather = 0.99 * weather + random.gauss(0, 0.1)
        if not datetime(2025, 6, 10) <= time < datetime(2025, 6, 13):
            celsius = 11 + 7 * wave(time, 365, 205) + wave(time, 1, 0.65) + weather + random.gauss(0, 0.05)
        yield time, "mill-bridge", -9999 if random.random() < 0.001 else round(celsius, 2)


if __name__ == "__main__":
    kinds = {kind.__name__: kind for kind in (freezers, inverters, compressor, river)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=kinds)
    random.seed(1)
    csv.writer(sys.stdout, lineterminator="\n").writerows(kinds[parser.parse_args().kind]())
