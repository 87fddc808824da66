"""The reference pages say what the code says."""

import msgspec
import pytest

from densiflow.config.settings import Settings
from densiflow.config.sources import Source, Treatment
from densiflow.models import records
from densiflow.models.incidents import IncidentRecord
from testkit.reference import COMMON_FIELDS, DOCS, PAGES, declared, page_text

RECORDS = [kind for kind in vars(records).values() if isinstance(kind, type(msgspec.Struct))]


@pytest.mark.parametrize("page", PAGES)
def test_the_committed_page_is_current(page):
    committed = (DOCS / page).read_text(encoding="utf-8")
    assert "<!-- generated: " in committed
    assert committed == page_text(page), "run python -m testkit.reference"


@pytest.mark.parametrize("kind", [Treatment, Source, Settings, IncidentRecord, *RECORDS])
def test_every_field_has_a_docstring(kind):
    assert {field.name for field in declared(kind) if not field.text} <= set(COMMON_FIELDS)
