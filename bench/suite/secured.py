"""What TLS costs."""

import shutil
from collections.abc import Iterator
from functools import partial

from broker import Broker, free_ports
from figures import against, cpu, mid, note_saturation
from lab import Lab
from loads import BULK, CHECKED, SMALL_BATCHES, UNCHECKED
from peer import running_peer
from results import SHIPPED, Row, Target

LOOPBACK = "subjectAltName=IP:127.0.0.1"
SELF_SIGNED = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=broker"


def has_openssl(lab: Lab) -> bool:
    if shutil.which("openssl") is None:
        lab.note("Skipped TLS: openssl is not installed.")
        return False
    return True


def use_tls(lab: Lab, broker: Broker) -> None:
    """The load goes to a new listener with TLS. The plaintext one only shows when the broker is up."""
    store, client = lab.scratch / "store.pem", lab.scratch / "client.properties"
    if not store.exists():
        store.write_text(lab.output([*SELF_SIGNED.split(), "-addext", LOOPBACK, "-keyout", "-"], lab.load_cpu))
        client.write_text(f"security.protocol=SSL\nssl.truststore.location={store}\n")
    broker.settings |= {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(store),
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL",
    }
    broker.client_config = client
    broker.use_listener("SSL", free_ports(1)[0])


def tls(lab: Lab) -> Iterator[Row]:
    """Bulk and small batches with TLS, beside the same in the clear."""
    if not has_openssl(lab):
        return
    for name, load, figure, unit in [
        ("Bulk produce", f"{BULK} {CHECKED} --max-bytes 2G", "mib_per_second", "MiB/s"),
        ("Small batches", f"{SMALL_BATCHES} {UNCHECKED}", "per_second", "records/s"),
    ]:
        timing = (0.5, 1.5)
        plain, secured = lab.in_turn(lab.turn(load, timing), lab.turn(load, timing, partial(use_tls, lab)))
        note_saturation(lab, f"{name} with TLS", secured)
        yield Row(f"{name}, plaintext", mid(plain, figure), unit, cpu=cpu(plain))
        yield Row(f"{name}, TLS", mid(secured, figure), unit, "plaintext", mid(plain, figure), cpu=cpu(secured))
        if CHECKED in load:
            read, reference = (mid(runs, "read_back_mib_per_second") for runs in (secured, plain))
            yield Row("Bulk, read back and checked, TLS", read, unit, "plaintext", reference)


def tls_kafka(lab: Lab) -> Iterator[Row]:
    """Small batches with TLS, beside Kafka with TLS and Corelane in the clear."""
    if not has_openssl(lab):
        return
    load, timing, secure = f"{SMALL_BATCHES} {UNCHECKED}", (1, 4), partial(use_tls, lab)
    with running_peer(lab, secure) as kafka:
        ours, theirs, plain = lab.in_turn(
            lab.turn(load, timing, secure), kafka.turn(f"{load} --topic tls", timing, 45), lab.turn(load, timing)
        )
    title = "Small batches over TLS"
    note_saturation(lab, title, ours)
    peers = (SHIPPED, theirs, Target("at least", 7)), ("Corelane in plaintext", plain, Target("at least", 0.7))
    yield from against(title, "per_second", "records/s", ours, *peers)
