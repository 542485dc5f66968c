"""Kafka Connect in distributed mode, with the connectors in connect/."""

import contextlib
import http.client
import json
import os

import pytest
from group_drill import SHORT_SESSIONS, Member
from harness import Topic, unused_port, wait_until
from harness.clients import consume
from jvm import JAVA

SETTINGS = {
    "group.id": "connect",
    "key.converter": "org.apache.kafka.connect.storage.StringConverter",
    "value.converter": "org.apache.kafka.connect.storage.StringConverter",
    "exactly.once.source.support": "enabled",
    "consumer.isolation.level": "read_committed",
    "offset.flush.interval.ms": 200,
    "offset.storage.partitions": 2,
    "status.storage.partitions": 2,
    "scheduled.rebalance.max.delay.ms": 0,
    # The default looks through every class on the path.
    "plugin.discovery": "service_load",
}
for store in ("config", "offset", "status"):
    SETTINGS |= {f"{store}.storage.topic": f"connect-{store}", f"{store}.storage.replication.factor": 1}
for client in ("", "consumer."):
    SETTINGS |= {f"{client}session.timeout.ms": 4000, f"{client}heartbeat.interval.ms": 300}


class Worker(Member):
    def __init__(self, broker, name, cleanup):
        self.port, file = unused_port(), broker.home / f"{name}.properties"
        settings = SETTINGS | {"bootstrap.servers": broker.address, "listeners": f"http://127.0.0.1:{self.port}"}
        file.write_text("".join(f"{setting}={value}\n" for setting, value in settings.items()))
        command = [*JAVA, "org.apache.kafka.connect.cli.ConnectDistributed", file]
        super().__init__(command, file.with_suffix(".out"), cleanup)
        wait_until(lambda: self.accepts("GET", "/health"), f"the {name} worker", timeout=120)

    def accepts(self, method, path, body=None):
        """Returns the answer's body. It refuses while it starts, or while the workers rebalance."""
        assert self.process.poll() is None, self.output.with_suffix(".err").read_text()[-4000:]
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        with contextlib.suppress(ConnectionError), contextlib.closing(connection):
            connection.request(method, path, body and json.dumps(body), {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status in (200, 201) and response.read()
        return False

    def hosts_of_tasks(self):
        """The ports of the workers that run them."""
        connectors = json.loads(self.accepts("GET", "/connectors?expand=status") or "{}").values()
        tasks = [task for connector in connectors for task in connector["status"]["tasks"]]
        return sorted(int(task["worker_id"].rpartition(":")[2]) for task in tasks if task["state"] == "RUNNING")

    def add(self, connector, **settings):
        body = {"connector.class": connector} | settings
        wait_until(lambda: self.accepts("PUT", f"/connectors/{connector}/config", body), f"the connector {connector}")


@pytest.mark.timeout(600)
@pytest.mark.skipif(bool(os.environ.get("QUICK")), reason="QUICK is set")
def test_workers_share_the_tasks_and_one_carries_on_exactly_where_a_killed_one_was(make_broker, cleanup):
    broker = make_broker(SHORT_SESSIONS).start()
    first = Worker(broker, "first", cleanup)
    first.add("Numbers")
    first.add("Lines", topics="numbers")
    wait_until(lambda: 50 in first.said("read"), "the first numbers")

    # It knows the connectors and their positions only from the broker.
    second = Worker(broker, "second", cleanup)
    wait_until(lambda: second.hosts_of_tasks() == sorted([first.port, second.port]), "a task on each worker", 120)
    first.kill()
    broker.restart(crash=True)
    wait_until(lambda: second.hosts_of_tasks() == [second.port] * 2, "both tasks on the second worker", 120)
    goal = max(first.said("read") + second.said("read")) + 100
    wait_until(lambda: goal in second.said("read"), "later numbers", 120)
    second.kill()
    assert 0 not in second.said("read"), "the sink's offset was lost"
    assert set(first.said("read") + second.said("read")) >= set(range(goal))
    stored = [int(it.value()) for it in consume(broker, Topic("numbers"), {"isolation.level": "read_committed"})]
    assert len(stored) > goal and stored == list(range(len(stored)))
