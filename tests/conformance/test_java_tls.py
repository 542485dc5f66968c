import subprocess

from harness.certificates import Identity, add_listener, client_properties
from jvm import tool

KEYTOOL = ["keytool", "-J-XX:TieredStopAtLevel=1", "-storepass", "secret"]


def test_java_is_known_by_its_subject_at_a_broker_whose_store_was_jks(make_broker, tmp_path):
    store, authority = tmp_path / "store.jks", Identity.self_signed(tmp_path)
    key = ["-keyalg", "EC", "-dname", "CN=broker", "-ext", "san=ip:127.0.0.1", "-keypass", "secret"]
    subprocess.run([*KEYTOOL, "-genkeypair", *key, "-storetype", "JKS", "-keystore", store], check=True)
    broker = make_broker(
        {
            "ssl.keystore.location": store,
            "ssl.truststore.location": authority.certificate,
            "ssl.client.auth": "required",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:CN=java,O=Team",
        }
    )
    door = add_listener(broker, "MUTUAL", "SSL")
    command = broker.start_and_fail()[1].partition("made by: ")[2].replace("&&", "&& echo secret |")
    subprocess.run(command, shell=True, input=b"secret\n" * 3, start_new_session=True, check=True)
    converted = tmp_path / "store.jks.pem"
    broker.settings["ssl.keystore.location"] = converted
    broker.start()
    config = client_properties(tmp_path, "SSL", own=authority.issue("/O=Team/CN=java"))
    config.write_text(f"{config.read_text()}ssl.truststore.type=PEM\nssl.truststore.location={converted}\n")
    assert "Created" in tool(door, "TopicCommand", "--command-config", config, "--create", "--topic", "secured")
