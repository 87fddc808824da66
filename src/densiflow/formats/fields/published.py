"""What `publish` tells a worker of a file's stream, beyond the names of its sensor and its group.

It is JSON held as text, in one field of the message, so that a worker parses it once for each stream.
"""

from contextlib import suppress

import msgspec

from densiflow.config.sources import check_labels
from densiflow.formats.fields.columns import MISSING
from densiflow.models.readings import Stream
from densiflow.models.rejections import Refusal, shown

FIELD = "densiflow"


class Published(msgspec.Struct, omit_defaults=True):
    asset: str = ""
    labels: dict[str, str] = {}
    named_group: bool = True
    """False if the group is only the file's default, which never moves a known sensor."""
    quantity: str = "value"
    group: str | None = None
    """The group before a quantity or a unit was appended. With `quantity`, it finds the settings' tables."""
    idle: bool = False
    """The message has no reading, since `when` left it out."""


def to_text(stream: Stream, idle: bool) -> str | None:
    """None if the names say it all."""
    said = Published(named_group=stream.named_group, idle=idle)
    if stream.tags:
        said.asset, said.labels = stream.tags.asset, dict(stream.tags.labels)
    if stream.lookup:
        if stream.lookup.quantity != said.quantity:  # msgspec omits a default by identity, not by equality.
            said.quantity = stream.lookup.quantity
        said.group = None if stream.lookup.group == stream.group else stream.lookup.group
    return None if said == Published() else msgspec.json.encode(said).decode()


def from_text(text: object) -> Published | None:
    """Raises Refusal."""
    if text is MISSING or text is None:
        return None
    try:
        said = msgspec.json.decode(text if type(text) is str else "", type=Published)
        said.labels = check_labels(said.labels)
    except (ValueError, RecursionError):
        raise Refusal("malformed", f"{FIELD} is {shown(text)}, which `publish` would not write") from None
    return said


def is_idle(text: object) -> bool:
    with suppress(Refusal):
        return bool((said := from_text(text)) and said.idle)
    return False
