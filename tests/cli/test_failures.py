"""A full disk, a signal or an argument that is no text ends a command with one line, and leaves no files."""

import errno
import os
import resource
import signal
import subprocess
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest

from densiflow.cli.main import main
from testkit.workers import wait_for


@pytest.fixture
def run(monkeypatch, tmp_path):
    def run(*arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["densiflow", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code

    return run


def readings(count):
    return ["sensor,time,value", *(f"s{i % 50},{1_700_000_000 + i},{i % 97}" for i in range(count))]


def start_replay(folder, **options):
    (scratch := folder / "scratch").mkdir()
    command = [sys.executable, "-m", "densiflow", "replay", "data.csv", "--out", "out"]
    variables = os.environ | {"TMPDIR": str(scratch)}
    return subprocess.Popen(command, cwd=folder, env=variables, stderr=subprocess.PIPE, text=True, **options)


def test_the_version_is_the_packages_and_heads_the_changelog(run, capsys):
    assert run("--version") == 0
    assert capsys.readouterr().out == f"densiflow {version('densiflow')}\n"
    root = Path(__file__).parents[2]
    declared = tomllib.loads((root / "pyproject.toml").read_text())["project"]["version"]
    assert (root / "CHANGELOG.md").read_text().split("\n## ")[1].split()[0] == declared


@pytest.mark.parametrize(
    "arguments",
    [
        ["show", "caf\udce9"],
        ["mute", "caf\udce9"],
        ["compare", "a", "caf\udce9"],
        ["tail", "alerts", "--app", "caf\udce9"],
    ],
)
def test_an_argument_that_is_not_utf_8_is_named(run, arguments):
    assert run(*arguments, "--broker", "127.0.0.1:1") == r"densiflow: the argument b'caf\xe9' is not UTF-8"


def test_a_command_that_workers_would_pass_over_is_not_sent(run):
    assert "more than 1024 characters" in run("mute", "a" * 2000, "--broker", "127.0.0.1:1")


def test_a_full_kernel_cache_is_named(run, write, monkeypatch, tmp_path):
    def fill(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("densiflow.local.kernels.warm_up", fill)
    said = run("replay", write(readings(10)), "--out", "out")
    assert said.startswith("densiflow: cannot store the compiled kernels") and "No space left" in said
    assert list((tmp_path / "out").iterdir()) == []


def test_no_room_for_temporary_files_is_not_blamed_on_the_input(write, tmp_path):
    write(readings(50_000))
    limit = 1 << 20, 1 << 20
    with start_replay(
        tmp_path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    ) as replay:
        (line,) = replay.stderr.read().splitlines()
    assert replay.returncode == 1 and str(tmp_path / "scratch") in line and "data.csv" not in line
    assert list(tmp_path.glob("*/*")) == []


def test_sigterm_leaves_no_partial_results(write, tmp_path):
    write(readings(50_000))
    with start_replay(tmp_path) as replay:
        wait_for(lambda: list(tmp_path.glob("out/.partial-*/*")), "the draft")
        replay.terminate()
        said = replay.stderr.read()
    assert (replay.returncode, said.splitlines()[-1]) == (
        128 + signal.SIGTERM,
        "densiflow: stopped by SIGTERM",
    )
    assert list(tmp_path.glob("*/*")) == []
