import pytest
from harness import ErrorCode, confinement, wait_until
from test_groups import await_coordinator, commit, commit_fields, committed, errors_of, join_consumer
from test_storage import fill_until_refused, take_all_space


def test_a_full_disk_refuses_changes_and_the_coordinator_forgets_them(make_broker, cleanup, tmp_path):
    mount = cleanup.enter_context(confinement.private_mount(tmp_path / "small", "tmpfs", "size=200m"))
    broker = make_broker({"log.dirs": mount.path, "shard.count": 1}, wrapper=mount.wrapper).start()
    ballast = mount.from_outside / "lost+found" / "ballast"
    ballast.parent.mkdir()
    with broker.connect() as raw:
        topic = raw.create_topic()
        commit(raw, await_coordinator(raw, "group"), topic, 1)
        take_all_space(ballast)
        fill_until_refused(raw, topic)

        def try_commit(offset):
            return errors_of(raw.ask("offset_commit", 9, **commit_fields("group", topic, {0: offset})))

        assert try_commit(2) == [ErrorCode.coordinator_not_available]
        assert join_consumer(raw, "group").error_code == ErrorCode.coordinator_not_available
        assert committed(raw, "group") == {topic.name: 1}
        assert [group.group_state for group in raw.ask("list_groups", 5).groups] == ["Empty"]

        ballast.unlink()
        wait_until(lambda: try_commit(3) == [ErrorCode.none], "commits to be taken")
    with broker.restart(crash=True).connect() as raw:
        assert committed(raw, "group") == {topic.name: 3}


@pytest.mark.parametrize("crash", [False, True])
def test_deleting_the_offsets_topic_ends_its_groups_for_good(make_broker, crash):
    broker = make_broker().start()
    with broker.connect() as raw:
        topic = raw.create_topic()
        commit(raw, await_coordinator(raw, "old"), topic, 1)
        assert raw.delete_topic(raw.describe_topic("__consumer_offsets")) == ErrorCode.none
        assert raw.ask("offset_fetch", 7, group_id="old").error_code == ErrorCode.not_coordinator
        commit(raw, await_coordinator(raw, "new"), topic, 2)
    with broker.restart(crash=crash).connect() as raw:
        assert (committed(raw, "old"), committed(raw, "new")) == ({}, {topic.name: 2})
