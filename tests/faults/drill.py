"""Takes a cluster through a plan of faults while workloads run, and then has everything checked."""

import contextlib
import time
from datetime import UTC, datetime
from typing import NamedTuple

from harness import Cluster, ErrorCode, decode_batches, wait_until

from . import checker
from .kinds import NODES, plan
from .network import Network

SETTINGS = {
    "broker.heartbeat.interval.ms": 200,
    "broker.session.timeout.ms": 1200,
    "controller.quorum.election.timeout.ms": 300,
    "replica.lag.time.max.ms": 1500,
    "leader.imbalance.check.interval.seconds": 3,
    "min.insync.replicas": 2,
    "group.min.session.timeout.ms": 1000,
    "group.consumer.min.session.timeout.ms": 1000,
    "group.consumer.session.timeout.ms": 3000,
    "group.consumer.min.heartbeat.interval.ms": 100,
    "group.consumer.heartbeat.interval.ms": 700,
    "transaction.state.log.num.partitions": 3,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 200,
    # With each broker in a rack of its own, a reader can choose its replica.
    "replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector",
}
_METADATA_LOG = [{"topic_name": "__cluster_metadata", "partitions": [{"partition_index": 0}]}]
_SHOWN_VIOLATIONS = 20


class Evidence(NamedTuple):
    """All that the verdict on a history depends on. It can be pickled."""

    workloads: list
    logs: dict
    #: These two are by node.
    stored: dict
    lost_copies: dict

    def judge(self):
        """Fails on a violation, and otherwise returns a summary."""
        found = [violation for workload in self.workloads for violation in workload.violations(self.logs)]
        for node, copy in self.stored.items():
            found += checker.differences(self.logs, f"broker {node}'s disk", copy, whole=True)
        for node, copy in self.lost_copies.items():
            found += checker.differences(self.logs, f"broker {node} before a wipe", copy, whole=False)
        assert not found, "\n".join([f"{len(found)} violations:", *found[:_SHOWN_VIOLATIONS]])
        return "; ".join(workload.summary() for workload in self.workloads)


