from harness.access import PASSWORD, secure, write_login
from jvm import tool


def test_kafka_configs_makes_a_user_to_whom_kafka_acls_grants_a_right(make_broker, tmp_path):
    broker = secure(make_broker({"connections.max.reauth.ms": 5000})).start()
    user = ["--entity-type", "users", "--entity-name", "carol"]
    tool(broker, "ConfigCommand", *user, "--alter", "--add-config", f"SCRAM-SHA-512=[password={PASSWORD}]")
    tool(broker, "AclCommand", "--add", "--allow-principal", "User:carol", "--operation", "Alter", "--cluster")
    as_carol = ["--command-config", write_login(tmp_path / "carol", "carol")]
    listed = tool(broker.door, "AclCommand", *as_carol, "--list")
    assert "principal=User:carol, host=*, operation=ALTER, permissionType=ALLOW" in listed
