"""Brokers with a SASL listener and an authorizer. Their PLAINTEXT listener stays the operator's, as a super user."""

import types

from kio.schema.errors import ErrorCode

from .broker import unused_port
from .raw_client import RawClient

PLAIN = "org.apache.kafka.common.security.plain.PlainLoginModule required"
SCRAM = "org.apache.kafka.common.security.scram.ScramLoginModule required"
AUTHORIZER = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
PASSWORD = "open sesame"
TYPES = {"topic": 2, "group": 3, "cluster": 4, "transaction": 5}
_OPERATIONS = "all read write create delete alter describe cluster_action describe_configs alter_configs idempotent"
OPERATIONS = {name: code for code, name in enumerate(_OPERATIONS.split(), 2)}
EVERY_ACL = {"resource_type_filter": 1, "pattern_type_filter": 1, "operation": 1, "permission_type": 1}


def secure(broker):
    """Adds the listener USERS, where alice and bob can log in with PLAIN. `broker.door` stands for it."""
    port = unused_port()
    broker.door = types.SimpleNamespace(port=port, address=f"127.0.0.1:{port}")
    broker.settings["listeners"] += f",USERS://{broker.door.address}"
    broker.settings = {
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,USERS:SASL_PLAINTEXT",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.users.plain.sasl.jaas.config": f'{PLAIN} user_alice="{PASSWORD}" user_bob="{PASSWORD}";',
        "authorizer.class.name": AUTHORIZER,
        "super.users": "User:ANONYMOUS",
    } | broker.settings
    return broker


def authenticate(client, user="alice", password=PASSWORD):
    """The answer to a login with PLAIN."""
    assert client.ask("sasl_handshake", 1, mechanism="PLAIN").error_code == ErrorCode.none
    return client.ask("sasl_authenticate", 2, auth_bytes=f"\0{user}\0{password}".encode())


def log_in(broker, user="alice"):
    client = RawClient(broker.door.port)
    assert authenticate(client, user).error_code == ErrorCode.none
    return client


def login_config(mechanism="PLAIN", user="alice", password=PASSWORD):
    """For librdkafka."""
    login = {"sasl.mechanism": mechanism, "sasl.username": user, "sasl.password": password}
    return {"security.protocol": "SASL_PLAINTEXT"} | login


def write_login(path, user, password=PASSWORD, mechanism="SCRAM-SHA-512"):
    """A file for --command-config."""
    jaas = f'{PLAIN if mechanism == "PLAIN" else SCRAM} username="{user}" password="{password}";'
    path.write_text(f"security.protocol=SASL_PLAINTEXT\nsasl.mechanism={mechanism}\nsasl.jaas.config={jaas}\n")
    return path


def acl(operation, kind, name="kafka-cluster", *, prefix=False, deny=False, user="alice", host="*"):
    resource = {"resource_type": TYPES[kind], "resource_name": name, "resource_pattern_type": 4 if prefix else 3}
    rule = {"operation": OPERATIONS[operation], "permission_type": 2 if deny else 3}
    return resource | rule | {"principal": f"User:{user}", "host": host}


def set_acls(operator, *acls):
    """Replaces all ACLs."""
    assert operator.ask("delete_acls", 3, filters=[EVERY_ACL]).filter_results[0].error_code == ErrorCode.none
    results = operator.ask("create_acls", 3, creations=list(acls)).results
    assert [result.error_code for result in results] == [ErrorCode.none] * len(acls), results
