"""Tables of the settings that apply to nothing, as a misspelt name leaves one."""

import json
import re
from collections.abc import Iterable

from densiflow.config.settings import Settings

Tables = tuple[str | None, str | None, str | None]
"""The quantity, the group and the pattern of sensors by which a stream's tables were found."""


def unused_tables(settings: Settings, used: Iterable[Tables]) -> list[str]:
    """Their headings, as in the settings file."""
    quantities, groups, sensors = set(), set(), set()
    for quantity, group, pattern in used:
        quantities.add(quantity)
        groups |= {group, f"{group}/{quantity}"}
        sensors.add(pattern)
    for source in settings.active_sources():  # A field that an expression names has a table too.
        for path in source.operands():
            quantities |= {path, source.value_name(path), path.rpartition(".")[2]}
    return [
        f"[{kind}.{name if re.fullmatch(r'[A-Za-z0-9_-]+', name) else json.dumps(name, ensure_ascii=False)}]"
        for kind, found in (("quantities", quantities), ("groups", groups), ("sensors", sensors))
        for name in getattr(settings, kind)
        if name not in found
    ]


def notes_of_unused(settings: Settings, used: Iterable[Tables], where: str = "") -> list[str]:
    """One note, or none."""
    unused = unused_tables(settings, used)
    return [f"no sensor{where} matches the settings' {', '.join(unused)}"] if unused else []
