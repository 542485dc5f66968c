"""What ACLs allow and hide."""

import base64
import http.client
import struct

import pytest
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from harness import Broker, ErrorCode, Record, Topic, encode_batch, unique_name, wait_until
from harness.access import EVERY_ACL, PASSWORD, acl, log_in, login_config, secure, set_acls
from harness.cli import Cli
from harness.clients import consume, produce
from harness.raw_client import TIMEOUT, fetch_fields, fetched, new_topic

REFUSED = ErrorCode.topic_authorization_failed
HELLO_KEY = 32_000


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    settings = {"group.consumer.heartbeat.interval.ms": 100, "group.consumer.min.heartbeat.interval.ms": 100}
    settings["transaction.state.log.num.partitions"] = 2
    with secure(Broker(tmp_path_factory.mktemp("acls"), settings)) as broker:
        yield broker.start()


@pytest.fixture
def operator(secured):
    with secured.connect() as client:
        set_acls(client)
        yield client


@pytest.fixture
def alice(secured):
    with log_in(secured) as client:
        yield client


def test_prefixes_wildcards_hosts_and_denials(operator, alice):
    team = unique_name("team")
    topics = [operator.create_topic(name=f"{team}.{name}") for name in "abcd"] + [operator.create_topic()]
    set_acls(
        operator,
        acl("write", "topic", team, prefix=True),
        acl("write", "topic", topics[1].name, deny=True, user="*"),
        acl("all", "topic", topics[2].name, deny=True, host="127.0.0.1"),
        acl("all", "topic", topics[3].name, deny=True, host="127.0.0.2"),
        acl("all", "topic", "*", user="bob"),
    )
    codes = [alice.produce(topic, encode_batch([b"v"])).error_code for topic in topics]
    assert codes == [ErrorCode.none, REFUSED, REFUSED, ErrorCode.none, REFUSED]
    assert [len(operator.read_values(topic)) for topic in topics] == [1, 0, 0, 1, 0]
    shown = [topics[index].name for index in (0, 1, 3)]
    listed = alice.ask("metadata", 12, topics=None, include_topic_authorized_operations=True).topics
    write, describe = 1 << 4, 1 << 8
    assert [topic.name for topic in listed] == shown
    assert [topic.topic_authorized_operations for topic in listed] == [write | describe, describe, write | describe]
    assert [topic.name for topic in alice.ask("metadata", 0, topics=[]).topics] == shown
    assert [topic.error_code for topic in alice.ask("metadata", 0, topics=[{"name": "x"}]).topics] == [REFUSED]
    page = alice.ask("describe_topic_partitions", 0, topics=[], response_partition_limit=2)
    assert [topic.name for topic in page.topics] + [page.next_cursor.topic_name] == shown


def test_an_id_gives_away_neither_the_topic_nor_its_name(operator, alice):
    topic = operator.create_topic()
    by_id = [{"topic_id": topic.id, "name": None}]
    (described,) = alice.ask("metadata", 12, topics=by_id).topics
    (deleted,) = alice.ask("delete_topics", 6, topics=by_id, timeout=TIMEOUT).responses
    assert [(answer.error_code, answer.name) for answer in (described, deleted)] == [(REFUSED, None)] * 2
    assert operator.describe_topic(topic.name).error_code == ErrorCode.none


def test_a_topic_is_created_on_first_use_only_with_the_right_to(operator, alice):
    name = unique_name()
    set_acls(operator, acl("write", "topic", name))
    assert alice.describe_topic(name, create=True).error_code == REFUSED
    assert alice.describe_topic(name).error_code == ErrorCode.unknown_topic_or_partition
    set_acls(operator, acl("write", "topic", name), acl("create", "cluster"))
    assert alice.describe_topic(name, create=True).error_code == ErrorCode.none
    (made,) = alice.ask("create_topics", 7, topics=[new_topic(unique_name())]).topics
    assert (made.error_code, made.topic_config_error_code, made.configs) == (ErrorCode.none, REFUSED, ())


def test_a_revoked_right_ends_a_waiting_fetch_and_its_session(operator, alice):
    topic = operator.create_topic()
    set_acls(operator, acl("read", "topic", topic.name))
    session = alice.ask("fetch", 13, **fetch_fields(topic, {0: 0}, session_epoch=0)).session_id
    assert session
    alice.send("fetch", 13, **fetch_fields(topic, {}, wait=30, session_id=session, session_epoch=1))
    set_acls(operator)
    operator.append(topic, [b"secret"])
    (part,) = fetched(alice.receive()).values()
    assert (part.error_code, part.records or b"") == (REFUSED, b"")


