"""The alert rules, the dashboard and the manual agree with a real broker, and promtool accepts them."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import Broker, encode_batch
from harness.certificates import Identity, add_listener
from harness.metrics import Metrics
from test_metrics import commit

ROOT = Path(__file__).parents[1]
RULES, MANUAL = ROOT / "packaging/prometheus-alerts.yml", (ROOT / "docs/operations.md").read_text()
DASHBOARD = json.loads((ROOT / "packaging/grafana-dashboard.json").read_text())
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel["targets"]]
ALERTS = RULES.read_text().split("- alert: ")[1:]
ADDED_BY_PROMETHEUS = {"job", "instance"}
# Their values depend on what has gone wrong, or on what clients have made.
OPEN_LABELS = ADDED_BY_PROMETHEUS | {"error", "status", "topic"}


@pytest.fixture(scope="module")
def metrics(tmp_path_factory):
    """Of a broker that has been used."""
    broker = Broker(tmp_path_factory.mktemp("watched"))
    add_listener(broker, "SECURE", "SSL", {"ssl.keystore.location": Identity.self_signed(broker.home).store})
    with broker, broker.start().connect() as raw:
        topic = raw.create_topic()
        raw.append(topic, [b"value"])
        raw.produce(topic, encode_batch([b"value"]), partition=9)
        commit(raw, 'a "group"\\\n', topic, {0: 0})
        return Metrics(broker)


def promtool(*arguments, stdin=None):
    program = shutil.which("promtool")
    if not program:
        assert not os.environ.get("CI"), "promtool is not installed"
        pytest.skip("promtool is not on the PATH; it comes with Prometheus")
    done = subprocess.run([program, *arguments], input=stdin, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_metric_and_label_that_is_named_exists(metrics):
    queries = [variable["query"] for variable in DASHBOARD["templating"]["list"] if variable["type"] == "query"]
    queries += [f"{target['expr']} {target.get('legendFormat', '')}" for target in TARGETS]
    for query in queries + [alert for alert in ALERTS if "expr: up{" not in alert]:
        selectors = re.findall(r"\b((?:corelane|process)_\w+)(?:\{(.*?)\})?", query)
        assert selectors, query
        used = [label for labels in re.findall(r"by \((.*?)\)", query) for label in labels.split(", ")]
        used += re.findall(r"\{\{(?: \$labels\.)?(\w+)", query)
        for name, matchers in selectors:
            series = [labels for found, labels, _ in metrics.samples if found == name]
            assert series, f"there is no {name}"
            matchers = re.findall(r'(\w+)=~?"(.*?)"', matchers)
            assert {*used, *dict(matchers)} <= ADDED_BY_PROMETHEUS | series[0].keys(), query
            for label, values in matchers:
                assert label in OPEN_LABELS or set(values.split("|")) <= {it[label] for it in series}, query


def test_the_manual_has_every_alert_and_metric(metrics):
    assert re.findall(r"^\| `(Corelane\w+)`", MANUAL, re.MULTILINE) == [alert.split()[0] for alert in ALERTS]
    names = re.findall(r"^# TYPE (?:corelane_)?(\w+)", metrics.text, re.MULTILINE)
    assert [name for name in names if f"`{name}`" not in MANUAL] == []


def test_promtool_accepts_the_metrics(metrics):
    promtool("check", "metrics", stdin=metrics.text)


def test_promtool_accepts_the_rules_and_they_fire_when_they_should():
    promtool("check", "rules", RULES)
    promtool("test", "rules", ROOT / "tests/alert_cases.yml")


def test_promtool_accepts_the_dashboards_queries(tmp_path):
    queries = [target["expr"].replace("$__rate_interval", "1m") for target in TARGETS]
    rules = [{"record": f"query:{number}", "expr": query} for number, query in enumerate(queries)]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yml")
