import re
import subprocess
import sys

import numpy as np
import pytest
from msgspec.structs import replace
from playwright.sync_api import expect
from scipy.spatial.distance import squareform
from scipy.stats import norm

from densiflow import Window
from densiflow.models.backtest import backtest
from densiflow.models.records import AlertRecord
from densiflow.web.html_report import About, Report
from densiflow.web.known_faults import known_faults
from testkit.encoded import encoded
from tests.support.browsing import opened
from tests.support.records import (
    LEVELS,
    START,
    Z,
    alert,
    density,
    group_record,
    renamed,
    similarity,
    small_fleet,
)

pytestmark = pytest.mark.browser


@pytest.fixture
def report(browser, tmp_path):
    def open_report(records, hash="", about=None, **options):
        writer = Report()
        for record in records:
            writer.add_alert(record) if isinstance(record, AlertRecord) else writer.add_all(encoded(record))
        writer.write(tmp_path / "report.html", about or About(), [], [])
        return opened(browser, (tmp_path / "report.html").as_uri() + f"#{hash}", offline=True, **options)

    return open_report


def ticks(page, card, axis="x"):
    labels = page.locator(f'#{card} [aria-label="{axis}-axis tick label"] text').all_text_contents()
    return [float(label.replace("−", "-").replace(",", "")) for label in labels]


def choose(page, name):
    page.fill("#search", name)
    page.press("#search", "Enter")
    expect(page.locator("#name")).to_have_text(name)


def test_it_opens_on_the_groups_with_their_clusters_and_odd_ones(report):
    with report(small_fleet()) as page:
        expect(page.locator("#groups h3")).to_have_text(["pumps6 sensors1 alerting", "weather1 sensor"])
        expect(page.locator("#alerting")).to_contain_text("pump-4peer4.0 above its peers")
        lines = [
            "All 6 together",
            "3 alike, median 20.2pump-1pump-3pump-5",
            "2 alike, median 24.3pump-2pump-6",
            "1 like no otherpump-4",
        ]
        expect(page.locator("#groups li")).to_have_text(lines)
        assert min(ticks(page, "groups")) <= 20 and max(ticks(page, "groups")) >= 35
        curves = page.locator("#groups section").first.locator('[aria-label="line"]').all()
        beneath, *clusters, odd = (curve.get_attribute("stroke") for curve in curves)
        assert (beneath, len(set(clusters)), odd) == ("var(--accent)", 2, "var(--text)")
        page.locator("#groups a", has_text="pump-6").click()
        expect(page.locator("#name")).to_have_text("pump-6")
        page.click("#home")
        expect(page.locator("#groups")).to_be_visible()


def test_many_groups_come_a_few_at_a_time(report):
    with report([*(density(str(i), group=f"g{i}") for i in range(30)), alert("29", group="g29")]) as page:
        expect(page.locator("#groups h3 a")).to_have_text(["g29", *(f"g{i}" for i in range(11))])
        page.click("#more")
        expect(page.locator("#groups section")).to_have_count(30)


def test_a_dragged_span_is_laid_over_the_present(report):
    with report(small_fleet(), hash="sensor=pump-4") as page:
        page.locator("#past svg").scroll_into_view_if_needed()
        box = page.locator("#past svg").bounding_box()
        page.mouse.move(box["x"] + 0.15 * box["width"], box["y"] + 100)
        page.mouse.down()
        page.mouse.move(box["x"] + 0.5 * box["width"], box["y"] + 100)
        page.mouse.up()
        expect(page.locator("#now .note")).to_contain_text("in the nearest snapshot")
        assert min(ticks(page, "now")) < 24 and max(ticks(page, "now")) > 33
        masses = page.evaluate("cellMasses(past.of(shown.sensor, address()).earlier.shape, [22.3, 26.3], 4)")
        assert masses == pytest.approx(np.diff(norm.cdf(np.arange(-2, 3))), abs=0.03)
        page.fill("#from", "2025-01-01T00:00")
        page.fill("#to", "2025-01-02T00:00")
        page.press("#to", "Enter")
        expect(page.locator("#now .note")).to_contain_text("Nothing is stored")
        page.click("#clear")
        expect(page.locator("#now .note")).to_contain_text("Drag to zoom")


