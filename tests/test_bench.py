import json
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from harness import BINARY, wait_until
from harness.clients import consume

BENCH = BINARY.with_name("corelane-bench")
SUITE = Path(__file__).parents[1] / "bench/suite/run.py"
PARTITIONS = 6
needs_bench = pytest.mark.skipif(not BENCH.is_file(), reason=f"{BENCH} does not exist")


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


def one_run(broker, options):
    done = run(BENCH, *options.split(), "--brokers", broker.address, "--json", "--quiet")
    assert done.returncode == 0, done.stderr
    (report,) = json.loads(done.stdout)["runs"]
    return report


@needs_bench
def test_only_an_idempotent_load_survives_the_death_of_a_leader(make_cluster, cleanup):
    cluster = make_cluster({"broker.heartbeat.interval.ms": 200, "broker.session.timeout.ms": 1500}).start()

    def under_load(*options):
        topic = cluster.create_topic(partitions=PARTITIONS)
        load = f"--partitions {PARTITIONS} --partitions-per-request 2 --rate 500 --duration 1h"
        wiring = ["--brokers", cluster.address, "--topic", topic.name, "--json", "--quiet", "--spin", "0us"]
        command = [BENCH, *load.split(), *wiring, *options]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        cleanup.callback(process.kill)
        with cluster.leader(topic).connect() as client:
            wait_until(lambda: client.list_offset(topic).offset > 0, "the load to begin")
        return process

    plain, idempotent = under_load(), under_load("--idempotent", "--max-bytes", "2000K")
    cluster[1].kill()
    assert "only a run with --idempotent can retry" in plain.communicate(timeout=60)[1]
    assert plain.returncode == 1
    output, errors = idempotent.communicate(timeout=120)
    assert idempotent.returncode == 0, errors
    (run,) = json.loads(output)["runs"]
    assert run["interruptions"] >= 1
    assert run["records_stored"] == run["records_checked"] == 2000


@needs_bench
@pytest.mark.parametrize("rate", ["max", "50"])
def test_every_transaction_that_is_counted_was_committed(broker, raw, rate):
    topic = raw.create_topic(partitions=3)
    load = f"transactions --producers 2 --partitions 3 --rate {rate} --warmup 0s --duration 500ms"
    report = one_run(broker, f"{load} --topic {topic.name}")
    assert len(consume(broker, topic, {"isolation.level": "read_committed"})) == 2 * report["transactions_checked"] > 0
    assert report["ack_latency_us"]["p50"] <= report["transaction_latency_us"]["p50"]


@needs_bench
def test_paced_requests_can_be_full_and_a_drain_reads_them_all(broker, raw):
    topic = raw.create_topic(partitions=3)
    assert "holds no records" in run(BENCH, "drain", "--topic", topic.name, "--brokers", broker.address).stderr
    load = "--partitions 3 --partitions-per-request 2 --batch-records 5 --rate 2k --full-requests --max-bytes 200K"
    produced = one_run(broker, f"{load} --warmup 0s --duration 1h --topic {topic.name}")
    assert produced["per_second"] == pytest.approx(10 * produced["requests_per_second"])
    drained = one_run(broker, f"drain --consumers 2 --topic {topic.name}")
    assert (drained["records_read"], drained["records_left"]) == (200, 0)
    assert 200 < drained["mib_per_second"] * drained["seconds"] * 1024 < 220


