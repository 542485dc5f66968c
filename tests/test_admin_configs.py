import pytest
from harness import ErrorCode, encode_batch, unique_name, wait_until

TOPIC, BROKER, GROUP = 2, 4, 32
SET, DELETE, APPEND, SUBTRACT = range(4)
ON_TOPIC, ON_BROKER, ON_ALL_BROKERS, IN_FILE, DEFAULT = range(1, 6)
ON_GROUP = 8
SESSION, HEARTBEAT = "consumer.session.timeout.ms", "consumer.heartbeat.interval.ms"


def resource(kind, name, *changes):
    configs = [{"name": key, "config_operation": operation, "value": value} for key, operation, value in changes]
    return {"resource_type": kind, "resource_name": name, "configs": configs}


def alter(raw, kind, name, *changes, api="incremental_alter_configs", version=1, **fields):
    (result,) = raw.ask(api, version, resources=[resource(kind, name, *changes)], **fields).responses
    assert (result.resource_type, result.resource_name) == (kind, name)
    assert bool(result.error_message) == (result.error_code != ErrorCode.none)
    return result.error_code


def settings(raw, kind, name):
    (result,) = raw.ask("describe_configs", 4, resources=[resource(kind, name)]).results
    assert result.error_code == ErrorCode.none
    return {config.name: (config.value, config.config_source) for config in result.configs}


def overrides(raw, topic):
    return {name: value for name, (value, source) in settings(raw, TOPIC, topic.name).items() if source == ON_TOPIC}


@pytest.mark.parametrize("version", range(3))
def test_alter_configs_replaces_all_overrides(raw, version):
    topic = raw.create_topic({"retention.ms": 123456})
    request = {"api": "alter_configs", "version": version}
    assert alter(raw, TOPIC, topic.name, ("segment.ms", SET, "7"), validate_only=True, **request) == ErrorCode.none
    assert alter(raw, TOPIC, topic.name, ("segment.ms", SET, None), **request) == ErrorCode.invalid_request
    assert alter(raw, TOPIC, topic.name, *[("segment.ms", SET, "7")] * 2, **request) == ErrorCode.invalid_request
    assert overrides(raw, topic) == {"retention.ms": "123456"}
    assert alter(raw, TOPIC, topic.name, ("segment.ms", SET, "654321"), **request) == ErrorCode.none
    assert overrides(raw, topic) == {"segment.ms": "654321"}


@pytest.mark.parametrize("version", range(2))
def test_incremental_changes_leave_the_rest_alone(raw, version):
    topic = raw.create_topic({"retention.ms": 123456})
    for change, expected in [
        (("cleanup.policy", APPEND, "compact"), {"retention.ms": "123456", "cleanup.policy": "delete,compact"}),
        (("cleanup.policy", SUBTRACT, "delete"), {"retention.ms": "123456", "cleanup.policy": "compact"}),
        (("retention.ms", DELETE, None), {"cleanup.policy": "compact"}),
        (("cleanup.policy", SET, "delete"), {"cleanup.policy": "delete"}),
    ]:
        assert alter(raw, TOPIC, topic.name, change, version=version) == ErrorCode.none
        assert overrides(raw, topic) == expected


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (("segment.ms", SET, "soon"), ErrorCode.invalid_config),
        (("segment.ms", APPEND, "5"), ErrorCode.invalid_config),
        (("x" * 32000, SET, "5"), ErrorCode.invalid_config),
        (("segment.ms", SET, None), ErrorCode.invalid_request),
        (("segment.ms", 9, "5"), ErrorCode.invalid_request),
        (("retention.ms", DELETE, None), ErrorCode.invalid_request),
    ],
)
def test_a_bad_change_takes_the_good_one_with_it(raw, change, code):
    topic = raw.create_topic()
    assert alter(raw, TOPIC, topic.name, ("retention.ms", SET, "123456"), change, version=0) == code
    assert overrides(raw, topic) == {}


def test_resources_fail_one_by_one(raw):
    once, twice = raw.create_topic(), raw.create_topic()
    asked = [
        (TOPIC, twice.name),
        (TOPIC, "missing"),
        (TOPIC, once.name),
        (TOPIC, twice.name),
        (BROKER, "2"),
        (GROUP, "g"),
    ]
    resources = [resource(kind, name, ("retention.ms", SET, "123456")) for kind, name in asked]
    results = raw.ask("incremental_alter_configs", 1, resources=resources).responses
    assert [(result.resource_name, result.error_code) for result in results] == [
        (twice.name, ErrorCode.invalid_request),
        ("missing", ErrorCode.unknown_topic_or_partition),
        (once.name, ErrorCode.none),
        ("2", ErrorCode.invalid_request),
        ("g", ErrorCode.invalid_config),
    ]
    assert (overrides(raw, once), overrides(raw, twice)) == ({"retention.ms": "123456"}, {})


