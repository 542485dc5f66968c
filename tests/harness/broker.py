"""A `corelane serve` process with a directory and ports of its own."""

import contextlib
import os
import random
import signal
import socket
import subprocess
from pathlib import Path

from .raw_client import RawClient
from .waiting import wait_until

BINARY = Path(os.environ.get("CORELANE") or Path(__file__).parents[2] / "target/release/corelane").resolve()
_handed_out = set()
# Each of pytest-xdist's workers has a range of its own.
_FIRST_PORT = 10_000 + 2000 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 5)


def unused_port():
    """A port that outgoing connections never take, so that it is still free when a broker restarts."""
    while True:
        port = random.SystemRandom().randrange(_FIRST_PORT, _FIRST_PORT + 2000)
        if port not in _handed_out:
            _handed_out.add(port)
            with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
                return port


def run_cli(*arguments, stdin=None):
    """Runs the binary to its end, and returns the `CompletedProcess` with its output as text."""
    command = [BINARY, *map(str, arguments)]
    return subprocess.run(command, input=stdin or "", capture_output=True, text=True, timeout=120, check=False)


class Broker:
    """`settings` are read at each start, and `None` leaves one out. `wrapper` is a command that executes the broker's.

    Leaving its `with` block kills it, and fails if it panicked or died unasked.
    """

    def __init__(self, home, settings=None, *, wrapper=(), binary=BINARY, host="127.0.0.1"):
        home.mkdir(parents=True, exist_ok=True)
        self.home, self.wrapper, self.binary, self.host = home, wrapper, binary, host
        self.data_dir, self.log_file = home / "data", home / "stderr.log"
        self.port, self.admin_port, self.controller_port = unused_port(), unused_port(), unused_port()
        self.address = f"{host}:{self.port}"
        self.process = None
        self.settings = {
            "node.id": 1,
            "process.roles": "broker,controller",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://127.0.0.1:{self.controller_port}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@127.0.0.1:{self.controller_port}",
            "admin.listener": f"127.0.0.1:{self.admin_port}",
            "log.dirs": self.data_dir,
            "shard.count": 2,
            "group.initial.rebalance.delay.ms": 0,
            "offsets.topic.num.partitions": 4,
            "transaction.state.log.num.partitions": 4,
        } | (settings or {})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        status = self.process and self.process.poll()
        self.kill()
        assert status is None, f"the broker died with status {status}:\n{self.log()[-4000:]}"
        assert "panicked" not in self.log(), self.log()[-4000:]

    @property
    def node_id(self):
        return self.settings["node.id"]

    def write_settings(self):
        config = self.home / "server.properties"
        config.write_text("".join(f"{name}={value}\n" for name, value in self.settings.items() if value is not None))
        return config

    def spawn(self):
        assert self.process is None, "the broker is already running"
        command = [*self.wrapper, self.binary, "serve", "--config", self.write_settings()]
        with self.log_file.open("a") as log:
            self.process = subprocess.Popen(command, cwd=self.home, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def start(self):
        """Returns the broker once it lists itself in Metadata."""
        self.spawn()
        wait_until(lambda: self.port in [broker.port for broker in self._listed()], "the broker to serve")
        return self

    @contextlib.contextmanager
    def starting(self):
        """Starts a broker that has run before, and holds it up at its data directory until the block ends."""
        identity = self.data_dir / "corelane.properties"
        contents = identity.read_bytes()
        identity.unlink()
        os.mkfifo(identity)
        self.spawn()
        with identity.open("wb") as pipe:
            yield
            pipe.write(contents)

    def start_and_fail(self):
        """Returns the exit status and the output of a start that is meant to be refused."""
        earlier = len(self.log())
        self.spawn()
        return self._reap(), self.log()[earlier:]

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        status = self._reap()
        assert status == 0, f"status {status} after {how.name}:\n{self.log()[-4000:]}"

    def kill(self):
        if self.process:
            self.process.kill()
            self._reap()

    def restart(self, *, crash=False):
        self.kill() if crash else self.stop()
        return self.start()

    def connect(self, **options):
        logged_before = self.log_file.stat().st_size if self.log_file.exists() else 0
        client = RawClient(self.port, host=self.host, **options)
        client.logged_before = logged_before
        return client

    def listed_brokers(self):
        """The ids in its Metadata; none while it starts."""
        return {broker.node_id for broker in self._listed()}

    def live_brokers(self):
        """Those that are not fenced. Metadata lists a broker for a moment longer."""
        return {broker.broker_id for broker in self._brokers_in("describe_cluster", 1)}

    def log(self):
        return self.log_file.read_text(errors="replace") if self.log_file.exists() else ""

    def log_lines_about(self, connection):
        """The lines that name a client's address since it connected: an earlier client may have had its port."""
        lines = self.log_file.read_bytes()[connection.logged_before :].decode(errors="replace").splitlines()
        return [line for line in lines if f"127.0.0.1:{connection.local_port}" in line]

    def segments(self, topic, partition=0):
        directories = str(self.settings["log.dirs"]).split(",")
        return sorted(file for path in directories for file in Path(path).glob(f"{topic.name}-{partition}/*.log"))

    def open_files(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def has_spliced(self):
        """A shard keeps the pipes that it has spliced through, and nothing else makes one."""
        for descriptor in Path(f"/proc/{self.process.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                if int(descriptor.name) > 2 and os.readlink(descriptor).startswith("pipe:"):
                    return True
        return False

    def peak_memory(self):
        """The most resident bytes so far."""
        return int(self.status("VmHWM")) * 1024

    def status(self, field):
        """What the kernel says of the process, without the unit."""
        return Path(f"/proc/{self.process.pid}/status").read_text().partition(f"{field}:")[2].split()[0]

    def _reap(self):
        status = self.process.wait(60)
        self.process = None
        return status

    def _listed(self):
        return self._brokers_in("metadata", 12, topics=[])

    def _brokers_in(self, api, version, **fields):
        assert self.process.poll() is None, f"the broker exited while starting:\n{self.log()[-4000:]}"
        with contextlib.suppress(ConnectionError), self.connect() as client:
            return client.ask(api, version, **fields).brokers
        return ()
