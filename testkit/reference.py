"""The tables of the reference pages. `python -m testkit.reference` writes them from the code.

A page is plain Markdown. What stands between `<!-- generated: TABLE ARGUMENTS -->` and `<!-- end -->` is
replaced by that table. A setting or a record's field is described by the docstring under it.
"""

import ast
import inspect
import json
import re
from enum import EnumType
from itertools import groupby, pairwise
from pathlib import Path
from typing import Literal, NamedTuple, get_args, get_origin

import typer

from densiflow.cli.main import app
from densiflow.config.settings import Settings
from densiflow.config.units import Span, duration_text
from densiflow.models import incidents, records
from densiflow.models.alerts.constants import FITTED, Constants
from densiflow.monitoring.catalogue import markdown_table

DOCS = Path(__file__).parents[1] / "docs"
PAGES = ("settings.md", "commands.md", "records.md", "metrics.md", "alerts-method.md")
BLOCK = re.compile(r"(<!-- generated: (\w+) ?(.*?) -->\n).*?(<!-- end -->)", re.DOTALL)
COMMON_FIELDS = ("schema", "sensor", "group", "time")
"""records.md describes these once, for all records."""


class Declared(NamedTuple):
    name: str
    annotation: str
    text: str
    section: str
    """The last comment above it in its class."""


def declared(kind):
    source = inspect.getsource(kind)
    for node, following in pairwise([*ast.parse(source).body[0].body, None]):
        if isinstance(node, ast.AnnAssign) and not node.target.id.startswith("_"):
            text = following.value.value if isinstance(following, ast.Expr) else ""
            above = "\n".join(source.splitlines()[: node.lineno])
            section = ["", *re.findall(r"^    # (.*)", above, re.MULTILINE)][-1]
            yield Declared(node.target.id, ast.unparse(node.annotation), " ".join(text.split()), section)


def table(*rows):
    heading, *body = ("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows)
    return "\n".join([heading, "|---" * len(rows[0]) + "|", *body])


def listed(names):
    return ", ".join(f"`{name}`" for name in names)


def choices(annotation):
    """The words that a field can hold, if it holds nothing else."""
    if get_origin(annotation) is Literal:
        return f" One of {listed(get_args(annotation))}."
    if isinstance(annotation, EnumType):
        return f" One of {listed(annotation)}."
    parts = [part for part in get_args(annotation) if part is not type(None)]
    return choices(parts[0]) if len(parts) == 1 else ""


def default_text(field, value):
    if isinstance(value, float) and "Seconds" in field.annotation:
        value = duration_text(value)
    if isinstance(value, bool):
        value = json.dumps(value)
    if isinstance(value, list):
        return listed(value)
    return f"`{value}`" if isinstance(value, str | int | float | Span) else ""


def settings(class_name, section=""):
    """A docstring that ends in `Default: ...` says it better than the field's value can."""
    (kind,) = (base for base in Settings.__mro__ if base.__name__ == class_name)
    rows = []
    for field in declared(kind):
        if field.section == section:
            text, _, default = field.text.partition(" Default: ")
            info = kind.model_fields[field.name]
            default = default.removesuffix(".") or default_text(field, info.default)
            rows.append((listed([field.name]), default, text + choices(info.annotation)))
    return table(("Setting", "Default", "Meaning"), *rows)


def record(class_name):
    """Neighbouring fields with the same description share a row."""
    kind = getattr(records, class_name, None) or getattr(incidents, class_name)
    texts = {
        field.name: field.text.replace("None", "Null") + choices(kind.__annotations__[field.name])
        for field in declared(kind)
        if field.text or field.name not in COMMON_FIELDS
    }
    return table(("Field", "Meaning"), *((listed(names), text) for text, names in groupby(texts, texts.get)))


def commands():
    parts = []
    for name, command in typer.main.get_command(app).commands.items():
        own = inspect.signature(inspect.unwrap(command.callback)).parameters
        rows = [parameter_row(each) for each in command.params if each.name in own]
        flags = [each.opts[0] for each in command.params if each.name not in (*own, "config")]
        parts += [f"## {name}", command.help]
        parts += [table(("Argument", "Default", "Meaning"), *rows)] if rows else []
        parts += [f"[Settings](settings.md) that it takes as flags: {listed(flags)}."] if flags else []
    return "\n\n".join(parts)


def parameter_row(parameter):
    if parameter.param_type_name == "argument":
        usage = [parameter.metavar or parameter.name.upper()]
    else:
        usage = [f"{flag} {parameter.metavar or ''}".strip() for flag in parameter.opts]
        usage += parameter.secondary_opts
    if isinstance(parameter.default, bool):
        default = listed(usage[:1] if parameter.default else parameter.secondary_opts)
    else:
        default = "required" if parameter.required else listed({parameter.default} - {None})
    return listed(usage), default, (parameter.help or "") + choices(parameter.type_descriptor.annotation)


def constants():
    """A docstring begins with the unit. The last field is a switch for the benchmark."""
    rows = [
        (listed([field.name]), f"{getattr(FITTED, field.name):g}", *field.text.split(". ", 1))
        for field in declared(Constants)
    ]
    return table(("Constant", "Value", "Unit", "Meaning"), *rows[:-1])


TABLES = {
    "settings": settings,
    "record": record,
    "commands": commands,
    "metrics": markdown_table,
    "constants": constants,
}


def page_text(name):
    def fill(block):
        start, kind, arguments, end = block.groups()
        return f"{start}\n{TABLES[kind](*arguments.split(maxsplit=1))}\n\n{end}"

    return BLOCK.sub(fill, (DOCS / name).read_text(encoding="utf-8"))


if __name__ == "__main__":
    for page in PAGES:
        (DOCS / page).write_text(page_text(page), encoding="utf-8")