def test_an_alerting_sensor_has_every_view(report):
    with report(small_fleet()) as page:
        page.click("#alerting a")
        expect(page.locator("#name")).to_have_text("pump-4")
        expect(page.locator(".row").first).to_contain_text("pump-4peer")
        expect(page.locator("#summary")).to_contain_text(
            "7 sensors in 2 groups1 alert in the period1 alerting at the end"
        )
        expect(page.locator("#firing")).to_contain_text("4.0 above its peers")
        assert 28 < min(ticks(page, "now")) < 33 < max(ticks(page, "now")) < 38
        assert min(ticks(page, "peers")) < 23 and min(ticks(page, "past", "y")) < 24
        expect(page.locator("#peers .key")).to_have_text(["pump-4", "pump-6", "pump-2"])
        for card in ("now", "peers", "past"):
            expect(page.locator(f'#{card} [aria-label$="-axis label"]')).to_have_count(2)

        labels = page.locator('#matrix [aria-label="y-axis tick label"] text').all()
        order = [label.text_content() for label in sorted(labels, key=lambda one: one.bounding_box()["y"])]
        assert order == ["pump-1", "pump-3", "pump-5", "pump-2", "pump-6", "pump-4"]


def test_search_keys_links_and_the_matrix_all_choose_a_sensor(report):
    with report(small_fleet(), hash="sensor=pump-4") as page:
        page.locator("#neighbours a", has_text="pump-6").click()
        expect(page.locator("#name")).to_have_text("pump-6")
        page.locator('#matrix [aria-label="cell"] rect').nth(1).click()
        expect(page.locator("#name")).to_have_text("pump-1")
        page.press("#fleet", "ArrowDown")
        expect(page.locator("#name")).to_have_text("pump-2")
        page.fill("#search", "WEATHER")
        expect(page.locator(".row")).to_have_count(1)
        page.click(".row")
        expect(page.locator("#now")).to_contain_text("Share at one exact value")
        expect(page.locator("#matrix")).to_contain_text("alone in its group")
        page.go_back()
        expect(page.locator("#name")).to_have_text("pump-2")


def test_an_outlier_does_not_flatten_the_density_and_zoom_reaches_it(report):
    with report([density("a", np.append(20 + Z / 10, [65535] * 20), bins=256)]) as page:
        expect(page.locator("#now .note")).to_contain_text("of readings lie outside")
        assert max(ticks(page, "now")) < 22
        page.click("#zoom")
        assert max(ticks(page, "now")) >= 60_000
        box = page.locator("#now svg").bounding_box()
        page.mouse.move(box["x"] + 100, box["y"] + 100)
        page.mouse.down()
        page.mouse.move(box["x"] + 200, box["y"] + 100)
        page.mouse.up()
        assert 1000 < max(ticks(page, "now")) < 30_000


def test_rounded_readings_are_drawn_as_a_curve_and_only_a_heavy_value_as_a_stem(report):
    samples = np.append(np.round(20 + Z, 1), [15.0] * 500)
    values, counts = np.unique(samples, return_counts=True)
    atoms = list(zip(values.tolist(), (counts / len(samples)).tolist(), strict=True))
    with report([renamed(density("", samples), "a", edges=[15.0], mass=[], atoms=atoms)]) as page:
        expect(page.locator('#now [aria-label="dot"] circle')).to_have_count(1)
        masses = page.evaluate("cellMasses(uncrowded(shown.sensor.shape, [10, 30]), [16, 24], 8)")
        assert masses == pytest.approx(0.8 * np.diff(norm.cdf(np.arange(-4, 5))), abs=0.02)


def test_light_and_dark(report):
    def brightness():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return np.mean([int(part) for part in re.findall(r"\d+", colour)])

    with report(small_fleet(), color_scheme="dark") as page:
        assert brightness() < 50
        page.click("#theme")
        assert brightness() > 200


