"""Runs the `corelane` commands of docs/compaction.md as they stand there, and compares their output with the page's."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from harness import BINARY, wait_until

PAGE = Path(__file__).parents[1] / "docs/compaction.md"
# A command goes on after a backslash, and through its here-document. Its output is all up to the next one.
STEP = re.compile(r"^\$ (.*<<'END'\n(?s:.*?)^END|(?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def steps():
    blocks = re.findall(r"^```console\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL)
    return [step for block in blocks for step in STEP.findall(block)]


def by_key(text):
    """Partitions are read in any order, and the sort is stable."""
    return sorted(text.splitlines(), key=lambda line: line.partition(",")[0])


@pytest.mark.timeout(600)
def test_the_walk_through_goes_as_the_page_says(make_broker, tmp_path):
    commands = "\n".join(command for command, _ in steps())
    assert commands.index("produce") < commands.index("cleanup.policy")
    assert commands.count("# within") == 3
    assert "compaction run" not in commands
    assert "dirty.ratio" not in commands

    broker = make_broker().start()
    (tmp_path / "corelane").symlink_to(BINARY)
    addresses = {"CORELANE_BROKERS": broker.address, "CORELANE_ADMIN": f"127.0.0.1:{broker.admin_port}"}
    environment = os.environ | addresses | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}

    def run(command):
        done = subprocess.run(["sh", "-c", command], env=environment, capture_output=True, text=True, check=False)
        fails = command.endswith("# fails")
        assert done.returncode == int(fails), f"{command}\n{done.stderr}"
        return by_key(done.stderr if fails else done.stdout)

    for command, shown in steps():
        if "# within" in command:
            wait_until(lambda: run(command) == by_key(shown), f"`{command}` to print\n{shown}", timeout=180)  # noqa: B023
        else:
            printed = run(command)
            assert not shown or printed == by_key(shown), command
