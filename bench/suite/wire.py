"""The two Kafka requests that tell when a starting broker serves."""

import socket
import struct

METADATA = (3, 4)
OFFSET_FETCH = (9, 2)


def string(text: str) -> bytes:
    raw = text.encode()
    return struct.pack(">h", len(raw)) + raw


def call(connection: socket.socket, api: tuple[int, int], body: bytes) -> bytes:
    """Returns the response's body."""
    request = struct.pack(">hhi", *api, 0) + string("corelane-suite") + body
    connection.sendall(struct.pack(">i", len(request)) + request)
    with connection.makefile("rb") as stream:
        length = int.from_bytes(stream.read(4), "big")
        response = stream.read(length)
    if length == 0 or len(response) < length:
        raise ConnectionError("the broker closed the connection")
    return response[4:]


def lists_a_broker(connection: socket.socket) -> bool:
    no_topics = struct.pack(">i?", 0, False)
    _throttle, brokers = struct.unpack_from(">ii", call(connection, METADATA, no_topics))
    return bool(brokers > 0)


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
