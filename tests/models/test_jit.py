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


def copy_of_package(folder):
    source, ignore = Path(densiflow.__file__).parent, shutil.ignore_patterns("__pycache__")
    return shutil.copytree(source, folder / "densiflow", ignore=ignore)


def output_of(program, folder, env):
    command, env = [sys.executable, "-c", program], os.environ | env | {"NUMBA_DISABLE_JIT": "0"}
    return subprocess.check_output(command, cwd=folder, env=env, text=True).split()


def test_a_changed_constant_in_another_file_is_compiled_in(tmp_path):
    package = copy_of_package(tmp_path)
    (package / "models/probe.py").write_text(PROBE)
    (package / "models/between.py").write_text("from densiflow.models.limits import NESTING\n")

    def value_and_cache_hits():
        return output_of(ASK, tmp_path, {"NUMBA_CACHE_DIR": str(tmp_path / "cache")})

    assert [value_and_cache_hits(), value_and_cache_hits()] == [["32", "0"], ["32", "1"]]
    with (package / "models/limits.py").open("a") as limits:
        limits.write("NESTING = 7\n")
    assert value_and_cache_hits() == ["7", "0"]
    with (package / "models/records.py").open("a") as unrelated:
        unrelated.write("SCHEMA = 7\n")
    assert value_and_cache_hits() == ["7", "1"]


def test_code_that_was_cached_for_a_type_since_renamed_is_passed_over(tmp_path):
    probe = copy_of_package(tmp_path) / "models/probe.py"
    source = (
        "from collections import namedtuple\n"
        "from densiflow.models.jit import jit\n"
        "NAME = namedtuple('NAME', 'low high')\n"
        "@jit\n"
        "def width(span): return span.high - span.low\n"
    )
    for name in ("Span", "Interval"):
        probe.write_text(source.replace("NAME", name))
        program = f"from densiflow.models.probe import *; print(width({name}(2, 5)))"
        assert output_of(program, tmp_path, {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}) == ["3"]


def test_the_package_imports_itself_only_in_the_way_that_the_stamp_follows():
    for source in Path(densiflow.__file__).parent.rglob("*.py"):
        assert not re.search(r"^(import densiflow|from \.)", source.read_text(), re.MULTILINE), source


def test_kernels_run_where_no_cache_folder_can_be_written(tmp_path):
    package = copy_of_package(tmp_path)
    # A file stands where each of numba's folders would be made.
    for folder in (package / "models/__pycache__", tmp_path / "file"):
        folder.touch()
    nowhere = dict.fromkeys(["NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"], str(tmp_path / "file"))
    program = (
        "from densiflow.models import compile_cache as c, partitioning as p;"
        "c.note_compiled(p.key_partitions);"
        "print(c.can_cache(), *p.key_partitions([b'pump'], 1), c.was_compiled(p.key_partitions))"
    )
    assert output_of(program, tmp_path, nowhere) == ["False", "0", "False"]


def test_a_finished_compilation_is_known_until_a_source_changes(tmp_path):
    package, env = copy_of_package(tmp_path), {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    program = (
        "from densiflow.models import compile_cache as c, partitioning as p;"
        "print(c.was_compiled(p.key_partitions)); c.note_compiled(p.key_partitions);"
        "print(c.was_compiled(p.key_partitions))"
    )
    assert output_of(program, tmp_path, env) == ["False", "True"]
    with (package / "models/arrays.py").open("a") as imported:
        imported.write("TINY = 0.0\n")
    assert output_of(program, tmp_path, env) == ["False", "True"]
