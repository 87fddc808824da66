"""False alerts of simulated healthy fleets, and the least faults that show."""

import argparse
import math

import numpy as np

from testkit.fleets import DAY_S, HEALTHY, HOUR_S, MONDAY_S, alerts_of, healthy_fleet

RUNS = {"10m": (600, 10, 10), "1h": (HOUR_S, 60, 60), "1d": (DAY_S, 300, 365)}
"""The window and the step between readings in seconds, and the days."""
SIZES = (1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48)
"""In standard deviations of the readings."""


def healthy(sensors: int, random: np.random.Generator) -> None:
    """From each sensor's first reading on, starting at a random hour of the week."""
    print(
        "alerts a sensor-year (alerts)  "
        + "".join(f"{f'{name} {how}':>14}" for name in RUNS for how in ("alone", "in fours"))
    )
    for kind in HEALTHY:
        print(f"{kind:31}", end="")
        for window_s, step_s, days in RUNS.values():
            for groups in (np.arange(sensors), np.arange(sensors) // 4):
                start_s = MONDAY_S + HOUR_S * int(random.integers(168))
                values = healthy_fleet(
                    kind, random, groups, start_s + step_s * np.arange(days * DAY_S // step_s)
                )
                fired = sum(
                    alert.state == "firing" for alert in alerts_of(values, step_s, window_s, groups, start_s)
                )
                print(f"{f'{fired / (sensors * days / 365.25):.1f} ({fired})':>14}", end="", flush=True)
        print()


def least_faults(random: np.random.Generator) -> None:
    """The least step that eight of ten steady sensors show, each alone, after a week."""
    print("least fault, in standard deviations: one reading, one sub-window, one window, three days")
    for name, (window_s, step_s, _) in RUNS.items():
        start, found = 8 * DAY_S // step_s, []
        for length_s in (step_s, window_s / 20, window_s, 3 * DAY_S):
            stop = start + math.ceil(length_s / step_s)
            noise = random.standard_normal((10, stop + window_s // step_s))
            for size in SIZES:
                values = noise.copy()
                values[:, start:stop] += size
                alerts = alerts_of(values, step_s, window_s, np.arange(10))
                began_s = MONDAY_S + start * step_s
                if len({one.sensor for one in alerts if one.since.timestamp() >= began_s}) >= 8:
                    found.append(size)
                    break
            else:
                found.append(None)
        print(name, found, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sensors", type=int, default=8, help="of each kind, alone and again in groups")
    parser.add_argument("--seed", type=int, default=100)
    arguments = parser.parse_args()
    random = np.random.default_rng(arguments.seed)
    least_faults(random)
    if arguments.sensors:
        healthy(arguments.sensors, random)


if __name__ == "__main__":
    main()
