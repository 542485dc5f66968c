"""Fetches and builds librdkafka's test runner outside the tree, and runs one of its tests."""

import fcntl
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from jvm import JAVA
from outside_suites import Result

CRATE_VERSION = "4.11.1"
KAFKA_VERSION = "4.4.0"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / f"corelane/rdkafka-sys-{CRATE_VERSION}"
MANIFEST = f"""
[package]
name = "fetch-librdkafka"
edition = "2021"
[lib]
path = "unused.rs"
[dependencies]
rdkafka-sys = {{ version = "={CRATE_VERSION}", default-features = false }}
[workspace]
"""
# Neither its name nor its flags say so.
ONLY_ON_A_MOCK = {"0068_produce_timeout"}
PACKAGES = "cmake g++ libssl-dev libzstd-dev rapidjson-dev zlib1g-dev"
HEADERS = ["openssl/ssl.h", "rapidjson/document.h", "zlib.h", "zstd.h"]
SCRIPTS = {
    "kafka-topics.sh": ["org.apache.kafka.tools.TopicCommand"],
    "kafka-acls.sh": ["org.apache.kafka.tools.AclCommand"],
    "kafka-run-class.sh": [],
}


@dataclass(frozen=True)
class Case:
    """The tests that share a number, which is all that the runner can select, or one of their subtests."""

    number: str
    subtest: str = ""

    @property
    def name(self):
        return f"{self.number}/{self.subtest}" if self.subtest else self.number


class Suite:
    def __init__(self):
        assert _can_build(), f"librdkafka's tests need these of Debian's packages, or their like: {PACKAGES}"
        CACHE.mkdir(parents=True, exist_ok=True)
        with (CACHE / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self.source = _fetch()
            self.runner = _build(self.source)

    def numbers(self, scenario):
        return sorted({name[:4] for name in self._tests(scenario)})

    def joins_a_group(self, number):
        return bool(re.search("subscribe|consume_msgs_easy", self._text(number)))

    def subtests(self, number, scenario):
        """All in the file, but for those that belong to its local tests or to another scenario's."""
        source, tests = self._text(number), self._tests(scenario)
        functions = re.findall(r"^(?:static )?void\s+(\w+)\([^;{]*\{$(.*?)^\}", source, re.MULTILINE | re.DOTALL)
        mains = re.findall(r"^int main_(\w+)\((.*?)^\}", source, re.MULTILINE | re.DOTALL)
        others = "".join(body for name, body in mains if name not in tests)
        names = [name for name, body in functions if re.search(r"SUB_TEST(_QUICK)?\(", body)]
        return [Case(number, name) for name in names if f" {name}(" not in others]

    def prepare(self, home, client_settings, variables):
        """Lays out in `home` what the tests expect around them, and returns a function that runs a `Case` there."""
        work, kafka = home / "tests", home / "kafka"
        shutil.copytree(self.source / "tests/java", work / "java")
        (work / "java/run-class.sh").chmod(0o755)
        (work / "Makefile").write_text(".PHONY: java\njava:\n\tflock java $(MAKE) -C java\n")
        (work / "fixtures").symlink_to(self.source / "tests/fixtures")
        (home / "src").symlink_to(self.source / "src")
        (work / "test.conf").write_text("".join(f"{name}={value}\n" for name, value in client_settings.items()))
        (kafka / "bin").mkdir(parents=True)
        (kafka / "libs").symlink_to(Path(os.environ["KAFKA_HOME"], "libs").resolve())
        for name, main in SCRIPTS.items():
            command = shlex.join([*JAVA[:-1], f"{kafka}/libs/*:{work}/java", *main])
            (kafka / "bin" / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (kafka / "bin" / name).chmod(0o755)
        # Nothing else is inherited: CI, TESTS and others would change what is run.
        common = {"PATH": os.environ["PATH"], "KAFKA_PATH": str(kafka), "TEST_KAFKA_VERSION": KAFKA_VERSION}
        return lambda case: _run(self.runner, case, work, common | variables)

    def _tests(self, scenario):
        """The names of those that need a broker, and do not ask to be run by hand."""
        source = (self.source / "tests/test.c").read_text()
        table = re.findall(r"^ +_TEST\((\w+),(.*?)(?=^ +_TEST\(|^ +\{NULL\})", source, re.MULTILINE | re.DOTALL)
        return [
            name
            for name, entry in table
            if not re.search("TEST_F_LOCAL|TEST_F_MANUAL", entry)
            and not (name.endswith("_mock") or name in ONLY_ON_A_MOCK)
            and ("noautocreate" in entry) == (scenario == "noautocreate")
        ]

    def _text(self, number):
        (file,) = self.source.glob(f"tests/{number}-*")
        return file.read_text()


def _can_build():
    """Without a library, cmake would leave its tests out in silence."""
    if not (shutil.which("cmake") and shutil.which("c++")):
        return False
    program = "".join(f"#include <{header}>\n" for header in HEADERS).encode()
    return subprocess.run(["c++", "-E", "-xc++", "-"], input=program, capture_output=True, check=False).returncode == 0


def _fetch():
    (CACHE / "Cargo.toml").write_text(MANIFEST)
    packages = json.loads(_output("cargo", "metadata", "--format-version=1"))["packages"]
    (manifest,) = [package["manifest_path"] for package in packages if package["name"] == "rdkafka-sys"]
    return Path(manifest).with_name("librdkafka")


def _build(source):
    # The tests mostly wait, so optimising would only slow the build. Some name their topic after __FILE__.
    flags = shlex.join(["-O0", f"-fmacro-prefix-map={source}/tests/="])
    options = [
        f"-DCMAKE_C_FLAGS={flags}",
        f"-DCMAKE_CXX_FLAGS={flags} -DWITH_RAPIDJSON=1",
        "-DRDKAFKA_BUILD_EXAMPLES=OFF",
        "-DWITH_CURL=OFF",
        "-DENABLE_LZ4_EXT=OFF",
    ]
    build = CACHE / f"build-{hashlib.sha256(repr(options).encode()).hexdigest()[:8]}"
    # Configuring a second time would have everything compiled again.
    if not (build / "Makefile").exists():
        _output("cmake", "-G", "Unix Makefiles", "-S", source, "-B", build, *options)
    _output("cmake", "--build", build, "--target", "test-runner", "--parallel", str(os.cpu_count()))
    return build / "tests/test-runner"


def _run(runner, case, work, variables):
    """Each has a process of its own, because one test's timeout kills the whole runner."""
    log = work / f"{case.name.replace('/', '-')}.log"
    variables = variables | {"TESTS": case.number} | ({"SUBTESTS": f"{case.subtest}:"} if case.subtest else {})
    with log.open("w") as file:
        # -L leaves out the tests that need no broker.
        done = subprocess.run([runner, "-L", "-p1"], cwd=work, env=variables, stdout=file, stderr=file, check=False)
    output = log.read_text(errors="replace")
    states = re.findall(rf"^\|\S* {case.number}_\w+ +\| +(\w+) \|", output, re.MULTILINE)
    if done.returncode != 0 or not states or "FAILED" in states:
        return Result(case.name, "failed", log)
    has_passed = re.search(rf"\[ {case.subtest}:\d+.*: PASS", output) if case.subtest else "PASSED" in states
    return Result(case.name, "passed" if has_passed else "skipped", log)


def _output(*command):
    done = subprocess.run(command, cwd=CACHE, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout
