"""Cached machine code never outlives its sources."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import densiflow

PROBE = """
from densiflow.models.jit import jit
from densiflow.models import (
    between,
)

@jit
def nesting():
    return between.NESTING
"""
ASK = "from densiflow.models.probe import nesting; print(nesting(), len(nesting.stats.cache_hits))"


def test_a_changed_constant_in_another_file_is_compiled_in(tmp_path):
    package = tmp_path / "densiflow"
    shutil.copytree(Path(densiflow.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "models/probe.py").write_text(PROBE)
    (package / "models/between.py").write_text("from densiflow.models.limits import NESTING\n")

    def value_and_cache_hits():
        env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output([sys.executable, "-c", ASK], cwd=tmp_path, env=env, text=True).split()

    assert [value_and_cache_hits(), value_and_cache_hits()] == [["32", "0"], ["32", "1"]]
    with (package / "models/limits.py").open("a") as limits:
        limits.write("NESTING = 7\n")
    assert value_and_cache_hits() == ["7", "0"]
    with (package / "models/records.py").open("a") as unrelated:
        unrelated.write("SCHEMA = 7\n")
    assert value_and_cache_hits() == ["7", "1"]


def test_the_package_imports_itself_only_in_the_way_that_the_stamp_follows():
    for source in Path(densiflow.__file__).parent.rglob("*.py"):
        assert not re.search(r"^(import densiflow|from \.)", source.read_text(), re.MULTILINE), source


def test_kernels_run_where_no_cache_folder_can_be_written(tmp_path):
    (tmp_path / "file").touch()
    # numba is left only the folder that NUMBA_CACHE_DIR names, and that cannot be made.
    nowhere = {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache"),
    }
    program = (
        "from densiflow.models import jit, partitioning as p;"
        "print(jit.can_cache(), *p.key_partitions([b'pump'], 1), jit.is_cached(p._hashes))"
    )
    result = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | nowhere, capture_output=True, text=True
    )
    assert result.stdout.split() == ["False", "0", "False"], result.stderr
