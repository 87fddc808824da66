"""The one HTML page behind both the live view and the report, with every script and style inside it."""

import base64
import hashlib
from importlib.resources import files
from string import Template

import msgspec

from densiflow.web.history import LEVELS

_SCRIPTS = (
    "format", "dom", "names", "shapes", "charts", "matrix", "list", "panels",
    "ranking", "overview", "incidents", "faults", "report", "past", "status", "source", "app",
)  # fmt: skip
_LIBRARIES = {"d3.min.js": "d3.LICENSE", "plot.umd.min.js": "plot.LICENSE"}


def render_page(report: object = None) -> bytes:
    """The page with a report's data inside it, or, with none, the page that asks the server it came from."""
    scripts = [
        f"/*\n{_static(f'vendor/{licence}')}*/\n{_static(f'vendor/{library}')}"
        for library, licence in _LIBRARIES.items()
    ]
    scripts.append('"use strict";\n' + "\n".join(_static(f"{name}.js") for name in _SCRIPTS))
    hashes = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts)
    policy = [
        "default-src 'none'",
        "script-src " + " ".join(f"'sha256-{digest}'" for digest in hashes),
        "style-src 'unsafe-inline'",
        "img-src data:",
        "connect-src " + ("'self'" if report is None else "'none'"),
    ]
    # With no "<" in it, nothing in the data can end its script element or open a comment.
    data = msgspec.json.encode({"levels": LEVELS.tolist(), "report": report}).replace(b"<", rb"\u003c")
    page = Template(_static("page.html")).substitute(
        policy="; ".join(policy),
        style=_static("page.css"),
        data=data.decode(),
        scripts="\n".join(f"<script>{script}</script>" for script in scripts),
    )
    return page.encode()


def _static(name: str) -> str:
    return (files("densiflow.web") / "static" / name).read_text(encoding="utf-8")
