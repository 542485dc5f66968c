"""Certificates made by openssl, and listeners that use them."""

import ssl
import subprocess
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

from .broker import unused_port
from .raw_client import unique_name

MODULES = {
    "PLAIN": "org.apache.kafka.common.security.plain.PlainLoginModule",
    "SCRAM-SHA-256": "org.apache.kafka.common.security.scram.ScramLoginModule",
    "SCRAM-SHA-512": "org.apache.kafka.common.security.scram.ScramLoginModule",
}
LOOPBACK = "subjectAltName=IP:127.0.0.1"
EC_KEY = ("ec", "-pkeyopt", "ec_paramgen_curve:P-256")


def openssl(*arguments, stdin=None):
    done = subprocess.run(["openssl", *map(str, arguments)], input=stdin, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@dataclass
class Identity:
    """`store` holds the key, the certificate and those of the issuers below the root."""

    key: Path
    certificate: Path
    store: Path
    chain: str = ""

    @classmethod
    def _at(cls, directory):
        name = unique_name("identity")
        return cls(*(directory / f"{name}.{suffix}" for suffix in ["key", "crt", "pem"]))

    @classmethod
    def self_signed(cls, directory, subject="/CN=authority", *extensions, key=EC_KEY):
        """As `openssl req -x509` makes it: marked as an authority."""
        new = cls._at(directory)
        added = [word for extension in extensions for word in ["-addext", extension]]
        files = ["-keyout", new.key, "-out", new.certificate]
        openssl("req", "-x509", "-newkey", *key, "-nodes", "-days", 2, "-subj", subject, *added, *files)
        new.store.write_text(new.key.read_text() + new.certificate.read_text())
        return new

    def issue(self, subject, extensions=LOOPBACK, days=2):
        new = self._at(self.key.parent)
        request = ["req", "-new", "-newkey", *EC_KEY, "-nodes", "-utf8", "-multivalue-rdn", "-subj", subject]
        new.store.write_text(extensions)
        signing = ["-CA", self.certificate, "-CAkey", self.key, "-days", days, "-extfile", new.store]
        openssl("x509", "-req", *signing, "-out", new.certificate, stdin=openssl(*request, "-keyout", new.key))
        new.chain = new.certificate.read_text() + self.chain
        new.store.write_text(new.key.read_text() + new.chain)
        return new

    def der(self):
        return ssl.PEM_cert_to_DER_cert(self.certificate.read_text())


def add_listener(broker, name, protocol, settings=None):
    """`settings` are the listener's own. The result can stand for a broker where only `address` is used."""
    port, known = unused_port(), "listener.security.protocol.map"
    broker.settings["listeners"] += f",{name}://127.0.0.1:{port}"
    broker.settings[known] = broker.settings.get(known, "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT")
    broker.settings[known] += f",{name}:{protocol}"
    broker.settings |= {f"listener.name.{name.lower()}.{key}": value for key, value in (settings or {}).items()}
    return SimpleNamespace(port=port, address=f"127.0.0.1:{port}")


def jaas(mechanism, **options):
    return " ".join([MODULES[mechanism], "required", *(f'{name}="{value}"' for name, value in options.items())]) + ";"


def client_properties(directory, protocol="SSL", trust=None, own=None, login=None, more=None):
    """A file for `--command-config`. `login` is a mechanism, a user and a password."""
    settings = {
        "security.protocol": protocol,
        "ssl.truststore.type": trust and "PEM",
        "ssl.truststore.location": trust and trust.certificate,
        "ssl.keystore.type": own and "PEM",
        "ssl.keystore.location": own and own.store,
        "sasl.mechanism": login and login[0],
        "sasl.jaas.config": login and jaas(login[0], username=login[1], password=login[2]),
    } | (more or {})
    path = directory / f"{unique_name('client')}.properties"
    path.write_text("".join(f"{name}={value}\n" for name, value in settings.items() if value is not None))
    return path
