"""`corelane log dump` and `corelane log verify`, on what a killed broker left."""

import json
import os
import shutil
import subprocess

import pytest
from harness import BINARY, Broker, ErrorCode, Record, Topic, decode_batches, run_cli, wait_until
from test_replication import get
from test_transactions import SMALL, RawProducer

LARGE = [bytes([65 + n]) * 200_000 for n in range(7)]
SEGMENT = "bulk-0/00000000000000000000.log"


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    """`bulk` is in its files, the first record of `recent` only in the checkpoint, and the rest only in the journal."""
    settings = SMALL | {"memory.limit.bytes": 128 << 20, "shard.count": 1}
    with Broker(tmp_path_factory.mktemp("killed"), settings) as broker:
        with broker.start().connect() as raw:
            bulk = raw.create_topic({"cleanup.policy": "compact", "segment.bytes": 1 << 20}, name="bulk")
            for value in LARGE:
                raw.append(bulk, [Record(value, value[:1])])
        assert get(broker, "/v1/topics/bulk/keys/A")[0] == 200
        wait_until((broker.data_dir / SEGMENT).with_suffix(".keys").exists, "the key index")
        with broker.restart().connect() as raw:
            raw.append(raw.create_topic(name="recent"), [Record(b"early\x1b[2J", b"\xff"), Record(None, b"gone")])
        with broker.restart(crash=True).connect() as raw:
            checkpoint = broker.data_dir / "__journal/1/0/checkpoint"
            wait_until(lambda: b"early" in checkpoint.read_bytes(), "a checkpoint")
            recent, producer = raw.await_topic(Topic("recent")), RawProducer(raw)
            for value, commit in [(b"kept", True), (b"undone", False)]:
                assert (producer.write(recent, value), producer.end(commit)) == (ErrorCode.none,) * 2
            assert producer.write(recent, b"undecided") == ErrorCode.none
            raw.append(recent, [b"last"])
    return broker.data_dir


@pytest.fixture
def copy(killed, tmp_path):
    return shutil.copytree(killed, tmp_path / "copy")


def dump(*arguments, status=0):
    done = run_cli("log", "dump", *arguments, "--json")
    assert done.returncode == status, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def values(batches):
    return [record["value"] for batch in batches for record in batch["records"]]


def findings(directory):
    done = run_cli("log", "verify", directory, "--json")
    report = json.loads(done.stdout)
    assert done.returncode == (report["faults"] > 0), done.stderr
    return [(it["kind"], os.path.relpath(it["file"], directory), it["byte"], it["cause"]) for it in report["findings"]]


def flip(file, position):
    with file.open("r+b") as opened:
        os.pwrite(opened.fileno(), bytes([os.pread(opened.fileno(), 1, position)[0] ^ 1]), position)


def journal_with(directory, text):
    """The file, and the start of the round."""
    (file,) = (file for file in directory.glob("__journal/1/0/*.journal") if text in file.read_bytes())
    return file, file.read_bytes().index(text) // 4096 * 4096


def test_records_that_only_the_journal_or_checkpoint_has_are_shown_and_nothing_changes(killed):
    def state():
        return {path: (path.stat().st_size, path.stat().st_ctime_ns) for path in [killed, *killed.rglob("*")]}

    before = state()
    assert not (killed / "recent-0").exists()
    batches = dump(killed, "recent")
    assert values(batches) == ["early\x1b[2J", None, "kept", "undone", "undecided", "last"]
    assert batches[0]["records"][0]["key"] == {"base64": "/w=="}
    outcomes = [batch["transaction"] or batch["marker"] for batch in batches]
    assert outcomes == [None, "committed", "commit", "aborted", "abort", "open", None]
    assert all(batch["in_journal"] for batch in batches)
    assert values(dump(killed, "recent", "--partition", 0, "--offset", 1))[:2] == [None, "kept"]
    assert "key=\\xff value=early\\u{1b}[2J\n" in run_cli("log", "dump", killed, "recent").stdout
    assert "key=" not in run_cli("log", "dump", killed, "recent", "--no-records").stdout
    assert values(dump(killed, "bulk")) == [value.decode() for value in LARGE]
    assert values(dump(killed / SEGMENT)) == [value.decode() for value in LARGE[:5]]
    rows = {row["topic"]: row for row in json.loads(run_cli("log", "dump", killed, "--json").stdout)}
    assert [(rows[name]["end"], rows[name]["bytes_in_journal"] > 0) for name in ("bulk", "recent")] == [
        (7, False),
        (8, True),
    ]
    assert findings(killed) == []
    assert state() == before


def test_every_fault_is_named_and_the_sound_batches_around_it_are_dumped(copy):
    size = len(decode_batches((copy / SEGMENT).read_bytes())[0].encode())
    index, keys, second = SEGMENT.replace(".log", ".index"), SEGMENT.replace(".log", ".keys"), f"bulk-0/{5:020}.log"
    for file, position in [(SEGMENT, size + 500), (SEGMENT, 3 * size + 9), (index, 40), (keys, 4100)]:
        flip(copy / file, position)
    flip(copy / "__metadata/quorum.log", 4096 + 20)
    os.truncate(copy / second, size + 7)
    identity = copy / "corelane.properties"
    identity.write_text(identity.read_text().replace("directory.id=", "directory.id=x"))
    expected = [
        ("metadata", "corelane.properties", 0, "checksum is wrong"),
        ("metadata", "__metadata/quorum.log", 4096, "wrong checksum"),
        ("segment", SEGMENT, size, "CRC"),
        ("segment", SEGMENT, 3 * size, "CRC"),
        ("index", index, 0, "wrong checksum"),
        ("index", keys, 4096, "wrong checksum"),
        ("segment", second, size + 7, "the file ends here"),
    ]
    found = findings(copy)
    assert [it[:3] for it in found] == [it[:3] for it in expected]
    assert all(wanted[3] in it[3] for it, wanted in zip(found, expected, strict=True)), found
    assert f"{copy / SEGMENT}: byte {size}: the batch's CRC" in run_cli("log", "verify", copy).stdout
    assert [batch["base_offset"] for batch in dump(copy, "bulk", "--no-records", status=1)] == [0, 2, 4, 5]
    assert [batch["base_offset"] for batch in dump(copy / SEGMENT, "--no-records", status=1)] == [0, 2, 4]
    assert len(dump(copy, "recent")) == 7

    closed, pipe = os.pipe()
    os.close(closed)
    with os.fdopen(pipe) as nobody_reads:
        assert subprocess.run([BINARY, "log", "verify", copy], stdout=nobody_reads, check=False).returncode == 1


