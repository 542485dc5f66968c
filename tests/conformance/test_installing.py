"""Each way of docs/installing.md, outside the checkout."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import BINARY, run_cli, wait_until
from harness.clients import consume, produce
from scratch_host import ScratchHost

ROOT = Path(__file__).parents[2]
SETTINGS = "/etc/corelane/server.properties"
TOOLS = ("dpkg-shlibdeps", "ip", "kcat", "man", "systemd-analyze")


def skip_outside_ci(reason):
    assert not os.environ.get("CI"), reason
    pytest.skip(reason)


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    if os.geteuid() != 0 or not Path("/etc/debian_version").exists():
        skip_outside_ci("the packages are tested only as root on Debian")
    if missing := [tool for tool in TOOLS if not shutil.which(tool)]:
        skip_outside_ci(f"testing the packages needs {', '.join(missing)}")
    directory = tmp_path_factory.mktemp("packages")
    subprocess.run(["make", "-C", ROOT, "package", f"BINARY={BINARY}", f"PACKAGES={directory}"], check=True)
    return directory


@pytest.fixture
def host(packages, tmp_path, cleanup):
    return ScratchHost(tmp_path, packages, cleanup)


def documented_steps(heading):
    """The section's first commands, but for the one that needs a running systemd."""
    page = (ROOT / "docs/installing.md").read_text()
    block = re.search(f"^## {heading}\n.*?^```sh\n(.*?)^```", page, re.MULTILINE | re.DOTALL)[1]
    return "\n".join(line for line in block.replace("sudo ", "").splitlines() if "systemctl" not in line)


def round_trip(host, prefix, value):
    """Starts the broker as its unit says, has kcat add a value, and returns all that kcat then reads."""
    unit = dict(re.findall(r"^(\w+)=(.*)", host.run(f"cat {prefix}/lib/systemd/system/corelane.service"), re.MULTILINE))
    assert unit["ExecStart"].startswith(f"{prefix}/bin/corelane ")
    start = """
        chown {User}:{Group} /var/lib/{StateDirectory}
        cd {WorkingDirectory}
        umask {UMask}
        exec setpriv --reuid={User} --regid={Group} --init-groups --no-new-privs {ExecStart}
    """
    with host.spawn(start.format_map(unit)) as broker:
        wait_until(lambda: broker.poll() is not None or host.attempt("corelane topic list").returncode == 0, "a broker")
        assert broker.poll() is None
        host.run(f"echo {value} | kcat -b 127.0.0.1 -P -t greetings")
        values = host.run("kcat -b 127.0.0.1 -C -t greetings -e").split()
        broker.terminate()
        assert broker.wait(60) == 0
    return values


def assert_complete(host, prefix):
    checked = host.attempt("systemd-analyze verify corelane.service")
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
    assert host.run("man --where corelane").endswith("/man1/corelane.1.gz\n")
    assert "--partitions" in host.run("man corelane-topic-create")
    assert "corelane" in host.run(f"bash -c '. {prefix}/share/bash-completion/completions/corelane; complete -p'")
    host.run(f"test -s {prefix}/share/zsh/*/_corelane -a -s {prefix}/share/fish/vendor_completions.d/corelane.fish")
    assert "\nzstd-sys v" in host.run(f"cat {prefix}/share/doc/corelane/THIRD-PARTY")
    assert host.attempt(f"setpriv --reuid=nobody --regid=nogroup --clear-groups cat {SETTINGS}").returncode == 1


def test_the_deb_serves_and_keeps_settings_and_data(host):
    host.run(documented_steps("Debian package"))
    assert host.run("dpkg --verify corelane") == ""
    assert_complete(host, "/usr")
    assert round_trip(host, "/usr", "one") == ["one"]

    host.run(f"echo '# mine' >> {SETTINGS}; dpkg --no-triggers --install corelane_*.deb; grep '# mine' {SETTINGS}")
    assert round_trip(host, "/usr", "two") == ["one", "two"]

    host.run("dpkg --no-triggers --purge corelane; test ! -e /usr/bin/corelane -a ! -e /etc/corelane")
    assert host.run("stat --format=%U /var/lib/corelane/data/greetings-0") == "corelane\n"


def test_the_tarball_serves(host):
    host.run(documented_steps("Tarball"))
    assert_complete(host, "/usr/local")
    assert round_trip(host, "/usr/local", "one") == ["one"]


def test_what_cargo_installed_serves(make_broker):
    if not (root := os.environ.get("CARGO_INSTALLED")):
        skip_outside_ci("CARGO_INSTALLED does not name the --root of a `cargo install --git`")
    assert "(git+file://" in Path(root, ".crates.toml").read_text()
    broker = make_broker(binary=Path(root, "bin/corelane")).start()
    with broker.connect() as raw:
        topic = raw.create_topic()
    produce(broker, topic, [b"hello"])
    assert [message.value() for message in consume(broker, topic)] == [b"hello"]


def test_a_manual_that_cannot_be_written_names_the_place(tmp_path):
    (tmp_path / "file").touch()
    done = run_cli("manual", tmp_path / "file/man1")
    assert done.returncode == 1
    assert f'{tmp_path}/file/man1": Not a directory' in done.stderr
