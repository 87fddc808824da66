"""The report of a real replay, against its simulated readings."""

import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from densiflow.cli.main import app
from tests.support.browsing import opened

pytestmark = pytest.mark.browser

TIMES = pd.date_range("2026-01-01", periods=6 * 288, freq="5min")
READINGS = pd.DataFrame(np.random.default_rng(0).normal(20, 1, (len(TIMES), 4)), TIMES, list("abcd"))
READINGS["d"] *= 0.9
READINGS.loc["2026-01-03", "a"] += 12


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    """Sensor a passes its limit for a day, d is 10% low, and e has no valid reading."""
    folder = tmp_path_factory.mktemp("period")
    rows = READINGS.rename_axis(index="time", columns="sensor").stack().rename("value").to_csv()
    (folder / "plant.csv").write_text(rows + "2026-01-02 00:00:00,e,inf\n")
    words = ["replay", str(folder / "plant.csv"), "--window", "1d", "--limits", "..26", "--out", str(folder)]
    words += ["--labels", "site=sensor"]
    said = CliRunner().invoke(app, words, catch_exceptions=False).output
    return (folder / "report.html").as_uri(), said


def test_it_opens_on_its_period_its_input_and_what_happened(browser, replayed):
    url, said = replayed
    with opened(browser, url, offline=True) as page:
        facts = ["2026-01-01 00:00:00 to 2026-01-06 23:55:00", "1d", "read as UTC", "plant.csv"]
        expect(page.locator("#facts dd")).to_have_text([*facts, re.search(r".* read = .*", said)[0]])
        notes = page.locator("#notes li").all_text_contents()
        assert "Every reading was rejected of e (not_finite)" in notes and all(note in said for note in notes)
        expect(page.locator('.row[data-sensor="e"]')).to_contain_text("rejected")
        expect(page.locator("#summary")).to_contain_text("in the period")
        expect(page.locator("#summary .good")).to_have_count(0)

        frame = page.locator('#timeline [aria-label="frame"]').bounding_box()
        bars = [bar.bounding_box() for bar in page.locator('#timeline [aria-label="bar"] rect').all()]
        last = max(bars, key=lambda bar: bar["x"] + bar["width"] if bar["width"] < frame["width"] / 2 else 0)
        days = 6 * (np.array([last["x"], last["x"] + last["width"]]) - frame["x"]) / frame["width"]
        assert 2 <= days[0] < 2.5 and 3 <= days[1] < 4.5
        page.mouse.click(last["x"] + 3, last["y"] + 3)
        expect(page.locator("#name")).to_have_text("a")
        page.fill("#search", "site=d")
        expect(page.locator(".row")).to_have_count(1)
        page.fill("#search", "limit")
        expect(page.locator(".row .name")).to_have_text(["a"])
        page.goto(f"{url}#sensor=e")
        expect(page.locator("#about")).to_contain_text("rejected")


def test_the_ranking_is_that_of_the_readings(browser, replayed):
    url, said = replayed
    means = READINGS.mean().sort_values()
    lowest = f"{means['d'] / means.median() - 1:+.1%}"
    assert re.search(rf"Ranking of .*\n.*\n  d .* {lowest} .* 2026-01-01 00:00", said)
    with opened(browser, url, offline=True) as page:
        expect(page.locator(".ranking a")).to_have_text(list(means.index))
        expect(page.locator(".ranking li").first).to_contain_text(lowest.replace("-", "−"))


@pytest.mark.parametrize(
    ("span", "first", "last"),
    [
        ("from=2026-01-04&to=2026-01-05", "2026-01-04", "2026-01-05"),
        ("from=2026-01-03", "2026-01-03", "2026-01-03"),
        ("from=2026-01-03T20:00&to=2026-01-04T01:00", "2026-01-03", "2026-01-04"),
        ("from=2026-01-04T01:00+02:00&to=2026-01-04T00:00Z", "2026-01-03", "2026-01-03"),
    ],
)
def test_the_span_that_is_drawn_is_the_span_that_is_named(browser, replayed, span, first, last):
    raw, end = READINGS.loc[first:last, "a"], pd.Timestamp(last) + pd.Timedelta(days=1)
    with opened(browser, f"{replayed[0]}#sensor=a&{span}", timezone_id="Asia/Tokyo") as page:
        expect(page.locator("#now .note")).to_contain_text(f"{first} 00:00:00 to {end}{len(raw)} readings")
        above = page.evaluate("cellMasses(past.of(shown.sensor, address()).earlier.shape, [26, 99], 1)[0]")
        assert above == pytest.approx((raw > 26).mean(), abs=0.02)
        median, mean = map(float, re.findall(r"about (\d+\.\d+)", page.inner_text("#now .note")))
        assert (raw < median).mean() == pytest.approx(0.5, abs=0.04) and mean == pytest.approx(
            raw.mean(), abs=0.2
        )