def test_a_pattern_matches_only_what_may_be_described(secured, operator, cleanup):
    team, group = unique_name("team"), unique_name("group")
    one, other = (operator.create_topic(name=f"{team}.{name}") for name in "ab")
    grants = [acl("read", "group", group), acl("read", "topic", one.name)]
    set_acls(operator, *grants)
    member = cleanup.enter_context(log_in(secured))
    joining = {"rebalance_timeout": TIMEOUT, "subscribed_topic_regex": f"{team}.*", "topic_partitions": []}
    wait_until(lambda: member.ask("find_coordinator", 3, key=group).error_code == ErrorCode.none, "a coordinator")

    def heartbeat(**fields):
        response = member.ask("consumer_group_heartbeat", 1, group_id=group, member_id="m", **fields)
        return response.assignment and response

    def assigned(response):
        return {topic.topic_id for topic in response.assignment.topic_partitions}

    joined = wait_until(lambda: heartbeat(**joining), "an assignment")
    assert assigned(joined) == {one.id}
    set_acls(operator, *grants, acl("read", "topic", other.name))
    assert assigned(wait_until(lambda: heartbeat(member_epoch=joined.member_epoch), "more")) == {one.id, other.id}
    set_acls(operator, *grants)
    assert member.ask("consumer_group_describe", 1, group_ids=[group]).groups[0].error_code == REFUSED


def test_producers_need_only_their_topic_and_their_transactional_id(secured, operator, alice):
    topic, group, name = operator.create_topic(), unique_name("group"), unique_name("txn")
    refused = alice.ask("init_producer_id", 5, transactional_id=None, transaction_timeout=TIMEOUT)
    assert refused.error_code == ErrorCode.cluster_authorization_failed
    grants = [acl(operation, "topic", topic.name) for operation in ("read", "write")] + [acl("read", "group", "*")]
    set_acls(operator, *grants)
    produce(secured.door, topic, [b"1"], login_config() | {"enable.idempotence": True})
    config = login_config() | {"bootstrap.servers": secured.door.address}
    with pytest.raises(KafkaException, match="TRANSACTIONAL_ID_AUTHORIZATION_FAILED"):
        Producer(config | {"transactional.id": name}).init_transactions(30)

    set_acls(operator, *grants, acl("write", "transaction", name))
    producer, consumer = Producer(config | {"transactional.id": name}), Consumer(config | {"group.id": group})
    producer.init_transactions(30)
    producer.begin_transaction()
    producer.produce(topic.name, b"2")
    producer.send_offsets_to_transaction([TopicPartition(topic.name, 0, 1)], consumer.consumer_group_metadata(), 30)
    producer.commit_transaction(30)
    assert consumer.committed([TopicPartition(topic.name, 0)], 30)[0].offset == 1
    consumer.close()
    assert [message.value() for message in consume(secured.door, topic, login_config())] == [b"1", b"2"]

    def seen():
        groups = [found.group_id for found in alice.ask("list_groups", 5).groups]
        ids = [found.transactional_id for found in alice.ask("list_transactions", 1).transaction_states]
        offsets = alice.ask("offset_fetch", 9, groups=[{"group_id": group, "topics": None}]).groups[0].topics
        return group in groups, name in ids, bool(offsets), bool(alice.ask("offset_fetch", 7, group_id=group).topics)

    assert seen() == (True, True, True, True)
    set_acls(operator, acl("describe", "group", group))
    assert seen() == (True, False, False, False)
    set_acls(operator)
    assert seen() == (False, False, False, False)


def test_only_a_caller_with_cluster_action_is_taken_for_a_broker(secured, operator):
    def greet():
        with log_in(secured, "bob") as bob:
            bob.socket.sendall(struct.pack(">ihhi", 8, HELLO_KEY, -1, 0))
            assert bob.is_dropped()
            return f"127.0.0.1:{bob.local_port}"

    refused = greet()
    wait_until(lambda: 'denied ClusterAction on the cluster to "User:bob"' in secured.log(), "the denial")
    set_acls(operator, acl("cluster_action", "cluster", user="bob"))
    # Only a greeting that was let through is read, and found to be of another release.
    admitted = greet()
    wait_until(lambda: admitted in secured.log(), "the greeting to be read")
    assert refused not in secured.log()


def test_denials_are_logged_escaped_and_sparingly(make_broker):
    broker = secure(make_broker()).start()
    with log_in(broker) as alice:
        alice.ask("describe_groups", 5, groups=["a\nforged line", *(f"g{number}" for number in range(1000))])
    broker.stop()
    denials = [line for line in broker.log().splitlines() if "denied" in line]
    assert r'denied Describe on Group "a\nforged line" to "User:alice" from 127.0.0.1' in denials[0]
    assert len(denials) == 20


def test_without_acls_all_may_be_open_but_the_internal_topics(make_broker):
    broker = secure(make_broker({"allow.everyone.if.no.acl.found": True})).start()
    with broker.connect() as operator, log_in(broker) as alice:
        topic, offsets = alice.create_topic(), Topic("__consumer_offsets")
        alice.ask("find_coordinator", 3, key="g")
        operator.await_topic(offsets)
        assert [alice.fetch(it).error_code for it in (topic, offsets)] == [ErrorCode.none, REFUSED]
        set_acls(operator, acl("read", "topic", topic.name, user="bob"), acl("read", "topic", offsets.name))
        assert [alice.fetch(it).error_code for it in (topic, offsets)] == [REFUSED, ErrorCode.none]


def test_acls_that_could_never_match_are_refused(operator):
    good = acl("read", "topic", "t")
    faults = [{"host": "example.com"}, {"principal": "alice"}, {"resource_name": ""}, {"resource_name": "x" * 1025}]
    faults += [{"operation": 1}, {"resource_pattern_type": 2}, {"resource_type": 4}]
    results = operator.ask("create_acls", 3, creations=[good, good, *(good | fault for fault in faults)]).results
    assert [result.error_code for result in results] == [ErrorCode.none] * 2 + [ErrorCode.invalid_request] * 7
    assert [len(resource.acls) for resource in operator.ask("describe_acls", 3, **EVERY_ACL).resources] == [1]


def test_http_obeys_the_same_users_and_acls(secured, operator, cleanup, tmp_path):
    topic, cli = operator.create_topic({"cleanup.policy": "compact"}), Cli(secured, cleanup, tmp_path)
    operator.append(topic, [Record(key=b"k", value=b"v")])
    cli.ok("user", "set", "carol", stdin=b"pass:word\n")

    def status(login, path="keys/k", method="GET", name=topic.name):
        connection = http.client.HTTPConnection("127.0.0.1", secured.admin_port, timeout=60)
        cleanup.callback(connection.close)
        headers = {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"} if login else {}
        connection.request(method, f"/v1/topics/{name}/{path}", headers=headers)
        response = connection.getresponse()
        assert (response.status == 401) == bool(response.getheader("WWW-Authenticate"))
        return response.status

    alice, carol = f"alice:{PASSWORD}", "carol:pass:word"
    assert list(map(status, [None, "alice:x", "carol:x", "nobody:", alice, carol])) == [401] * 4 + [403] * 2
    assert (status(alice, name="missing"), status(alice, "compaction")) == (403, 403)
    set_acls(operator, acl("read", "topic", topic.name, user="*"), acl("alter", "topic", topic.name))
    assert [status(carol), status(carol, "compaction"), status(carol, "compaction", "POST")] == [200, 200, 403]
    assert status(alice, "compaction", "POST") == 200
    cli.ok("user", "set", "carol", stdin=b"another")
    assert (status(carol), status("carol:another")) == (401, 200)
    cli.ok("user", "delete", "carol")
    assert status("carol:another") == 401


def test_the_acl_command(secured, operator, alice, cleanup, tmp_path):
    cli, topic = Cli(secured, cleanup, tmp_path), operator.create_topic(name=unique_name("shop."))
    cli.ok("acl", "allow", "alice", "read,write", "--topic", "shop.", "--prefix")
    cli.ok("acl", "deny", "User:alice", "Write", "--topic", topic.name, "--host", "127.0.0.1")
    cli.ok("acl", "allow", "bob", "describe-configs", "--cluster")
    assert alice.produce(topic, encode_batch([b"v"])).error_code == REFUSED
    applying = [(row["permission"], row["operation"]) for row in cli.json("acl", "list", "--topic", topic.name)]
    assert applying == [("allow", "read"), ("allow", "write"), ("deny", "write")]
    row = cli.ok("acl", "list", "--user", "bob").splitlines()[1]
    assert row.split() == b"User:bob * allow describe-configs cluster literal kafka-cluster".split()
    assert [row["permission"] for row in cli.json("acl", "delete", "--topic", topic.name)] == ["deny"]
    alice.append(topic, [b"v"])
    assert "no ACL fits" in cli.fails("acl", "delete", "--topic", topic.name)
    assert "neither an IP address" in cli.fails("acl", "allow", "alice", "read", "--topic", "t", "--host", "here")
    for usage in ["delete", "allow alice read", "allow alice write --group g", "deny alice read --topic shop.*"]:
        assert cli.run("acl", *usage.split()).returncode == 2, usage
