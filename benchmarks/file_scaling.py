"""CPU time and peak memory for a simulated file and one ten times larger: python -m benchmarks.file_scaling

Fails if the larger takes over 13 times as long or, in time order, over 15% more memory. The time of starting,
taken from a tiny file, is subtracted.
"""

import argparse
import gzip
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SENSORS = 100
KINDS = ["ordered.csv", "ordered.csv.gz", "ordered.jsonl", "ordered.parquet", "grouped.csv", "shuffled.csv"]
READ = """
import sys, time
from densiflow.config.settings import Settings
from densiflow.formats.files import read_files
start_s = time.process_time()
with read_files([sys.argv[1]], Settings(), time.time()) as recording:
    assert sum(len(batch.readings) for batch in recording) == int(sys.argv[2])
print(time.process_time() - start_s)
"""
TO_PARQUET = "import duckdb, sys; duckdb.read_csv(sys.argv[1]).write_parquet(sys.argv[2])"


def write(path, rows):
    """Row by row, and Parquet in another process: a child's peak memory starts at its parent's."""
    if path.suffix == ".parquet":
        write(path.with_suffix(".csv"), rows)
        subprocess.run(
            [sys.executable, "-c", TO_PARQUET, path.with_suffix(".csv"), path],
            check=True,
            stdout=subprocess.DEVNULL,
        )
        return
    each = rows // SENSORS
    place = {
        "ordered": lambda row: row,
        "grouped": lambda row: row % each * SENSORS + row // each,
        "shuffled": lambda row: row * 2_654_435_761 % rows,
    }[path.name.partition(".")[0]]
    json = path.suffix == ".jsonl"
    line = '{{"time":{},"sensor":"s{}","value":{:.2f}}}\n' if json else "{},s{},{:.2f}\n"
    with gzip.open(path, "wt", compresslevel=1) if path.suffix == ".gz" else path.open("w") as file:
        file.write("" if json else "time,sensor,value\n")
        for n in map(place, range(rows)):
            file.write(line.format(1_700_000_000 + n // SENSORS, n % SENSORS, 20 + n * n % 1009 / 200))


def cost(path, rows, replay):
    """CPU seconds and peak MiB."""
    write(path, rows)
    command = ["-m", "densiflow", "replay", path, "--out", path.parent / "out"]
    process = subprocess.Popen(
        [sys.executable, *(command if replay else ["-c", READ, path, str(rows)])], stdout=subprocess.PIPE
    )
    printed = process.stdout.read()
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        sys.exit(f"reading {path.name} failed")
    seconds = usage.ru_utime + usage.ru_stime if replay else float(printed)
    return seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=KINDS, help=", ".join(KINDS))
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the smaller file; a multiple of 100")
    parser.add_argument("--replay", action="store_true", help="measure all of replay, not only the reading")
    options = parser.parse_args()
    missed = False
    print("file             µs a row  time ratio   MiB   MiB at 10x")
    for kind in options.kinds:
        with tempfile.TemporaryDirectory() as folder:
            # The first run may compile.
            sizes = (2 * SENSORS, 2 * SENSORS, options.rows, 10 * options.rows)
            _, start, small, large = (cost(Path(folder, kind), rows, options.replay) for rows in sizes)
        ratio = (large[0] - start[0]) / (small[0] - start[0])
        miss = ratio > 13 or (kind.startswith("ordered") and large[1] > 1.15 * small[1])
        missed |= miss
        micros = (large[0] - start[0]) / sizes[-1] * 1e6
        print(f"{kind:16} {micros:8.2f} {ratio:11.1f} {small[1]:5.0f} {large[1]:12.0f}" + "  MISSED" * miss)
    sys.exit(missed)


if __name__ == "__main__":
    main()