class Drill:
    """`patience` is how many seconds it waits for progress or recovery."""

    def __init__(self, cluster, network, patience):
        self.cluster, self.network, self.workloads, self._patience = cluster, network, [], patience
        #: By node, the logs that it served just before its disk was wiped. Each wipe adds what is new since the last.
        self.lost_copies = {}

    def say(self, message):
        print(f"{datetime.now(UTC):%H:%M:%S.%f}"[:-3], message, flush=True)

    def inflict(self, fault):
        with fault.kind(self, fault.node, fault.other):
            time.sleep(fault.seconds)
        if fault.awaits_progress:
            self.observe()
        self._check_alive()

    def observe(self):
        self.await_progress()
        for workload in self.workloads:
            workload.observe()

    def await_progress(self):
        waiting = [workload.progress() for workload in self.workloads]
        self._await_none(lambda: [what for missing in waiting for what in missing()], "the clients to make progress")

    def await_serving(self, node):
        wait_until(lambda: node in self.cluster[node].listed_brokers(), f"broker {node} to serve", self._patience)

    def await_recovery(self):
        for node in NODES:
            self.await_serving(node)
        self._await_none(self._out_of_sync, "all replicas and controllers to be in sync")

    def active_controller(self):
        return wait_until(self._quorum, "an active controller").leader_id

    def prepare_to_lose(self, node):
        """Returns when no record and no vote depends on this node's disk, and keeps its logs for the check."""
        self.await_recovery()
        self.lost_copies[node] = self._served_by(node)
        # A change of an ISR that an earlier fault held up may still have been on its way.
        self.await_progress()
        self.await_recovery()

    def conclude(self):
        """Stops the clients and the brokers, and returns the `Evidence`."""
        self.await_progress()
        self.await_recovery()
        for workload in self.workloads:
            workload.finish()
        self.await_recovery()
        logs = self._served_by(None)
        # Only a clean stop completes the segment files. Together, since the last alone would wait for a controller.
        for broker in self.cluster.running():
            broker.process.terminate()
        for broker in self.cluster.running():
            broker.process.wait(60)  # A second signal would cut the stop short.
            broker.stop()
        stored = {node: self._stored_by(node, logs) for node in NODES}
        return Evidence(self.workloads, logs, stored, self.lost_copies)

    def _topics(self):
        return {topic.name: topic for workload in self.workloads for topic in workload.topics}.values()

    def _partitions(self):
        compacted = {name for workload in self.workloads for name in workload.compacted}
        whole = [topic for topic in self._topics() if topic.name not in compacted]
        return [(topic, index) for topic in whole for index in range(topic.partitions)]

    def _served_by(self, node):
        """The logs as a consumer gets them from this replica, or for None from the leaders."""

        def read(topic, index):
            broker = self.cluster[node] if node else self.cluster.leader(topic, index)
            batches = list(self.lost_copies.get(node, {}).get((topic.name, index), []))
            with broker.connect() as client:
                while True:
                    offset = batches[-1].next_offset if batches else 0
                    part = client.fetch(topic, offset, index, rack_id=str(node or ""))
                    if part.error_code != ErrorCode.none:
                        assert part.error_code.retriable, part
                        return None
                    if offset >= part.high_watermark:
                        return [batches]
                    batches += decode_batches(part.records)

        return {
            (topic.name, index): wait_until(lambda t=topic, i=index: read(t, i), f"{topic.name}-{index}")[0]
            for topic, index in self._partitions()
        }

    def _stored_by(self, node, logs):
        stored = {}
        for topic, index in self._partitions():
            files = self.cluster[node].segments(topic, index)
            batches = [batch for file in files for batch in decode_batches(file.read_bytes())]
            # Coordinators write on timers of their own, also after the logs were read.
            is_internal = topic.name.startswith("__")
            stored[topic.name, index] = batches[: len(logs[topic.name, index])] if is_internal else batches
        return stored

    def _quorum(self):
        for broker in self.cluster.running():
            with contextlib.suppress(OSError), broker.connect(timeout=2) as client:
                for topic in client.ask("describe_quorum", 2, topics=_METADATA_LOG).topics:
                    return topic.partitions[0]
        return None

    def _out_of_sync(self):
        quorum = self._quorum()
        if not quorum:
            return ["no active controller"]
        current = [voter.replica_id for voter in quorum.current_voters if voter.log_end_offset >= quorum.high_watermark]
        if sorted(current) != list(NODES) or len(quorum.current_voters) != len(NODES):
            return [quorum]
        return [
            f"broker {node} has {topic.name}-{part.partition_index} led by {part.leader_id} with ISR {part.isr_nodes}"
            for node in NODES
            for topic in self._topics()
            for part in self.cluster.partitions(topic, self.cluster[node])
            if part.leader_id < 0 or len(part.isr_nodes) < len(NODES)
        ]

    def _await_none(self, obstacles, what):
        def is_clear():
            self._check_alive()
            return not obstacles()

        try:
            wait_until(is_clear, what, self._patience)
        except TimeoutError as error:
            error.add_note(f"In the way: {obstacles()}")
            raise

    def _check_alive(self):
        for broker in self.cluster.running():
            assert broker.process.poll() is None, f"broker {broker.node_id} died:\n{broker.log()[-4000:]}"


@contextlib.contextmanager
def loaded_cluster(home, seed, workloads, settings=SETTINGS, patience=60):
    """A `Drill` whose workloads are under way. If the block fails, they save their histories."""
    network = Network(NODES)
    places = {node: network.place(node) for node in NODES}
    with Cluster(home, settings, racks=[str(node) for node in NODES], places=places) as cluster:
        drill = Drill(cluster.start(), network, patience)
        try:
            drill.workloads += (workload(cluster, home, seed) for workload in workloads)
            drill.await_progress()
            yield drill
        except BaseException:
            for workload in drill.workloads:
                workload.abandon()
            raise


def run_drill(home, seed, count, workloads):
    with loaded_cluster(home, seed, workloads) as drill:
        for number, fault in enumerate(plan(seed, count), 1):
            drill.say(f"{number}/{count}: {fault.kind.__name__}({fault.node}) for {fault.seconds:.1f} s")
            drill.inflict(fault)
        drill.say("checking")
        summary = drill.conclude().judge()
    drill.say(f"{count} faults, no violation: {summary}")
