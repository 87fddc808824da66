"""Alerts as version 2 of Alertmanager's API takes them."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import msgspec

from densiflow.models.incidents import asset_of
from densiflow.models.records import time_text
from densiflow.webhook.notices import Notice

PATH = "/api/v2/alerts"
REPEAT_S = 15.0
"""Alertmanager keeps alerts in memory only, so those that are firing are sent again and again."""
_VALID = timedelta(hours=1)
"""An alert outlasts an outage of the workers by this much, and then Alertmanager ends it."""
_SHOWN = timedelta(minutes=6)
"""For an alert that ended before it was sent. Alertmanager tells nobody of one that is not firing when it
looks at the alert's group, which by default it does every five minutes."""


def body(notices: Sequence[Notice], app: str, page_url: str | None, now: datetime) -> bytes:
    """An alert that comes with its end is sent once, as one that is about to end."""
    begun = {id(notice.fired) for notice in notices if notice.alert.state == "firing"}
    latest = {id(notice.fired): notice for notice in notices}
    return msgspec.json.encode(
        [_postable(one, alert in begun, app, one.link(page_url), now) for alert, one in latest.items()]
    )


def _postable(notice: Notice, with_beginning: bool, app: str, link: str, now: datetime) -> dict[str, object]:
    """Alertmanager knows an alert by its labels, so all of them come from the record that fired."""
    alert, fired = notice.alert, notice.fired
    labels = fired.labels | {
        name: getattr(fired, name) for name in ("sensor", "group", "kind", "severity", "id")
    }
    labels["asset"] = asset_of(fired)
    figures = {name: getattr(fired, name) for name in ("measure", "value", "expected")}
    annotations = {"summary": f"{fired.sensor}: {fired.kind}", "description": fired.reason}
    annotations |= {name: str(figure) for name, figure in figures.items() if figure is not None}
    # Alertmanager does not wait for the rest of a group if an alert began long ago, so its times are the wall
    # clock's. Of an alert's repeats it keeps the earliest start.
    annotations["since"], end = time_text(fired.since or fired.time), now + _VALID
    if alert.state == "resolved":
        annotations["resolution"] = alert.reason
        end = now + _SHOWN if with_beginning else now
    return {
        "labels": {"alertname": f"Densiflow{fired.kind.capitalize()}", "app": app, **labels},
        "annotations": annotations | ({"link": link} if link else {}),
        "generatorURL": link,
        "startsAt": now,
        "endsAt": end,
    }
