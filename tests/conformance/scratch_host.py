"""A throwaway copy of this host to install things on: an overlay in memory, with a loopback network of its own."""

import contextlib
import subprocess

SET_UP = """
mount -t tmpfs none "$1/layers"
mkdir "$1/layers/changes" "$1/layers/work"
mount -t overlay none -o "lowerdir=/,upperdir=$1/layers/changes,workdir=$1/layers/work" "$1/root"
mount -t proc none "$1/root/proc"
mount -t sysfs -o ro none "$1/root/sys"
mount --bind -o ro /dev "$1/root/dev"
mount -t tmpfs none "$1/root/run"
mkdir -p "$1/root/run/packages" "$1/root/var/lib/corelane"
mount --bind -o ro "$2" "$1/root/run/packages"
mount --bind "$1/state" "$1/root/var/lib/corelane"
ip link set lo up
echo ready
exec cat
"""


class ScratchHost:
    """It has `packages` in /run/packages, and its /var/lib/corelane on a real disk. It needs root."""

    def __init__(self, home, packages, cleanup):
        for name in ("layers", "root", "state"):
            (home / name).mkdir()
        command = ["unshare", "--mount", "--net", "sh", "-ec", SET_UP, "sh", home, packages]
        # `cat` keeps the namespaces alive until its input is closed.
        holder = cleanup.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert holder.stdout.readline() == b"ready\n"
        environment = ["env", "-i", "--chdir=/run/packages", "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]
        self._enter = ["nsenter", f"--target={holder.pid}", "--mount", "--net", "chroot", home / "root", *environment]

    def attempt(self, script):
        command = [*self._enter, "sh", "-ec", script]
        return subprocess.run(command, input="", capture_output=True, text=True, timeout=120, check=False)

    def run(self, script):
        done = self.attempt(script)
        assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
        return done.stdout

    @contextlib.contextmanager
    def spawn(self, script):
        with subprocess.Popen([*self._enter, "sh", "-ec", script], stdin=subprocess.DEVNULL) as process:
            try:
                yield process
            finally:
                process.kill()
