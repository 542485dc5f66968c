"""The few Kafka requests that tell when a broker or a cluster serves."""

import socket
import struct
import time
from typing import Any, NamedTuple

PRODUCE = (0, 7)
LIST_OFFSETS = (2, 2)
METADATA = (3, 4)
OFFSET_FETCH = (9, 2)
ELECT_LEADERS = (43, 1)
DESCRIBE_QUORUM = (55, 0)
ANSWER_WITHIN_MS = 1000
LATEST, EARLIEST = -1, -2


class Partition(NamedTuple):
    leader: int
    replicas: tuple[int, ...]
    in_sync: tuple[int, ...]


class Reader:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.at = 0

    def take(self, layout: str) -> tuple[Any, ...]:
        """`layout` is that of `struct`, with `S` for a string, which is skipped, and `A` for an array of integers."""
        values: list[Any] = []
        for part in layout.split():
            if part == "S":
                (size,) = self.take("h")
                self.at += max(size, 0)
            elif part == "A":
                values.append(self.take(f"{self.count()}i"))
            else:
                values += struct.unpack_from(f">{part}", self.data, self.at)
                self.at += struct.calcsize(f">{part}")
        return tuple(values)

    def count(self) -> int:
        return int(self.take("i")[0])


def string(text: str) -> bytes:
    raw = text.encode()
    return struct.pack(">h", len(raw)) + raw


def send(connection: socket.socket, api: tuple[int, int], body: bytes) -> None:
    request = struct.pack(">hhi", *api, 0) + string("corelane-suite") + body
    connection.sendall(struct.pack(">i", len(request)) + request)


def receive(connection: socket.socket) -> bytes:
    """Returns the response's body."""
    with connection.makefile("rb") as stream:
        length = int.from_bytes(stream.read(4), "big")
        response = stream.read(length)
    if length == 0 or len(response) < length:
        raise ConnectionError("the broker closed the connection")
    return response[4:]


def call(connection: socket.socket, api: tuple[int, int], body: bytes) -> bytes:
    send(connection, api, body)
    return receive(connection)


def listed_brokers(connection: socket.socket) -> int:
    no_topics = struct.pack(">i?", 0, False)
    _throttle, brokers = struct.unpack_from(">ii", call(connection, METADATA, no_topics))
    return int(brokers)


def lists_a_broker(connection: socket.socket) -> bool:
    return listed_brokers(connection) > 0


def partitions(connection: socket.socket, topic: str) -> dict[int, Partition]:
    reader = Reader(call(connection, METADATA, struct.pack(">i", 1) + string(topic) + struct.pack(">?", False)))
    reader.take("i")  # Throttle time.
    for _ in range(reader.count()):
        reader.take("i S i S")  # A broker.
    reader.take("S i i h S ?")  # Cluster id, controller, the count of topics, and the topic's error, name and kind.
    entries = (reader.take("hii A A") for _ in range(reader.count()))
    return {index: Partition(*rest) for _error, index, *rest in entries}


def offsets(connection: socket.socket, topic: str, count: int, which: int = LATEST) -> list[int] | None:
    """Of each of a topic's partitions, in order. None unless this broker serves them all."""
    consumer, uncommitted = -1, 0
    head = struct.pack(">ibi", consumer, uncommitted, 1) + string(topic) + struct.pack(">i", count)
    reader = Reader(call(connection, LIST_OFFSETS, head + b"".join(struct.pack(">iq", n, which) for n in range(count))))
    reader.take("i i S")  # Throttle time, the count of topics, and the topic's name.
    answers = sorted(reader.take("ih8xq") for _ in range(reader.count()))
    return None if any(error for _, error, _ in answers) else [offset for _, _, offset in answers]


def active_controller(connection: socket.socket) -> int | None:
    # In this encoding a length is one more than the count, and the header and each structure end with a zero.
    name = b"__cluster_metadata"
    topics = bytes([2, len(name) + 1]) + name + b"\2"
    response = call(connection, DESCRIBE_QUORUM, b"\0" + topics + bytes(4) + bytes(3))
    if not response.startswith(bytes(3) + topics):
        return None
    _partition, error, leader = struct.unpack_from(">ihi", response, 3 + len(topics))
    return None if error or leader < 0 else int(leader)


def elect_preferred_leaders(connection: socket.socket) -> None:
    preferred, all_partitions = 0, -1
    call(connection, ELECT_LEADERS, struct.pack(">bii", preferred, all_partitions, ANSWER_WITHIN_MS))


def empty_record_batch() -> bytes:
    """One record with no key and no value."""
    now = time.time_ns() // 1_000_000
    checked = struct.pack(">hiqqqhii", 0, 0, now, now, -1, -1, -1, 1) + bytes([12, 0, 0, 0, 1, 1, 0])
    crc = 0xFFFFFFFF
    for byte in checked:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return struct.pack(">qiibI", 0, 9 + len(checked), -1, 2, crc ^ 0xFFFFFFFF) + checked


def send_to_each(connection: socket.socket, topic: str, indexes: list[int]) -> None:
    """One record for each of these partitions, with acks=all."""
    batch = empty_record_batch()
    head = struct.pack(">hhii", -1, -1, ANSWER_WITHIN_MS, 1) + string(topic) + struct.pack(">i", len(indexes))
    send(connection, PRODUCE, head + b"".join(struct.pack(">ii", index, len(batch)) + batch for index in indexes))


def acknowledged(connection: socket.socket) -> set[int]:
    """The partitions that took what `send_to_each` sent."""
    reader = Reader(receive(connection))
    reader.take("i S")
    answers = (reader.take("ih24x") for _ in range(reader.count()))
    return {index for index, error in answers if not error}


def committed_offset(connection: socket.socket, group: str, topic: str, partition: int) -> int | None:
    """None while the coordinator answers with an error, as it does until it has loaded the group."""
    one_partition = struct.pack(">i", 1) + string(topic) + struct.pack(">ii", 1, partition)
    response = call(connection, OFFSET_FETCH, string(group) + one_partition)
    if response[-4:] != bytes(4):  # The partition's error code, then the group's.
        return None
    _partitions, _partition, offset = struct.unpack_from(">iiq", response, 4 + len(string(topic)))
    return int(offset)


def offsets_partition(group: str, partitions: int = 50) -> int:
    """The partition of __consumer_offsets that holds a group, by Java's hash of its ASCII name."""
    code = 0
    for byte in group.encode():
        code = (code * 31 + byte) % 2**32
    return min(code, 2**32 - code) % 2**31 % partitions
