"""Record batches, written and read without any Kafka client, so that a test decides every byte."""

import struct
import time
from typing import NamedTuple

from crc32c import crc32c

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
_HEADER = struct.Struct(">qiibIhiqqqhii")
_CRC_COVERS = slice(21, None)
_UNCOUNTED = 12


class Record(NamedTuple):
    value: bytes | None
    key: bytes | None = None
    timestamp: int | None = None


class Batch(NamedTuple):
    base_offset: int
    length: int
    leader_epoch: int
    magic: int
    crc: int
    attributes: int
    last_offset_delta: int
    base_timestamp: int
    max_timestamp: int
    producer_id: int
    producer_epoch: int
    base_sequence: int
    record_count: int
    body: bytes

    @property
    def codec(self):
        return CODECS[self.attributes & 7]

    @property
    def next_offset(self):
        return self.base_offset + self.last_offset_delta + 1

    def records(self):
        assert self.codec == "none", "read compressed batches with a real client"
        stream = _Stream(self.body)
        return [stream.record(self.base_timestamp) for _ in range(self.record_count)]

    def encode(self):
        """The bytes, with a length and a CRC that fit the other fields."""
        sized = self._replace(length=_HEADER.size - _UNCOUNTED + len(self.body))
        crc = crc32c(_HEADER.pack(*sized[:-1])[_CRC_COVERS] + self.body)
        return _HEADER.pack(*sized._replace(crc=crc)[:-1]) + self.body


def now_ms():
    return time.time_ns() // 1_000_000


def varint(number):
    zigzag = 2 * number if number >= 0 else -2 * number - 1
    shifts = range(0, max(zigzag.bit_length(), 1), 7)
    return bytes(zigzag >> shift & 0x7F | (0x80 if shift != shifts[-1] else 0) for shift in shifts)


def encode_batch(records, compress=bytes, **overrides):
    """One batch of `Record`s or bare values. `overrides` replaces fields of `Batch`, truthfully or not."""
    records = [record if isinstance(record, Record) else Record(record) for record in records]
    now = now_ms()
    times = [now if record.timestamp is None else record.timestamp for record in records]
    body = bytearray()
    for index, record in enumerate(records):
        fields = [b"\0", varint(times[index] - times[0]), varint(index)]
        for data in (record.key, record.value):
            fields += [varint(-1)] if data is None else [varint(len(data)), data]
        encoded = b"".join([*fields, varint(0)])
        body += varint(len(encoded)) + encoded
    count = len(records)
    batch = Batch(0, 0, -1, 2, 0, 0, count - 1, times[0], max(times), -1, -1, -1, count, compress(body))
    return batch._replace(**overrides).encode()


def zeros_in_zstd(mebibytes):
    """A well-formed batch of that many records, each 1 MiB of zeros in some 50 bytes of hand-made zstd."""

    def block(kind, size, content, last=False):
        return (size << 3 | kind << 1 | last).to_bytes(3, "little") + content

    raw, repeated, size, largest_block = 0, 1, 1 << 20, 1 << 17
    parts = [b"\x28\xb5\x2f\xfd\x00\x38"]  # The magic number, no options, and a window of one block.
    for offset in range(mebibytes):
        fields = b"\0\0" + varint(offset) + varint(-1) + varint(size)
        start = varint(len(fields) + size + 1) + fields
        value = block(repeated, largest_block, b"\0") * (size // largest_block)
        parts += [block(raw, len(start), start), value, block(raw, 1, varint(0), last=offset == mebibytes - 1)]
    return encode_batch([b""] * mebibytes, attributes=CODECS.index("zstd"), body=b"".join(parts))


def decode_batches(data):
    """The whole batches in a fetched or stored run of them. Their CRCs are checked."""
    batches, rest = [], memoryview(data or b"")
    while len(rest) >= _HEADER.size:
        fields = _HEADER.unpack_from(rest)
        size = _UNCOUNTED + fields[1]
        if size > len(rest):
            break
        batches.append(Batch(*fields, bytes(rest[_HEADER.size : size])))
        assert batches[-1].crc == crc32c(rest[:size][_CRC_COVERS]), f"wrong CRC at offset {fields[0]}"
        rest = rest[size:]
    return batches


def values_of(batches):
    return [record.value for batch in batches for record in batch.records()]


class _Stream:
    def __init__(self, data):
        self.data, self.at = data, 0

    def take(self, size):
        self.at += size
        return self.data[self.at - size : self.at]

    def varint(self):
        zigzag = shift = 0
        while True:
            (byte,) = self.take(1)
            zigzag, shift = zigzag | (byte & 0x7F) << shift, shift + 7
            if byte < 0x80:
                return -(zigzag + 1) // 2 if zigzag & 1 else zigzag // 2

    def nullable(self):
        size = self.varint()
        return None if size < 0 else self.take(size)

    def record(self, base_timestamp):
        fields = _Stream(self.nullable()[1:])
        timestamp, _offset_delta, key = base_timestamp + fields.varint(), fields.varint(), fields.nullable()
        return Record(fields.nullable(), key, timestamp)
