"""Wrappers that start a broker on a less generous host. Each restricts only the process that it executes."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

NOBODY = 65534


def _usable(wrapper, purpose):
    try:
        trial = subprocess.run([*wrapper, "true"], capture_output=True, text=True, check=False)
    except FileNotFoundError as error:
        pytest.skip(f"cannot {purpose} here: {error}")
    if trial.returncode != 0:
        pytest.skip(f"cannot {purpose} here: {trial.stderr.strip()}")
    return wrapper


def with_limits(**limits):
    """Sets both the soft and the hard limit, by prlimit's names: `nofile=256`."""
    return _usable(["prlimit", *(f"--{name}={value}" for name, value in limits.items())], "set resource limits")


def as_ordinary_user():
    if os.geteuid() != 0:
        return []
    return _usable(["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"], "become another user")


def without_io_uring(error_number):
    """Makes io_uring_setup fail, as a container's seccomp profile or an old kernel does."""
    script = Path(__file__).with_name("deny_io_uring.py")
    return _usable([sys.executable, script, str(error_number)], "install a seccomp filter")


class Mount(NamedTuple):
    #: Where a process started through `wrapper` finds the file system.
    path: Path
    #: Where the test finds it.
    from_outside: Path
    wrapper: list


@contextlib.contextmanager
def private_mount(path, file_system, options="defaults"):
    """A memory file system in a mount namespace of its own, which ends with the block."""
    path.mkdir()
    mount = ["sh", "-c", 'mount -t "$1" -o "$2" none "$3" && shift 3 && exec "$@"', "sh", file_system, options, path]
    wrapper = _usable(["unshare", "--map-root-user", "--mount", *mount], f"mount a private {file_system}")
    # `cat` keeps the namespace alive between a broker's runs, and its echo shows that the mount is in place.
    with subprocess.Popen([*wrapper, "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as holder:
        holder.stdin.write(b"\n")
        assert holder.stdout.readline() == b"\n"
        enter = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
        yield Mount(path, Path(f"/proc/{holder.pid}/root{path}"), _usable(enter, "enter a mount namespace"))
