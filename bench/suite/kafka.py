"""Apache Kafka, the peer: finding or fetching its jars, and the commands that run it."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

VERSION = "4.4.0"
CLUSTER_ID = "Y29yZWxhbmUtYmVuY2htaw"
# The heap and the performance options that kafka-server-start.sh gives the JVM.
JVM_FLAGS = [
    "-Xmx1G",
    "-Xms1G",
    "-server",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
    "-Djava.awt.headless=true",
]
# By default a deleted topic's files stay for a minute, and their removal would fall into some later run.
SETTINGS = {"log.segment.delete.delay.ms": "250", "log.initial.task.delay.ms": "1000"}
ARTIFACTS = [("org.apache.kafka", "kafka_2.13", VERSION), ("org.slf4j", "slf4j-simple", "1.7.36")]


class Unavailable(Exception):
    """Says why Kafka cannot be run here."""


class Kafka:
    def __init__(self, default_home: Path) -> None:
        """Uses the jars in $KAFKA_HOME/libs, or else those under `default_home`, fetching them once."""
        if shutil.which("java") is None:
            raise Unavailable("java is not installed")
        given = os.environ.get("KAFKA_HOME")
        self.libs = Path(given or default_home).resolve() / "libs"
        if not given and not self.libs.exists():
            fetch(self.libs)
        jar = next(self.libs.glob("kafka_2.*.jar"), None)
        if jar is None:
            raise Unavailable(f"{self.libs} holds no kafka_2.*.jar")
        self.version = jar.stem.split("-", 1)[1]

    def server_command(self) -> list[str]:
        return ["java", *JVM_FLAGS, *self.class_path(), "kafka.Kafka"]

    def format_command(self, config: Path) -> list[str]:
        return ["java", *self.class_path(), "kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c", str(config)]

    def class_path(self) -> list[str]:
        return ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", f"{self.libs}/*"]


def fetch(libs: Path) -> None:
    if shutil.which("mvn") is None:
        raise Unavailable("Maven (mvn) is not installed to fetch its jars, and KAFKA_HOME is not set")
    dependencies = "".join(
        f"<dependency><groupId>{group}</groupId><artifactId>{name}</artifactId><version>{version}</version></dependency>"
        for group, name, version in ARTIFACTS
    )
    libs.parent.mkdir(parents=True, exist_ok=True)
    # Fetched aside and renamed, so that an interrupted download is not taken for a whole one.
    with tempfile.TemporaryDirectory(dir=libs.parent) as work:
        Path(work, "pom.xml").write_text(
            "<project><modelVersion>4.0.0</modelVersion><groupId>corelane</groupId><artifactId>peer</artifactId>"
            f"<version>1</version><dependencies>{dependencies}</dependencies></project>"
        )
        command = ["mvn", "--batch-mode", "--quiet", "dependency:copy-dependencies", "-DoutputDirectory=libs"]
        maven = subprocess.run(command, cwd=work, capture_output=True, text=True, check=False)
        if maven.returncode != 0:
            raise Unavailable(f"Maven could not fetch its jars: {(maven.stdout + maven.stderr).strip()[:500]}")
        Path(work, "libs").rename(libs)
