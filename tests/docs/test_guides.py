"""Each guide's commands, as written, on real Kafka. The output that a guide shows must be printed."""

import json
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from testkit.workers import wait_for
from tests.support.forks import ForkedWorker, run_command

ROOT = Path(__file__).parents[2]
SETTINGS_FILE = re.compile(r"Save this as\s`(.*?)`:\n\n```toml\n(.*?)```", re.DOTALL)
COMMAND = re.compile(r"^\$ (.*)\n((?:[^$`].*\n)*)", re.MULTILINE)


def alerts_shown(lines):
    """Sensor, kind and state. An alert's moment and figures are left to the alerts' own tests."""
    return {tuple(line.partition(": ")[0].split()[2:]) for line in lines}


def alerts_printed(output):
    return {(each["sensor"], each["kind"], each["state"]) for each in map(json.loads, output.splitlines())}


def run_until_shown(arguments, shown, env, folder):
    """A question is asked again while the worker catches up. A command with no output shown runs once."""
    output = ""

    def answered():
        nonlocal output
        done = run_command(*arguments, env=env, folder=folder)
        status, output = done.returncode, done.stdout + done.stderr
        assert shown or status == 0, output
        if arguments[:2] == ["tail", "alerts"]:
            return status == 0 and alerts_shown(shown) <= alerts_printed(output)
        return status == 0 and set(shown) <= set(output.splitlines())

    wait_for(answered, lambda: f"{shown} from {arguments}, which printed:\n{output}")


@pytest.mark.parametrize("guide", ["fleet", "machine", "seasons"])
def test_a_guide_gives_the_answers_that_it_shows(guide, broker, unique, tmp_path):
    text = (ROOT / "docs" / "guides" / f"{guide}.md").read_text()
    name, settings = SETTINGS_FILE.search(text).groups()
    (tmp_path / name).write_text(settings)
    app, topic = unique(guide), unique("source")
    env = {"DENSIFLOW_BROKER": broker, "DENSIFLOW_APP": app, "DENSIFLOW_TOPIC": topic}
    own_topic = re.search(r'topic = "(.*)"', settings)[1]
    commands = [(shlex.split(command), shown) for command, shown in COMMAND.findall(text)]
    assert {"worker", "publish", "tail"} <= {words[1] for words, _ in commands}

    with ExitStack() as running:
        for words, shown in commands:
            match words:
                case ["python", script, kind, ">", file]:
                    (tmp_path / file).write_bytes(
                        subprocess.check_output([sys.executable, ROOT / script, kind])
                    )
                case ["densiflow", "broker"]:
                    pass  # The tests' shared broker stands in for it.
                case ["densiflow", "worker", "-c", file]:
                    worker = ForkedWorker(broker, app, "-c", tmp_path / file, env=env, refresh=None)
                    running.enter_context(worker).ready()
                case ["densiflow", *arguments]:
                    run_until_shown(arguments, shown.replace(own_topic, topic).splitlines(), env, tmp_path)
                case _:
                    pytest.fail(f"this test cannot run {words}")
