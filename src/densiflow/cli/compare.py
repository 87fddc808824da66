"""`densiflow compare`."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from densiflow.cli.options import KAFKA, WINDOWS, with_settings
from densiflow.cli.show import ZONE, At, From, Json, To
from densiflow.errors import DensiflowError

if TYPE_CHECKING:
    from densiflow.cli.spans import When
    from densiflow.config.settings import Settings

_BOUNDS = ("tolerance", "epsilon", "delta")


@with_settings(KAFKA, ZONE, {name: WINDOWS[name] for name in _BOUNDS})
def compare(
    settings: "Settings",
    a: Annotated[str, typer.Argument(help="SENSOR, SENSOR@TIME or SENSOR@FROM..TO.")],
    b: Annotated[str, typer.Argument(help="The same. @TIME alone is the first sensor at another time.")],
    at: At = None,
    start: From = None,
    end: To = None,
    json: Json = False,
) -> None:
    """Compare two sensors, or one at two times."""
    from dataclasses import asdict

    import msgspec

    from densiflow.cli.pairs import judge, paired_history, sentence
    from densiflow.cli.spans import figures, heading, histogram, parse_when, record_for
    from densiflow.models.records import to_json
    from densiflow.models.similarity.verdict import Bounds
    from densiflow.terminal import printable

    usual = parse_when(settings, at, start, end)
    (sensor, when), (other, other_when) = (_side(text, usual, settings) for text in (a, b))
    records = record_for(settings, sensor, when), record_for(settings, other or sensor, other_when)
    _, treatment = settings.treatment(
        settings.active_sources()[0], None, records[0].group, settings.sensor_table(sensor)
    )
    paired = paired_history(settings, *records)
    bounds = Bounds.of(treatment.epsilon, treatment.delta, treatment.tolerance)
    scores = judge(*records, paired, bounds)
    summary = sentence(*records, scores, paired, bounds)
    if json:
        found = {name: value for name, value in asdict(scores).items() if value is not None}
        sides = {side: msgspec.Raw(to_json(record)) for side, record in zip("ab", records, strict=True)}
        typer.echo(msgspec.json.encode({"summary": summary, **found, **sides}))
        return
    lines = [
        printable(summary),
        "",
        *(f"{side}  {heading(record, settings)}" for side, record in zip("AB", records, strict=True)),
        "",
        f"Scores: wasserstein {scores.wasserstein:.4g}, "
        f"absolute error {scores.absolute_error:.3f}, relative error {scores.relative_error:.3f}",
        "",
        f"{'A':>28}{'B':>16}",
        *figures(*records),
        "",
        *histogram(*records),
    ]
    typer.echo("\n".join(lines).rstrip())


def _side(text: str, usual: "When | None", settings: "Settings") -> tuple[str, "When | None"]:
    """What follows the last @ is part of the name unless it is a time."""
    from densiflow.cli.spans import parse_when
    from densiflow.library.moments import parse_time

    sensor, marked, times = text.rpartition("@")
    start, dots, end = times.partition("..")
    is_time = False
    with suppress(DensiflowError):
        is_time = bool(marked and [parse_time(part, settings.timezone) for part in (start, end) if part])
    if not is_time and (sensor or not marked):
        return text, usual
    if dots:
        return sensor, parse_when(settings, None, start or None, end or None)
    return sensor, parse_when(settings, times, None, None)