@pytest.mark.parametrize("harm", ["flipped", "shortened", "missing"])
@pytest.mark.parametrize("name", ["journal", "checkpoint", "layout"])
def test_a_harmed_journal_is_named_by_verify_as_by_a_start(copy, make_broker, name, harm):
    file, position = {
        "journal": journal_with(copy, b"undone"),
        "checkpoint": (copy / "__journal/1/0/checkpoint", 8),
        "layout": (copy / "__journal/layout", 0),
    }[name]
    if harm == "missing":
        file.unlink()
    else:
        flip(file, position + 13) if harm == "flipped" else os.truncate(file, position)
    ((kind, named, byte, cause),) = findings(copy)
    assert (kind, copy / named, byte) == ("journal", file, 0 if harm == "missing" else position)
    status, output = make_broker({"log.dirs": copy, "shard.count": 1}).start_and_fail()
    assert (status, f"{file} is damaged at byte {byte}: {cause}" in output) == (1, True), output


@pytest.mark.parametrize("harm", ["cluster.id=", "node.id=", "directory.id=", "directories=", "shortened", "missing"])
def test_a_harmed_identity_is_named_by_verify_as_by_a_start(copy, make_broker, harm):
    file = copy / "corelane.properties"
    text = file.read_text()
    if harm == "missing":
        file.unlink()
    elif harm == "shortened":
        os.truncate(file, text.index("directories=") - 5)
    else:
        flip(file, text.index(harm) + len(harm))
    ((kind, named, _, cause),) = findings(copy)
    assert (kind, named) == ("metadata", file.name)
    status, output = make_broker({"log.dirs": copy, "shard.count": 1}).start_and_fail()
    assert (status, f"{copy}: {file.name}: {cause}" in output) == (1, True), output


@pytest.mark.parametrize("harm", ["flipped", "shortened", "missing"])
def test_a_harmed_metadata_log_is_named_by_verify_and_by_a_start(copy, make_broker, harm):
    file = copy / "__metadata/quorum.log"
    {"flipped": lambda: flip(file, 8200), "shortened": lambda: os.truncate(file, 9000), "missing": file.unlink}[harm]()
    status, output = make_broker({"log.dirs": copy, "shard.count": 1}).start_and_fail()
    assert (status, str(file) in output) == (1, True), output
    assert [it[:2] for it in findings(copy)] == [("metadata", "__metadata/quorum.log")]
    assert len(dump(copy, "recent")) == 7


def test_a_directory_counts_as_a_new_disk_only_once_its_journal_is_gone_too(copy, make_broker):
    shutil.rmtree(copy / "bulk-0")
    broker, identity = make_broker({"log.dirs": copy, "shard.count": 1}), (copy / "corelane.properties").read_text()
    (copy / "__journal/layout").unlink()
    assert "layout is damaged at byte 0: it is missing" in broker.start_and_fail()[1]
    assert (copy / "corelane.properties").read_text() == identity
    shutil.rmtree(copy / "__journal")
    assert f"{copy} has its corelane.properties, but no journal" in broker.start().log()


def test_a_file_by_itself_ends_at_its_zeros_and_is_dumped_beyond_a_lost_block(copy):
    file = copy / SEGMENT
    sound = file.read_bytes()
    file.write_bytes(sound + bytes(100_000))
    assert len(dump(file, "--no-records")) == 5
    file.write_bytes(bytes(4096) + sound[4096:-10] + bytes(100_000))
    assert [batch["base_offset"] for batch in dump(file, "--no-records", status=1)] == [1, 2, 3]


def test_a_torn_end_is_no_fault(copy):
    file, position = journal_with(copy, b"last")
    with file.open("r+b") as journal:
        journal.seek(position + 60)
        journal.write(bytes(4 * 4096))
    assert [it[:3] for it in findings(copy)] == [("torn_end", os.path.relpath(file, copy), position)]
    assert run_cli("log", "verify", copy).returncode == 0
    assert values(dump(copy, "recent"))[-1] == "undecided"


def test_what_cannot_be_read_is_told_from_damage(broker, copy, tmp_path):
    identity = copy / "corelane.properties"
    assert "no partition 1" in run_cli("log", "dump", copy, "bulk", "-p", 1).stderr
    assert dump(copy, "absent", status=1) == []
    identity.write_text(identity.read_text().replace("format.version=1", "format.version=2"))
    for path, cause in [
        (broker.data_dir, "a broker is using it"),
        (copy, "its format version is 2"),
        (tmp_path, "holds no corelane.properties"),
        (tmp_path / "absent", "No such file"),
    ]:
        for command in ("dump", "verify"):
            done = run_cli("log", command, path)
            assert (done.returncode, done.stdout, cause in done.stderr) == (2, "", True), done.stderr
    assert not (tmp_path / "absent").exists()
    assert "No such file" in run_cli("log", "dump", tmp_path / "absent.log", "--no-records").stderr
