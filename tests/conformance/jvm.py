"""Commands for what `run` has fetched and built."""

import os
import subprocess
from pathlib import Path

BUILD = Path(os.environ["CONFORMANCE_BUILD"])
# These programs live for seconds, so a quick start matters more than peak speed.
_JVM = [
    "java",
    "-Xmx256m",
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
]
JAVA = [*_JVM, "-cp", f"{os.environ['KAFKA_HOME']}/libs/*:{BUILD}"]
OLDEST_JAVA = [*_JVM, "-cp", f"{BUILD}/java-2.1/libs/*:{BUILD}/java-2.1"]
MIRROR_MAKER = [*_JVM, "-cp", f"{BUILD}/mirror/*", "org.apache.kafka.connect.mirror.MirrorMaker"]


def tool(broker, name, *arguments, command=None, stdin=""):
    """The output of one of Kafka's tools. Some report a failure and still exit with 0, so that is checked too."""
    main = [f"org.apache.kafka.tools.{name}", *([command] if command else [])]
    line = [*JAVA, *main, "--bootstrap-server", broker.address, *map(str, arguments)]
    done = subprocess.run(line, input=stdin, capture_output=True, text=True, timeout=90, check=False)
    assert done.returncode == 0 and "Exception" not in done.stdout + done.stderr, done.stdout + done.stderr
    return done.stdout
