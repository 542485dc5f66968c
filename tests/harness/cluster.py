"""Several `Broker`s that form one cluster."""

import contextlib
import shutil

from kio.schema.errors import ErrorCode

from .broker import Broker
from .raw_client import TIMEOUT, Topic, new_topic, unique_name
from .waiting import wait_until

FIRST_CONTROLLER_ID = 101


class Cluster:
    """Brokers 1 to `size`, which are the controllers too unless `controllers` dedicated ones are asked for.

    `racks` has one for each broker. `cluster[2]` is node 2. The cluster can stand for a broker where only `address` is
    used. Leaving its `with` block kills all nodes, and fails if one panicked or died unasked. `places` gives a
    node's `host` and `wrapper` by its id.
    """

    def __init__(self, home, settings=None, *, size=3, controllers=0, racks=(), places=None):
        factors = ("offsets.topic.replication.factor", "transaction.state.log.replication.factor")
        self.home, self.settings = home, dict.fromkeys(factors, min(size, 3)) | (settings or {})
        self.nodes, self.brokers, self._cleanup = {}, {}, contextlib.ExitStack()
        self._places = places or {}
        dedicated = [self._add(FIRST_CONTROLLER_ID + n, "controller") for n in range(controllers)]
        for node_id, rack in zip(range(1, size + 1), racks or [None] * size, strict=True):
            self._add(node_id, "broker" if dedicated else "broker,controller", rack)
        self.controllers = {node.node_id: node for node in dedicated or self.brokers.values()}
        self._voters = ",".join(f"{n}@{node.host}:{node.controller_port}" for n, node in self.controllers.items())
        for node in self.nodes.values():
            node.settings["controller.quorum.voters"] = self._voters

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self._cleanup.__exit__(*failure)

    def __getitem__(self, node_id):
        return self.nodes[node_id]

    @property
    def address(self):
        return ",".join(broker.address for broker in self.brokers.values())

    def running(self):
        return [broker for broker in self.brokers.values() if broker.process]

    def start(self, *node_ids):
        """Starts these nodes at once, or all that are down, and returns when the running brokers list each other."""
        for node in [self[n] for n in node_ids] or [node for node in self.nodes.values() if not node.process]:
            node.spawn()
        expected = {broker.node_id for broker in self.running()}
        for broker in self.running():
            wait_until(lambda b=broker: expected <= b.live_brokers(), f"broker {broker.node_id} to list {expected}")
        return self

    def kill(self):
        for node in self.nodes.values():
            node.kill()

    def add_broker(self, settings=None, rack=None):
        """Returns a new broker, not yet started, that is no controller."""
        broker = self._add(max(self.brokers) + 1, "broker", rack)
        broker.settings |= {"controller.quorum.voters": self._voters} | (settings or {})
        return broker

    def wipe(self, node_id):
        """Kills the node if it runs, and leaves it an empty disk."""
        self[node_id].kill()
        for directory in str(self[node_id].settings["log.dirs"]).split(","):
            shutil.rmtree(directory)

    def connect(self, **options):
        """To the first broker that runs."""
        return self.running()[0].connect(**options)

    def create_topic(self, config=None, partitions=1, replicas=3, *, assignment=None, name=None):
        """`assignment` lists each partition's replicas. Returns the topic once all its partitions are served."""
        entry = new_topic(name or unique_name(), partitions, config, replication_factor=replicas)
        if assignment:
            chosen = [{"partition_index": index, "broker_ids": list(ids)} for index, ids in enumerate(assignment)]
            entry |= {"num_partitions": -1, "replication_factor": -1, "assignments": chosen}
        with self.connect() as client:
            (result,) = client.ask("create_topics", 7, topics=[entry], timeout=TIMEOUT).topics
        assert result.error_code == ErrorCode.none, result
        topic = Topic(result.name, result.topic_id, result.num_partitions)
        self.await_state(topic, lambda partition: partition.leader_id >= 0, "a leader")
        for index in range(topic.partitions):
            with self.leader(topic, index).connect() as client:
                wait_until(lambda c=client, i=index: not c.list_offset(topic, partition=i).error_code, "the leader")
        return topic

    def partitions(self, topic, broker=None):
        """The partitions as DescribeTopicPartitions has them, on `broker` or the first that runs."""
        with (broker or self).connect() as client:
            return client.ask("describe_topic_partitions", 0, topics=[{"name": topic.name}]).topics[0].partitions

    def partition(self, topic, index=0):
        return self.partitions(topic)[index]

    def leader(self, topic, index=0):
        """The broker that leads the partition, once a running one does."""

        def found():
            leader_id = self.partition(topic, index).leader_id
            return next((broker for broker in self.running() if broker.node_id == leader_id), None)

        return wait_until(found, f"a leader of {topic.name}-{index}")

    def await_state(self, topic, condition, what, index=None):
        """Waits until `condition` holds for the partition, or for all, on every running broker."""

        def holds(broker):
            partitions = self.partitions(topic, broker)
            return partitions and all(condition(p) for p in partitions if index in (None, p.partition_index))

        wait_until(lambda: all(map(holds, self.running())), f"{what} in {topic.name}")

    def await_isr(self, topic, members=None, index=None):
        """Waits until the ISR is `members`, or else all replicas."""

        def is_reached(partition):
            return set(partition.isr_nodes) == set(partition.replica_nodes if members is None else members)

        self.await_state(topic, is_reached, f"the ISR {members or 'to be full'}", index)

    def _add(self, node_id, roles, rack=None):
        node = self._cleanup.enter_context(Broker(self.home / f"node-{node_id}", **self._places.get(node_id, {})))
        listeners = {
            "broker": f"PLAINTEXT://{node.address}",
            "controller": f"CONTROLLER://{node.host}:{node.controller_port}",
        }
        own = {"node.id": node_id, "process.roles": roles, "broker.rack": rack}
        node.settings |= own | {"listeners": ",".join(listeners[role] for role in roles.split(","))} | self.settings
        self.nodes[node_id] = node
        if "broker" in roles:
            self.brokers[node_id] = node
        return node
