"""A run of the load generator over TLS."""

from broker import free_ports
from lab import Lab, Report

LOOPBACK = "subjectAltName=IP:127.0.0.1"
SELF_SIGNED = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=broker"


def run_with_tls(lab: Lab, options: str, timing: tuple[float, float]) -> Report:
    """On a new broker, whose plaintext listener only shows when it is up."""
    store, client = lab.scratch / "store.pem", lab.scratch / "client.properties"
    if not store.exists():
        store.write_text(lab.output([*SELF_SIGNED.split(), "-addext", LOOPBACK, "-keyout", "-"], lab.load_cpu))
        client.write_text(f"security.protocol=SSL\nssl.truststore.location={store}\n")
    with lab.corelane_broker() as broker:
        broker.settings["ssl.keystore.location"] = str(store)
        broker.use_listener("SSL", free_ports(1)[0])
        broker.start()
        report = lab.bench(broker, options, timing, "--command-config", str(client))
        lab.runs[-1]["tls"] = True
        return report