def test_a_wrong_span_gets_a_message_and_no_overlay(browser, replayed):
    with opened(browser, f"{replayed[0]}#sensor=a&from=2026-01-04&to=2026-01-05") as page:
        expect(page.locator("#now .note")).to_contain_text("576 readings")
        for text, message in ("2026-01-02", "must end after it starts"), ("2026-02-30", "is not a time"):
            page.fill("#to", text)
            page.press("#to", "Enter")
            expect(page.locator("#problem")).to_contain_text(message)
            expect(page.locator("#now .note")).to_contain_text("Drag to zoom")


def test_the_past_and_the_limit_are_drawn_where_they_lie(browser, replayed):
    with opened(browser, f"{replayed[0]}#sensor=a") as page:
        expect(page.locator("#past .note")).to_contain_text("high limit 26")
        line = page.locator('#past [aria-label="line"] path').last.get_attribute("d")
        xs, ys = np.array(re.findall(r"([\d.]+),([\d.]+)", line), float).T
        scaled = "([card, axis, at]) => at.map($(`${card} svg`).scale(axis).invert).map(Number)"
        times, medians = (page.evaluate(scaled, ["#past", *part]) for part in (("x", [*xs]), ("y", [*ys])))
        high = pd.to_datetime(np.array(times)[np.array(medians) > 26], unit="ms")
        assert abs(high.mean() - pd.Timestamp("2026-01-03 12:00")) < pd.Timedelta(hours=1.5)
        for card, axis in ("#now", "x"), ("#past", "y"):
            at = float(page.locator(f"{card} .limit line").get_attribute(f"{axis}1"))
            assert page.evaluate(scaled, [card, axis, [at]]) == pytest.approx([26])


def test_a_count_window_is_drawn_over_the_time_that_it_took_to_fill(browser, tmp_path):
    READINGS[["b"]].rename_axis("time").to_csv(tmp_path / "b.csv")
    words = ["replay", str(tmp_path / "b.csv"), "--window", "288", "--out", str(tmp_path)]
    CliRunner().invoke(app, words, catch_exceptions=False)
    with opened(
        browser, (tmp_path / "report.html").as_uri() + "#sensor=b&from=2026-01-03T06:00&to=2026-01-03T09:00"
    ) as page:
        expect(page.locator("#now .note")).to_contain_text(
            "2026-01-02 23:55:00 to 2026-01-03 23:55:00288 readings"
        )
        frames = page.evaluate(
            "past.of(shown.sensor, {}).withPast.frames.map((f) => [f.count, f.to - f.from])"
        )
        counts, lengths_ms = np.array(frames).T
        assert lengths_ms / 300_000 == pytest.approx(counts, abs=1.5)


def test_names_stay_text_and_the_warmest_freezer_is_shown_as_higher(browser, tmp_path):
    names, file = ["<b>a</b>", "<img src=x>", "__proto__"], tmp_path / "<b>.csv"
    freezers = -READINGS[["d", "b", "c"]].set_axis(names, axis=1)[:600]
    rows = freezers.rename_axis(index="time", columns="sensor").stack().rename("value").to_csv()
    file.write_text(rows + "2026-01-02 00:00:00,</script><b>e,inf\n")
    words = ["replay", str(file), "--window", "1d", "--limits", "..-18", "--out", str(tmp_path)]
    CliRunner().invoke(app, words, catch_exceptions=False)
    with opened(browser, (tmp_path / "report.html").as_uri(), offline=True) as page:
        expect(page.locator("#facts")).to_contain_text(file.name)
        expect(page.locator("#notes")).to_contain_text("</script><b>e")
        expect(page.locator("#timeline")).to_contain_text(names[0])
        means = freezers.mean()
        warmer = 1 - means[names[0]] / means.median()
        expect(page.locator(".ranking li").last).to_contain_text(re.compile(rf"<b>a</b>.*\+{warmer:.1%}"))
        expect(page.locator("img, b, main script")).to_have_count(0)