@needs_bench
def test_saved_runs_are_compared_from_their_interval_logs(broker, tmp_path):
    before, after, plot, host = (tmp_path / name for name in ("before", "<after>&", "plot.svg", "host.json"))
    host.write_text(json.dumps({"checks": [{"id": "vm.swappiness", "status": "info", "found": "plenty"}]}))
    load = "--producers 1 --partitions 1 --spin 0us"
    first = one_run(broker, f"{load} --rate 200 --warmup 100ms --duration 1500ms --save {before}")
    second = one_run(broker, f"{load} --rate 100 --warmup 0s --duration 200ms --save {after} --preflight {host}")
    assert "Tag=end-to-end," in (before / "run-1.hlog").read_text()

    done = run(BENCH, "compare", before, after, "--plot", plot)
    assert done.returncode == 0, done.stderr
    for label, field in [("ack", "ack_latency_us"), ("end-to-end", "end_to_end_latency_us")]:
        for percentile in ("p50", "max"):
            (line,) = (line for line in done.stdout.splitlines() if line.startswith(f"{label} {percentile} "))
            assert line.split()[3:5] == [f"{report[field][percentile]:.1f}" for report in (first, second)]
    assert "--rate: 200 -> 100" in done.stdout and "--producers" not in done.stdout
    assert re.search(r"vm.swappiness: (?!none).* -> plenty \(info\)", done.stdout)
    assert f"B: {after}" in [text.text for text in ElementTree.parse(plot).iterfind(".//{*}text")]

    assert "already holds a saved run" in run(BENCH, "--brokers", broker.address, "--save", before).stderr
    (after / "run-1.hlog").write_text("nonsense\n")
    assert f"cannot use {after / 'run-1.hlog'}" in run(BENCH, "compare", before, after, "--plot", plot).stderr


def saved_results(file, scenario, name, runs):
    row = {
        "name": name,
        "unit": "records/s",
        "figure_runs": runs,
        "reference_name": "Kafka as it ships",
        "reference_runs": [90, 100, 110],
        "target": {"comparison": "at least", "bound": 10, "of": "ratio"},
        "cpu": {"broker": "", "generator_cores": 0.25},
    }
    curves = {"title": name, "series": {name: {"p50": [1, 2, 3], "max": [400, 500, 600]}}}
    outcome = {"description": name, "machine": "m", "began": "", "quick": False, "rows": [row], "curves": [curves]}
    file.write_text(json.dumps({"format": 1, "scenarios": {scenario: outcome}}))
    return file


def test_saved_results_are_merged_and_rendered(tmp_path):
    files = [
        saved_results(tmp_path / "a.json", "small-batches", "Outdated", [1, 2, 3]),
        saved_results(tmp_path / "b.json", "bulk", "<script> & co", [500, 700, 600]),
        saved_results(tmp_path / "c.json", "small-batches", "Small", [1300, 1100, 1200]),
    ]
    merged, again = tmp_path / "merged", tmp_path / "again"
    done = run(sys.executable, SUITE, "--render", *files, "--output", merged)
    assert done.returncode == 0, done.stderr
    peer = "Kafka as it ships: 100 records/s (90.0–110)"
    assert done.stdout.splitlines()[2:5] == [
        f"| <script> & co | 600 records/s (500–700) | {peer} | 6× | at least 10× | **missed** |  | 0.25 cores |",
        f"| Small | 1,200 records/s (1,100–1,300) | {peer} | 12.0× | at least 10× | met |  | 0.25 cores |",
        "",
    ]
    page = (merged / "report.html").read_text()
    assert "&lt;script&gt; &amp; co" in page and "<script" not in page and page.count("<svg") == 5
    assert "12.0 times" in ElementTree.parse(merged / "headline.svg").findtext("{*}title")
    run(sys.executable, SUITE, "--render", merged / "results.json", "--output", again)
    assert (again / "report.html").read_text() == page

    refused = run(sys.executable, SUITE, "--render", merged / "table.md", "--output", again)
    assert refused.returncode == 2 and f"cannot use {merged / 'table.md'}" in refused.stderr


@needs_bench
def test_a_failed_scenario_costs_no_other_its_results(tmp_path):
    saved_results(tmp_path / "results.json", "bulk", "Earlier", [1, 2, 3])
    generator = tmp_path / "generator"
    generator.write_text("#!/bin/sh\necho this is no JSON\n")
    generator.chmod(0o755)
    places = ["--output", tmp_path, "--data-dir", tmp_path, "--corelane", BINARY, "--corelane-bench", generator]
    done = run(sys.executable, SUITE, "--quick", "--only", "partitions", "--only", "start-and-idle", *places)
    assert done.returncode == 1 and "**partitions failed**: JSONDecodeError" in done.stdout, done.stderr
    outcomes = json.loads((tmp_path / "results.json").read_text())["scenarios"]
    assert {name: len(it["rows"]) for name, it in outcomes.items()} == {"bulk": 1, "partitions": 0, "start-and-idle": 3}
    assert "The log of corelane ends:" in outcomes["partitions"]["failure"]