def test_awkward_densities_are_drawn_with_distinct_ticks(report):
    shapes = {"one": [21.5], "zero": [0.0], "tiny": 1e-9 * Z, "huge": 1e29 * Z, "offset": 1e9 + Z / 1000}
    shapes |= {"atoms": [0] * 95 + [400] * 5, "twins": [7.4, np.nextafter(7.4, 8)]}
    with report(density(name, values, at=at) for name, values in shapes.items() for at in (0, 60)) as page:
        for name in shapes:
            choose(page, name)
            for found in (ticks(page, "now"), ticks(page, "past", "y")):
                assert len(set(found)) == len(found) >= 2, name
            assert not re.search("NaN|undefined|Infinity", page.inner_text("body")), name


def test_angles_around_north_are_drawn_side_by_side(report):
    record = renamed(density("", np.tile([358.0, 359, 0, 1, 2], 9), period=360.0), "vane", mean=0.0)
    with report([record]) as page:
        expect(page.locator('#now [aria-label="dot"] circle')).to_have_count(5)
        assert ticks(page, "now") == [358, 359, 0, 1, 2]


def test_names_stay_text(report):
    names = [
        "</script><script>alert(1)</script>",
        "<img src=x onerror=alert(1)>",
        "<!--<script>",
        "__proto__",
    ]
    names += ["${data} $policy &amp; #?%é😀", "<b>x</b>", "x" * 256]
    group = "<i>group</i>"
    records = [density(name, Z + i, group=group, at=at) for i, name in enumerate(names) for at in (0, 60)]
    records += [similarity(name, dict.fromkeys(set(names) - {name}, 1.0), group=group) for name in names]
    records += [alert(name, group=group, reason=f"<b>{name}</b>") for name in names]
    with report(
        [*records, group_record(group, [dict.fromkeys(names[:4], Z)], dict.fromkeys(names[4:], Z))]
    ) as page:
        expect(page.locator("#groups")).to_contain_text(group)
        for name in names:
            page.locator("#rows").get_by_title(name, exact=True).click()
            expect(page.locator("#name")).to_have_text(name)
            expect(page.locator("#firing")).to_contain_text(f"<b>{name}</b>")
        page.locator('#matrix [aria-label="cell"] rect').nth(5 * 7 + 5).hover()
        expect(page.locator('#matrix [aria-label="tip"]')).to_contain_text("<b>x</b>")
        expect(page.locator("img, b, :is(main, nav) script")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == 1440


def test_ten_thousand_sensors(report, tmp_path):
    templates = [density("", Z + i / 10, bins=128) for i in range(50)]

    def records():
        for i in range(10_000):
            yield renamed(templates[i % 50], f"s{i}")
            yield similarity(f"s{i}", {f"s{(i + 50 * k) % 10_000}": 0.1 for k in range(1, 11)})
        yield alert("s9876")

    with report(records()) as page:
        assert (tmp_path / "report.html").stat().st_size < 15e6
        page.click("#alerting a")
        expect(page.locator("#name")).to_have_text("s9876")
        expect(page.locator("#matrix .note")).to_contain_text("100 of 10,000 sensors")
        page.evaluate("document.querySelector('#fleet').scrollTop = 1e9")
        expect(page.locator(".row").last).to_have_attribute("data-sensor", "s9999")
        assert page.locator(".row").count() < 40
        choose(page, "s7777")
        assert min(ticks(page, "now")) < 2.7 < max(ticks(page, "now"))

        matrix = page.evaluate("shown.matrix")
        own = squareform(matrix["distances"])[matrix["sensors"].index("s7777")]
        assert own == pytest.approx(
            [abs(int(name[1:]) % 50 - 27) / 10 for name in matrix["sensors"]], abs=0.01
        )
        page.fill("#search", "")
        page.locator("#neighbours a", has_text="s7827").click()
        expect(page.locator('.row[data-sensor="s7827"]')).to_be_in_viewport()


def test_a_report_of_nothing_says_so(report):
    with report([]) as page:
        expect(page.locator("#empty")).to_have_text("No readings were accepted.")


def test_the_exact_match_comes_first(report):
    records = [density(f"s-{i}", [1.0]) for i in range(1, 1300)]
    with report([*records, alert("s-120"), density("plant/s-7/oil"), density("S-12")]) as page:
        for name in ("s-12", "s-120", "s-1", "S-12"):
            choose(page, name)
        page.fill("#search", "s-7")
        expect(page.locator(".row").nth(1)).to_have_attribute("data-sensor", "plant/s-7/oil")


def test_every_part_of_a_matrix_cell_opens_its_row(report):
    order = ["pump-1", "pump-3", "pump-5", "pump-2", "pump-6", "pump-4"]
    with report(small_fleet(), hash="sensor=pump-4") as page:
        for row, down in [(1, 0.1), (4, 0.3), (0, 0.05), (2, 0.95), (5, 0.45)]:
            box = page.locator('#matrix [aria-label="cell"] rect').nth(6 * row + 2).bounding_box()
            x, y = box["x"] + box["width"] / 2, box["y"] + down * box["height"]
            page.mouse.move(x, y, steps=3)
            expect(page.locator('#matrix [aria-label="tip"]')).to_contain_text(order[row])
            page.mouse.click(x, y)
            expect(page.locator("#name")).to_have_text(order[row])


LONG_NAMES = {
    "middle": [f"acme/plant/building-7/line-3/compressor-{i:02}/vibration" for i in range(1, 7)],
    "twice": [f"acme/plant/building-{i}/line-3/compressor-0{j}/vibration" for i in (7, 8) for j in (1, 2, 3)],
    "start": [f"{site}.compressor-hall.north-wing.bearing-temperature-outer" for site in "abcdef"],
    "serial": [f"eui-70b3d57ed0049a{i}c70b3d57ed0049a1c-70b3d57ed0049a1c" for i in range(6)],
}


def long_fleet(names):
    reason = "Reads 20% less than its peers: 61.2 where 76.5 is expected, and has done so since the morning."
    yield from (density(name, 1e4 + Z + i, at=at) for i, name in enumerate(names) for at in (0, 900, 1800))
    yield from (similarity(name, dict.fromkeys(set(names) - {name}, 1.0)) for name in names)
    yield group_record("pumps", [dict.fromkeys(names[1:], 1e4 + Z)], {names[0]: 1e4 + Z})
    yield from (alert(names[0], kind, reason=reason, at=900) for kind in ("peer", "spike", "limit"))


@pytest.mark.parametrize("names", LONG_NAMES.values(), ids=LONG_NAMES)
def test_long_names_show_the_part_that_differs(report, names):
    with report(long_fleet(names), hash=f"sensor={names[0]}") as page:
        expect(page.locator("#name")).to_have_text(names[0])
        for labels in (".row .name", '#matrix [aria-label="y-axis tick label"] text', "#peers .key"):
            texts = page.locator(labels).all_text_contents()
            assert len(set(texts)) == len(texts) >= 5, texts
        assert page.locator(".row .name").evaluate_all(
            "all => all.every(n => n.scrollWidth <= n.clientWidth)"
        )


# Slanted labels are compared across their slant.
OVERPRINTED = """() => [...document.querySelectorAll('[aria-label$="tick label"]')].flatMap((axis) => {
    const labels = [...axis.querySelectorAll("text")];
    const clash = (one, other) => {
        const [a, b] = [one.getBoundingClientRect(), other.getBoundingClientRect()];
        const slant = Math.abs(one.getCTM().b);
        if (slant) return slant * Math.abs(a.right - b.right) < 11;
        return a.left < b.right && b.left < a.right && a.top + 1 < b.bottom && b.top + 1 < a.bottom;
    };
    return labels.filter((one, i) => labels.slice(i + 1).some((other) => clash(one, other)));
}).map((label) => label.textContent)"""


@pytest.mark.parametrize("width", [390, 730, 900, 1120, 1440])
def test_it_is_readable_at_any_width(report, width):
    names = [f"acme/plant/building-7/line-3/compressor-{i:02}/vibration" for i in range(30)]
    with report(
        long_fleet(names), hash=f"sensor={names[0]}", viewport={"width": width, "height": 900}
    ) as page:
        expect(page.locator("#name")).to_have_text(names[0])
        assert page.evaluate(OVERPRINTED) == []
        for part in ("html", "main", "#neighbours .table", "#alerts .table"):
            assert page.locator(part).evaluate("part => part.scrollWidth <= part.clientWidth"), part
        for text in ("#firing .badge + span", "#alerts td:last-child", "#neighbours td:first-child"):
            assert page.locator(text).first.bounding_box()["width"] > 250, text
        page.click("#home")
        expect(page.locator("#groups svg")).to_be_visible()
        assert page.locator("html, main").evaluate_all(
            "all => all.every(n => n.scrollWidth <= n.clientWidth)"
        )


def figures(page):
    terms, texts = (page.locator(f"#figures {tag}").all_text_contents() for tag in ("dt", "dd"))
    return dict(zip(terms, texts, strict=True))


def test_the_heading_agrees_with_the_readings(report):
    def snapshot(name, values, **options):
        window = Window(10_000, **options)
        window.feed(values)
        return renamed(window.snapshot(), name, group=name)

    modes = np.concatenate([np.linspace(50, 59, 1000), np.linspace(70, 80, 1000)])
    records = [
        snapshot("modes", modes),
        snapshot("wide", np.geomspace(10, 5e6, 2000)),
        snapshot("vane", np.linspace(-10, 10, 2001) % 360, period=360),
    ]
    with report(records) as page:
        choose(page, "modes")
        assert figures(page)["Median"] == page.inner_text(".row .median") == "64.5"
        choose(page, "wide")
        assert figures(page)["Range"] == "10.0 to 5,000,000"
        choose(page, "vane")
        arc = [float(end) for end in figures(page)["Middle 98%"].split(" to ")]
        assert arc == pytest.approx([350.2, 9.8], abs=0.3) and "Range" not in figures(page)


def test_severity_weight_and_limits_are_shown(report):
    heater = renamed(density(""), "heater", weight="time", beyond={"high": 0.125})
    spike = renamed(alert("", "spike"), "heater", severity="critical")
    with report(
        [density("a"), alert("a"), heater, alert("heater", "limit"), spike], hash="sensor=heater"
    ) as page:
        expect(page.locator(".row").first).to_contain_text("heaterlimitspike")
        expect(page.locator(".banner.critical")).to_contain_text(["spike"])
        expect(page.locator(".banner small")).to_contain_text(["warning", "critical"])
        expect(page.locator("#about")).to_contain_text("weighted by how long it held")
        assert figures(page)["Above limit"] == "12.5%" and "Below limit" not in figures(page)


def test_the_commands_report_has_its_groups(browser, write, tmp_path):
    rows = [f"s{i % 4},{i},{Z[i] + 50 * (i % 4 == 3)}" for i in range(2000)]
    command = [
        sys.executable,
        "-m",
        "densiflow",
        "replay",
        write(["sensor,time,value", *rows]),
        "--out",
        tmp_path,
    ]
    subprocess.run(command, check=True)
    with opened(browser, (tmp_path / "report.html").as_uri(), offline=True) as page:
        expect(page.locator("#groups li")).to_contain_text(["3 alike", "1 like no others3"])


def test_compass_points_fill_the_circle_and_north_is_one_place_in_the_list(report):
    points, north = np.tile(np.arange(16) * 22.5, 20), {"west": [358.0], "east": [2.0], "south": [170.0]}
    quantiles = dict(zip(LEVELS, [157.5, 180, 247.5, 337.5, 67.5, 135, 135], strict=True))
    card = replace(group_record("pumps", [{"all": points}], {}), period=360.0, quantiles=quantiles)
    with report([*(density(name, at, period=360.0) for name, at in north.items()), card]) as page:
        expect(page.locator('#groups [aria-label="dot"] circle')).to_have_count(16)
        west, east, south = (
            page.locator(f'[data-sensor="{name}"] .half').bounding_box()["x"] for name in north
        )
        assert 0 < east - west < abs(south - east) / 10


def test_a_card_has_a_curve_for_each_label_and_a_stray_reading_is_a_short_stem(report):
    alike, odd = dict.fromkeys("abcd", Z), {"e": Z + 5}
    card = group_record("pumps", [alike], odd)
    card.atoms, card.mass = [(2.0, 0.002)], [0.998 * mass for mass in card.mass]
    with report([*(density(name, values) for name, values in (alike | odd).items()), card]) as page:
        expect(page.locator("#groups .key")).to_contain_text(["All 5", "4 alike", "1 like no other"])
        peaks = []
        for curve in page.locator('#groups [aria-label="line"] path').all():
            xs, ys = np.array(re.findall(r"([\d.]+),([\d.]+)", curve.get_attribute("d")), float).T
            centre = np.average(xs, weights=ys.max() - ys)
            peaks.append(page.evaluate("(x) => $('#groups svg').scale('x').invert(x)", centre))
        assert peaks == pytest.approx([1, 0, 5], abs=0.15)
        stem, chart = (page.locator(f"#groups {part}").bounding_box() for part in ("circle", "svg"))
        assert stem["y"] > chart["y"] + 0.7 * chart["height"]


def test_enter_on_the_overview_opens_it_and_a_peer_opens_at_its_heading(report):
    with report(small_fleet(), hash="sensor=pump-4", viewport={"width": 1440, "height": 600}) as page:
        expect(page.locator("#neighbours strong")).to_have_text(
            page.locator("#neighbours th").all_text_contents()[1:]
        )
        page.locator("#neighbours a", has_text="pump-6").click()
        expect(page.locator("#name")).to_have_text("pump-6")
        expect(page.locator("#name")).to_be_in_viewport()
        page.press("#home", "Enter")
        expect(page.locator("#groups")).to_be_visible()


def test_the_newest_alerts_have_the_banners_and_a_selection_does_not_blank_the_list(report):
    records = [*(density(f"s{i}") for i in range(200)), *(alert(f"s{i}", at=i) for i in range(7))]
    with report(records) as page:
        expect(page.locator("#alerting a")).to_have_text(["s6", "s5", "s4", "s3", "s2"])
        page.evaluate("getSelection().selectAllChildren(document.body); $('#fleet').scrollTop = 1e9")
        expect(page.locator(".row .name").last).to_have_text("s199")


def test_a_limit_banner_gives_the_newest_figure_and_severity(report):
    fired = alert("a", "limit", at=60, reason="5.6% of the window is above 80.")
    newest = replace(density("a", at=600), beyond={"low": 0.0, "high": 0.72}, limits={"low": 0, "high": 80})
    with report([density("a"), density("b"), fired, replace(fired, severity="critical"), newest]) as page:
        text = "At the end 72% of the window is above 80. When it fired: 5.6%"
        expect(page.locator("#alerting .critical.banner")).to_contain_text(text)
        choose(page, "a")
        expect(page.locator("#firing")).to_contain_text(text)


def test_known_faults_are_listed_and_marked(report):
    sensors = dict.fromkeys(["pump-4", "rain"], (START, START + 1140, 3, ""))
    faults = [
        ("pump-4*", START + 700, START + 1000),
        ("rain", START + 100, START + 300),
        ("<b>", START, START),
    ]
    result = backtest([(START + 780, np.inf, "pump-4")], faults, sensors)
    about = About(period=(START, START + 1140), truth=known_faults(result.outcomes, "1 of 2 caught", sensors))
    with report(small_fleet(), about=about) as page:
        expect(page.locator("#truth .badge")).to_have_text(["no sensor matches", "missed", "caught"])
        expect(page.locator("#truth")).to_contain_text("80 s after its start, on pump-4")
        expect(page.locator("#timeline .fault rect")).to_have_count(2)
        page.locator("#truth a", has_text="rain").click()
        expect(page.locator("#past .fault rect")).to_have_count(1)
        expect(page.locator("#past .note")).to_contain_text("known fault, missed")
