"""Takes a group of real clients through a join, a member's crash and the broker's, and checks that no record is missed.

A member is any program that takes `ADDRESS TOPIC GROUP PROTOCOL`, where the protocol is `classic` or `consumer`. It
prints `owns N` when its number of partitions changes, and `read VALUE` for each record before it commits it.
"""

import itertools
import subprocess

from harness import ErrorCode, unique_name, wait_until

PARTITIONS = 4
SHORT_SESSIONS = {
    "group.min.session.timeout.ms": 1000,
    "group.consumer.min.session.timeout.ms": 1000,
    "group.consumer.session.timeout.ms": 4000,
    "group.consumer.min.heartbeat.interval.ms": 100,
    "group.consumer.heartbeat.interval.ms": 300,
}


class Member:
    def __init__(self, command, output, cleanup):
        self.output = output
        with output.open("w") as out, output.with_suffix(".err").open("w") as err:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=err)
        self.killed = False
        cleanup.callback(self.kill)

    def kill(self):
        self.killed = True
        self.process.kill()
        self.process.wait()

    def said(self, word):
        assert self.killed or self.process.poll() is None, self.output.with_suffix(".err").read_text()[-4000:]
        whole_lines = self.output.read_text().split("\n")[:-1]
        return [int(line.split()[1]) for line in whole_lines if line.startswith(word)]

    def owns(self, count):
        return self.said("owns")[-1:] == [count]


class Drill:
    def __init__(self, broker, program, protocol, cleanup):
        self.broker, self.cleanup, self.group = broker, cleanup, unique_name("group")
        with broker.connect() as raw:
            self.topic = raw.create_topic(partitions=PARTITIONS)
        self.command = [*program, broker.address, self.topic.name, self.group, protocol]
        self.members, self.written, self.numbers = [], set(), itertools.count()

    def start_member(self):
        self.members.append(Member(self.command, self.broker.home / f"member-{len(self.members)}.out", self.cleanup))
        return self.members[-1]

    def write(self):
        before = set(self.written)
        with self.broker.connect() as raw:
            raw.await_topic(self.topic)
            for partition in [*range(PARTITIONS)] * 5:
                values = list(itertools.islice(self.numbers, 10))
                raw.append(self.topic, [b"%d" % value for value in values], partition)
                self.written.update(values)
        return self.written - before

    def all_committed(self):
        topics = [{"name": self.topic.name, "partition_indexes": list(range(PARTITIONS))}]
        with self.broker.connect() as raw:
            reply = raw.ask("offset_fetch", 7, group_id=self.group, topics=topics)
        offsets = [partition.committed_offset for topic in reply.topics for partition in topic.partitions]
        return reply.error_code == ErrorCode.none and sum(offsets) == len(self.written)

    def catch_up(self):
        wait_until(self.all_committed, "the group to commit every record")
        assert {value for member in self.members for value in member.said("read")} == self.written

    def protocol_in_use(self):
        with self.broker.connect() as raw:
            (listed,) = [group for group in raw.ask("list_groups", 5).groups if group.group_id == self.group]
        return listed.group_type


def run_drill(make_broker, program, protocol, cleanup):
    broker = make_broker(SHORT_SESSIONS).start()
    drill = Drill(broker, program, protocol, cleanup)
    doomed = drill.start_member()
    wait_until(lambda: doomed.owns(PARTITIONS), "the first member to own every partition")
    assert drill.protocol_in_use() == protocol
    drill.write()
    survivor = drill.start_member()
    wait_until(lambda: doomed.owns(PARTITIONS // 2) and survivor.owns(PARTITIONS // 2), "the members to share")
    drill.write()
    drill.catch_up()

    drill.write()
    doomed.kill()
    drill.write()
    wait_until(lambda: survivor.owns(PARTITIONS), "the survivor to take over")
    drill.catch_up()

    drill.write()
    broker.restart(crash=True)
    drill.write()
    drill.catch_up()

    # With no member left to remember them, the offsets can only come from the log.
    survivor.kill()
    broker.restart(crash=True)
    latest = drill.write()
    heir = drill.start_member()
    drill.catch_up()
    assert set(heir.said("read")) == latest
