"""A redraw of a sensor's page in a simulated group of 2,000: `python -m benchmarks.page_redraw`.

It times the script in Chromium, with short names and with names of 80 characters. Each redraw starts with a
new fleet list, as on the live page. A cold one has no name cut to fit yet.
"""

import shutil
import statistics
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from playwright.sync_api import sync_playwright

SENSORS, REDRAWS = 2000, 11
NAMES = {
    "short": "s{:04}".format,
    "long": "acme/north-plant/building-7/line-3/compressor-{:04}/bearing/outer/vibration-speed".format,
}
REDRAW = """async (cold) => {
    const [fleet, start] = [await source.fleet(), performance.now()];
    if (cold) list.names = new Names([]);
    list.update(fleet);
    await load();
    return performance.now() - start;
}"""


def report_of(folder, name):
    rng = np.random.default_rng(0)
    rows = [
        f"{name(i)},{1_767_225_600 + step},{rng.normal(i % 50 / 10)}"
        for step in range(50)
        for i in range(SENSORS)
    ]
    (folder / "in.csv").write_text("\n".join(["sensor,time,value", *rows]))
    subprocess.run(
        [sys.executable, "-m", "densiflow", "replay", folder / "in.csv", "--out", folder],
        check=True,
        stdout=subprocess.DEVNULL,
    )
    return (folder / "report.html").as_uri()


def main():
    print("| Names | Redraw | Cold redraw |\n|---|--:|--:|")
    with TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for kind, name in NAMES.items():
            with browser.new_page(viewport={"width": 1440, "height": 1000}, offline=True) as page:
                page.goto(f"{report_of(Path(folder), name)}#sensor={name(0)}")
                page.wait_for_selector("#matrix svg")
                times = [
                    statistics.median(page.evaluate(REDRAW, cold) for _ in range(REDRAWS))
                    for cold in (False, True)
                ]
            print(f"| {kind} | {times[0]:.0f} ms | {times[1]:.0f} ms |")


if __name__ == "__main__":
    main()
