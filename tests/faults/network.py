"""A network namespace for each broker, joined by a bridge in the namespace where the drill and its clients run.

No namespace has a name, so each ends with its last process. The drill is the first process of a PID namespace, so
however it ends, the kernel ends all the others.
"""

import os
import subprocess

CLIENTS = 254
_AS_ROOT = [] if os.geteuid() == 0 else ["--map-root-user"]
#: Executes a command in new namespaces, where it may make a `Network`.
CONFINED = ["unshare", *_AS_ROOT, "--net", "--pid", "--mount-proc", "--kill-child"]
_NOBODY = "02:00:00:00:ff:ff"
# Debian leaves these out of an ordinary user's PATH.
_ENVIRONMENT = os.environ | {"PATH": f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"}


def why_unavailable():
    """None where a `Network` can be made."""
    trial = "ip link add name switch type bridge && ip link add name near type veth peer name far && nsenter --version"
    try:
        done = subprocess.run(
            [*CONFINED, "sh", "-c", trial], env=_ENVIRONMENT, capture_output=True, text=True, check=False
        )
    except FileNotFoundError as error:
        return str(error)
    return None if done.returncode == 0 else done.stderr.strip() or f"status {done.returncode}"


def _address(host):
    return f"10.0.0.{host}"


def _hardware_address(host):
    return f"02:00:00:00:00:{host:02x}"


class Network:
    """Its hosts are the node ids, and `CLIENTS` for this process."""

    def __init__(self, nodes):
        assert os.getpid() == 1, "a Network changes the namespace that it is made in: start through CONFINED"
        self._holders, self._cut = {}, []
        self._ip(CLIENTS, "link add name eth0 type bridge")
        for node in nodes:
            # `cat` keeps the namespace alive between a broker's runs, and its echo shows that it has been made.
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
            holder = self._holders[node] = subprocess.Popen(["unshare", "--net", "cat"], **pipes)
            holder.stdin.write(b"\n")
            assert holder.stdout.readline() == b"\n"
            self._ip(
                CLIENTS,
                f"link add name port{node} type veth peer name eth0 netns {holder.pid}",
                f"link set port{node} master eth0 up",
            )
        hosts = [CLIENTS, *nodes]
        for host in hosts:
            self._ip(
                host,
                "link set lo up",
                f"link set eth0 address {_hardware_address(host)} up",
                f"address add {_address(host)}/24 dev eth0",
            )
        self._cut = [(source, target) for source in hosts for target in hosts if source != target]
        self.heal()

    def place(self, node):
        """The arguments that put a `Broker` there."""
        return {"host": _address(node), "wrapper": self._enter(node)}

    def cut(self, links):
        """Loses all packets on each `(source, target)`, in that direction only.

        They go to a hardware address that nobody has. Unlike a route that refuses them, that gives the sender no error.
        """
        self._cut += links
        for source, target in links:
            self._send(source, target, _NOBODY)

    def heal(self):
        while self._cut:
            source, target = self._cut.pop()
            self._send(source, target, _hardware_address(target))

    def _send(self, source, target, via):
        self._ip(source, f"neighbour replace {_address(target)} lladdr {via} dev eth0 nud permanent")

    def _enter(self, host):
        return [] if host == CLIENTS else ["nsenter", f"--target={self._holders[host].pid}", "--net"]

    def _ip(self, host, *commands):
        command = [*self._enter(host), "ip", "-batch", "-"]
        subprocess.run(command, input="\n".join(commands) + "\n", env=_ENVIRONMENT, text=True, check=True)
