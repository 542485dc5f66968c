"""Starting and stopping, on hosts and directories that are not ideal."""

import errno
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from harness import BINARY, Broker, confinement
from harness.raw_client import fetch_fields

MIB = 1 << 20


def assert_keeps_records_through_a_crash(broker):
    values = [bytes([n]) * 300_000 for n in range(12)]
    with broker.connect() as raw:
        topic = raw.create_topic({"segment.bytes": MIB}, partitions=2)
        for value in values:
            raw.append(topic, [value], 0)
            raw.append(topic, [value[:10]], 1)
    with broker.restart(crash=True).connect() as raw:
        assert raw.read_values(raw.await_topic(topic), 0) == values
        assert raw.read_values(topic, 1) == [value[:10] for value in values]


def contents(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def test_a_listener_is_the_only_setting_needed(make_broker):
    broker = make_broker()
    broker.settings = {"listeners": f"PLAINTEXT://{broker.address}", "admin.listener": ""}
    assert_keeps_records_through_a_crash(broker.start())
    assert list((broker.home / "data").glob("*/*.log"))


def test_the_cluster_id_is_kept_and_is_not_another_clusters(make_broker, raw):
    broker = make_broker().start()
    with broker.connect() as own:
        cluster_id = own.ask("describe_cluster", 0).cluster_id
    with broker.restart(crash=True).connect() as own:
        assert own.ask("describe_cluster", 0).cluster_id == cluster_id
    assert raw.ask("describe_cluster", 0).cluster_id != cluster_id


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT], ids=lambda stop: stop.name)
def test_busy_connections_do_not_hold_up_a_stop(make_broker, stop):
    broker = make_broker().start()
    with broker.connect() as waiting, broker.connect() as stalled:
        waiting.send("fetch", 12, **fetch_fields(waiting.create_topic(), {0: 0}, wait=600))
        stalled.socket.sendall(b"\0\0\1\0\0")
        broker.stop(stop)


def test_a_directory_of_apache_kafkas_is_refused_untouched(make_broker):
    broker = make_broker()
    (broker.data_dir / "orders-0").mkdir(parents=True)
    (broker.data_dir / "orders-0" / f"{0:020}.log").write_bytes(b"precious")
    (broker.data_dir / "meta.properties").write_text("version=1\nnode.id=1\ncluster.id=AAAAAAAAAAAAAAAAAAAAAQ\n")
    (broker.data_dir / "recovery-point-offset-checkpoint").write_text("0\n0\n")
    before = contents(broker.data_dir)
    status, output = broker.start_and_fail()
    assert status in (1, 2)
    assert "Apache Kafka" in output
    assert str(broker.data_dir) in output
    assert contents(broker.data_dir) == before


def test_a_newer_format_is_refused_untouched(make_broker):
    broker = make_broker().start()
    broker.stop()
    identity = broker.data_dir / "corelane.properties"
    identity.write_text(identity.read_text().replace("format.version=1", "format.version=99"))
    before = contents(broker.data_dir)
    status, output = broker.start_and_fail()
    assert status in (1, 2)
    assert "version is 99" in output
    assert contents(broker.data_dir) == before


def test_lost_and_found_is_ignored(make_broker):
    broker = make_broker()
    orphan = broker.data_dir / "lost+found" / "#1234"
    orphan.parent.mkdir(parents=True)
    orphan.write_bytes(b"recovered by fsck")
    assert_keeps_records_through_a_crash(broker.start())
    assert orphan.read_bytes() == b"recovered by fsck"


def test_another_nodes_directory_is_refused(make_broker):
    broker = make_broker().start()
    broker.stop()
    broker.settings |= {"node.id": 2, "controller.quorum.voters": "2" + broker.settings["controller.quorum.voters"][1:]}
    status, output = broker.start_and_fail()
    assert status in (1, 2)
    assert "node.id" in output


def test_a_log_dir_that_is_a_file_is_named(make_broker):
    broker = make_broker()
    broker.data_dir.write_text("not a directory")
    status, output = broker.start_and_fail()
    assert status in (1, 2)
    assert str(broker.data_dir) in output


@pytest.mark.parametrize("error", [errno.EPERM, errno.ENOSYS], ids=errno.errorcode.get)
def test_without_io_uring_it_says_what_to_change(make_broker, error):
    status, output = make_broker(wrapper=confinement.without_io_uring(error)).start_and_fail()
    assert status == 1
    assert "io_uring" in output
    assert ("seccomp" if error == errno.EPERM else "CONFIG_IO_URING") in output


def test_an_ordinary_user_with_the_default_locked_memory_can_run_it():
    wrapper = [*confinement.with_limits(memlock=8 * MIB), *confinement.as_ordinary_user()]
    # That user may be able to enter neither pytest's directory nor the build's.
    with tempfile.TemporaryDirectory() as home:
        os.chmod(home, 0o777)
        with Broker(Path(home), {"shard.count": 4}, wrapper=wrapper, binary=shutil.copy(BINARY, home)) as broker:
            assert_keeps_records_through_a_crash(broker.start())


def test_without_o_direct_it_warns_once_and_goes_on(make_broker, cleanup, tmp_path):
    mount = cleanup.enter_context(confinement.private_mount(tmp_path / "ramfs", "ramfs"))
    broker = make_broker({"log.dirs": mount.path}, wrapper=mount.wrapper)
    assert_keeps_records_through_a_crash(broker.start())
    assert broker.log().count("no O_DIRECT") == 2, "one warning for each of the two starts"


@pytest.mark.parametrize(("limit", "shards", "allowed"), [(128, 1, "0"), (256, 1, "1"), (256, 2, "0")])
def test_huge_pages_are_used_only_where_the_memory_limit_has_room_for_them(make_broker, limit, shards, allowed):
    if "THP_enabled:\t1" not in Path("/proc/self/status").read_text():
        pytest.skip("no process that is started from here gets huge pages")
    broker = make_broker({"memory.limit.bytes": limit * MIB, "shard.count": shards}).start()
    assert broker.status("THP_enabled") == allowed
