"""Verdicts on real peers, one of which is scaled down: `python -m benchmarks.scaled_peers DATA`.

It replays the inverters of DATA/corpus/solar_inverters and the stations of DATA/beijing_air, and counts every
pair in every round after the first window.
"""

import sys
from pathlib import Path

import duckdb
import pandas as pd

import densiflow

CENTRAL = ["Aotizhongxin", "Dongsi", "Guanyuan", "Nongzhanguan", "Tiantan", "Wanshouxigong"]


def report(name, table, window, scaled, factor):
    table = table.assign(**{scaled: factor * table[scaled]})
    records = densiflow.replay(table, window, wide=True, neighbours="all", keep="rounds").similarity
    records = records[records["time"] > records["time"].min() + pd.Timedelta(window.upper())]
    pairs = pd.DataFrame(
        [
            (scaled in (sensor, peer["sensor"]), peer["verdict"])
            for sensor, peers in zip(records["sensor"], records["neighbours"], strict=True)
            for peer in peers
        ]
    )
    shares = pd.crosstab(pairs[0], pairs[1], normalize="index")[["different", "unknown", "similar"]]
    cells = [" / ".join(f"{100 * share:.0f}" for share in shares.loc[side]) for side in (True, False)]
    odd = records["cluster"].isna().groupby(records["sensor"] == scaled).mean()
    print(f"| {name} | {cells[0]} | {odd[True]:.0%} | {cells[1]} | {odd[False]:.0%} |", flush=True)


def main():
    data = Path(sys.argv[1])
    print("| Peers | The scaled one's pairs | It is odd | The others' pairs | They are odd |")
    print("|---|--:|--:|--:|--:|")
    solar = duckdb.read_parquet(str(data / "corpus/solar_inverters/plant1_ac_power.parquet")).df()
    solar.index = pd.to_datetime(solar["time"], unit="s")
    report("22 inverters, one halved", solar.filter(regex="^inv"), "1d", "inv03", 0.5)
    air = pd.concat(map(pd.read_csv, sorted((data / "beijing_air").glob("*.csv"))))
    air["time"] = pd.to_datetime(air[["year", "month", "day", "hour"]])
    for quantity in ("PM2.5", "O3", "NO2"):
        table = air.pivot(index="time", columns="station", values=quantity)
        report(f"{quantity} at 6 central stations, one × 0.6", table[CENTRAL], "7d", "Dongsi", 0.6)
        report(f"{quantity} at all 12 stations, one × 0.6", table, "7d", "Dongsi", 0.6)


if __name__ == "__main__":
    main()
