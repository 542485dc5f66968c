"""The command line's client commands, aimed at a broker or a cluster."""

import json
import subprocess

from .broker import BINARY
from .raw_client import Topic, unique_name


class Cli:
    def __init__(self, broker, cleanup, directory):
        self.broker, self.cleanup, self.directory = broker, cleanup, directory

    def command(self, arguments):
        return [BINARY, *map(str, arguments), "--brokers", self.broker.address]

    def run(self, *arguments, stdin=b""):
        return subprocess.run(self.command(arguments), input=stdin, capture_output=True, timeout=120, check=False)

    def ok(self, *arguments, stdin=b""):
        done = self.run(*arguments, stdin=stdin)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def fails(self, *arguments, stdin=b""):
        """The one line that explains a failure."""
        done = self.run(*arguments, stdin=stdin)
        assert (done.returncode, done.stderr.count(b"\n")) == (1, 1), done.stderr
        return done.stderr.decode()

    def json(self, *arguments):
        return json.loads(self.ok(*arguments, "--json"))

    def numbers(self, *arguments):
        return [int(line) for line in self.ok("consume", *arguments).split()]

    def topic(self, *settings, partitions=1):
        name = unique_name("cli")
        self.ok("topic", "create", name, "--partitions", partitions, *(f"--set={setting}" for setting in settings))
        return Topic(name, None, partitions)

    def spawn(self, *arguments, **streams):
        process = self.cleanup.enter_context(subprocess.Popen(self.command(arguments), **streams))
        self.cleanup.callback(process.kill)
        return process

    def follow(self, *arguments):
        """Starts a consumer. Returns it, and a function that gives the numbers it has printed."""
        path = self.directory / unique_name("out")
        with path.open("wb") as out:
            process = self.spawn("consume", *arguments, stdout=out)
        return process, lambda: [int(line) for line in path.read_bytes().split(b"\n")[:-1]]

    def shares(self, group):
        """How many partitions each member has, once the group is stable."""
        found = json.loads(self.run("group", "describe", group, "--json").stdout or "{}")
        stable = found.get("state") == "Stable"
        return sorted(len(member["partitions"]) for member in found["members"]) if stable else None
