"""Runs the real binary on loopback, and talks to it with real clients and with single requests."""

from kio.schema.errors import ErrorCode

from .batches import Batch, Record, decode_batches, encode_batch, values_of
from .broker import BINARY, Broker, run_cli, unused_port
from .cluster import Cluster
from .raw_client import EARLIEST, LATEST, MAX_TIMESTAMP, RawClient, Topic, unique_name
from .waiting import wait_until

__all__ = [
    "BINARY",
    "EARLIEST",
    "LATEST",
    "MAX_TIMESTAMP",
    "Batch",
    "Broker",
    "Cluster",
    "ErrorCode",
    "RawClient",
    "Record",
    "Topic",
    "decode_batches",
    "encode_batch",
    "run_cli",
    "unique_name",
    "unused_port",
    "values_of",
    "wait_until",
]
