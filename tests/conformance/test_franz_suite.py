"""franz-go's own integration tests, from the version of its module that franz/go.mod names, on three brokers."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from harness.access import PASSWORD
from harness.certificates import add_listener, jaas
from outside_suites import SLOW, Result, exceptions, is_chosen, judge, with_second_tries

pytestmark = SLOW
PACKAGE = "github.com/twmb/franz-go/pkg/kgo"
USES_A_BROKER = r"newTestClient|tmpTopic|adm\(\)|scramSeeds|oauthSeeds"
OUTCOMES = {"PASS": "passed", "FAIL": "failed", "SKIP": "skipped"}
# A tenth of the suite's default, which suits a broker that is not optimised.
RECORDS = os.environ.get("KGO_TEST_RECORDS", "50000")


def go(*arguments):
    command = ["go", "-C", Path(__file__).with_name("franz"), *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def integration_tests():
    """The package's other tests need no broker, or bring a pretended one."""
    source = "".join(file.read_text() for file in Path(go("list", "-f", "{{.Dir}}", PACKAGE)).glob("*_test.go"))
    functions = re.findall(r"^func (Test\w+)(.*?)^\}", source, re.MULTILINE | re.DOTALL)
    return sorted(name for name, body in functions if re.search(USES_A_BROKER, body))


def test_franz_go(make_cluster, tmp_path, capsys):
    names = list(filter(is_chosen, integration_tests()))
    if not names and os.environ.get("SUITE_TESTS"):
        pytest.skip("SUITE_TESTS names none of these tests")
    runner = tmp_path / "kgo.test"
    go("test", "-c", "-o", runner, PACKAGE)
    cluster = make_cluster({"default.replication.factor": 3})
    scram = {
        "sasl.enabled.mechanisms": "SCRAM-SHA-256",
        "scram-sha-256.sasl.jaas.config": jaas("SCRAM-SHA-256", user_alice=PASSWORD),
    }
    doors = [add_listener(broker, "USERS", "SASL_PLAINTEXT", scram) for broker in cluster.brokers.values()]
    variables = {
        "KGO_SEEDS": cluster.start().address,
        "KGO_TEST_RECORDS": RECORDS,
        "KGO_TEST_SCRAM": f"alice:{PASSWORD}",
        "KGO_TEST_SCRAM_SEEDS": ",".join(door.address for door in doors),
    }

    def run(tests, log):
        command = [runner, "-test.v", "-test.parallel=4", "-test.timeout=30m", f"-test.run=^({'|'.join(tests)})$"]
        with log.open("w") as file:
            subprocess.run(command, cwd=tmp_path, env=variables, stdout=file, stderr=file, check=False)
        # A test that never reported has failed: the runner panicked or ran out of time.
        outcomes = dict.fromkeys(tests, "failed")
        for word, name in re.findall(r"--- (PASS|FAIL|SKIP): (\S+) \(", log.read_text(errors="replace")):
            outcomes[name] = OUTCOMES[word]
        return [Result(name, outcome, log) for name, outcome in outcomes.items()]

    expected = exceptions("franz-go")
    results = run(names, tmp_path / "all.log")
    results = with_second_tries(results, expected, lambda name: run([name], tmp_path / f"{name.split('/')[0]}.log"))
    judge("franz-go", results, expected, capsys)