def test_broker_defaults_take_effect_at_once_and_survive_a_crash(make_broker):
    broker, batch = make_broker({"message.max.bytes": 3000}).start(), encode_batch([b"x" * 1500])
    with broker.connect() as raw:
        topic = raw.create_topic(partitions=2)
        assert settings(raw, TOPIC, topic.name)["max.message.bytes"] == ("3000", IN_FILE)
        assert alter(raw, BROKER, "", ("message.max.bytes", SET, "1000")) == ErrorCode.none
        assert {raw.produce(topic, batch, partition).error_code for partition in (0, 1)} == {
            ErrorCode.message_too_large
        }
        assert alter(raw, BROKER, "1", ("message.max.bytes", SET, "2000")) == ErrorCode.none
        assert raw.produce(topic, batch).error_code == ErrorCode.none
        assert alter(raw, BROKER, "1", ("node.id", SET, "2")) != ErrorCode.none
    with broker.restart(crash=True).connect() as raw:
        assert settings(raw, BROKER, "") == {"message.max.bytes": ("1000", ON_ALL_BROKERS)}
        assert settings(raw, BROKER, "1")["message.max.bytes"] == ("2000", ON_BROKER)
        assert alter(raw, BROKER, "1", ("message.max.bytes", DELETE, None)) == ErrorCode.none
        assert settings(raw, TOPIC, topic.name)["max.message.bytes"] == ("1000", ON_ALL_BROKERS)


def test_a_setting_without_effect_can_change_if_it_can_in_kafka(make_broker):
    broker = make_broker({"num.io.threads": 4}).start()
    with broker.connect() as raw:
        relogin = ("sasl.kerberos.min.time.before.relogin", SET, "58000")
        assert alter(raw, BROKER, "1", relogin, api="alter_configs") == ErrorCode.none
        assert alter(raw, BROKER, "", ("background.threads", SET, "9")) == ErrorCode.none
        described = settings(raw, BROKER, "1")
        assert described[relogin[0]] == ("58000", ON_BROKER)
        assert (described["background.threads"], described["num.io.threads"]) == (("9", ON_ALL_BROKERS), ("4", IN_FILE))
        assert alter(raw, BROKER, "1", ("num.io.threads", SET, "many")) == ErrorCode.invalid_config
        # Whoever sets a throttle relies on it.
        assert alter(raw, BROKER, "1", ("leader.replication.throttled.rate", SET, "1")) == ErrorCode.invalid_config
    wait_until(lambda: "ignoring the new background.threads. Means nothing here" in broker.log(), "a note in the log")
    assert f"ignoring the new {relogin[0]}" in broker.log()
    assert "the new num.io.threads" not in broker.log()


def test_a_group_has_settings_that_survive_a_crash(make_broker):
    broker = make_broker({"group.consumer.heartbeat.interval.ms": 6000}).start()
    inherited = {SESSION: ("45000", DEFAULT), HEARTBEAT: ("6000", IN_FILE)}
    with broker.connect() as raw:
        assert alter(raw, GROUP, "g", (HEARTBEAT, SET, "7000"), validate_only=True) == ErrorCode.none
        assert alter(raw, GROUP, "g", (SESSION, SET, "50000")) == ErrorCode.none
    with broker.restart(crash=True).connect() as raw:
        assert settings(raw, GROUP, "g") == inherited | {SESSION: ("50000", ON_GROUP)}
        assert settings(raw, GROUP, "other") == inherited
        assert alter(raw, GROUP, "g", (HEARTBEAT, SET, "7000"), api="alter_configs") == ErrorCode.none
        assert settings(raw, GROUP, "g") == inherited | {HEARTBEAT: ("7000", ON_GROUP)}
        assert alter(raw, GROUP, "g", (HEARTBEAT, DELETE, None)) == ErrorCode.none
        assert settings(raw, GROUP, "g") == inherited


@pytest.mark.parametrize(
    "change",
    [(SESSION, SET, "44999"), (SESSION, SET, "60001"), (HEARTBEAT, SET, "soon"), (HEARTBEAT, APPEND, "6000")],
)
def test_a_group_setting_must_be_within_the_bounds(raw, change):
    group = unique_name("group")
    assert alter(raw, GROUP, group, change) == ErrorCode.invalid_config
    assert {source for _, source in settings(raw, GROUP, group).values()} == {DEFAULT}


def test_one_request_describes_a_bounded_number_of_groups(raw):
    resources = [resource(GROUP, f"g{n}") | {"configuration_keys": [SESSION]} for n in range(10_001)]
    *within, beyond = raw.ask("describe_configs", 4, resources=resources).results
    assert {(result.error_code, len(result.configs)) for result in within} == {(ErrorCode.none, 1)}
    assert (beyond.error_code, beyond.configs) == (ErrorCode.policy_violation, ())
    assert "at most 10000 groups" in beyond.error_message


def test_a_group_needs_a_name_and_heartbeats_within_its_session(make_broker):
    with make_broker({"group.consumer.min.session.timeout.ms": 1000}).start().connect() as raw:
        assert alter(raw, GROUP, "", (SESSION, SET, "50000")) == ErrorCode.invalid_request
        assert alter(raw, GROUP, "g", (SESSION, SET, "5000")) == ErrorCode.invalid_config
        assert alter(raw, GROUP, "g", (SESSION, SET, "5001")) == ErrorCode.none


def test_a_resource_asked_for_many_times_is_described_once(raw):
    (result,) = raw.ask(
        "describe_configs", 4, resources=[resource(BROKER, "1")] * 5000, include_documentation=True
    ).results
    assert all(config.documentation for config in result.configs)
