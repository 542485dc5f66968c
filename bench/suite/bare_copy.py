"""Files from the disk to a loopback socket, with no protocol and no checksum: a reference for reading a backlog."""

import itertools
import mmap
import os
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue

from broker import on_cpu
from lab import Lab

# One read of this size is in flight, as in Corelane while producers write. More would starve the writes.
READ_BYTES = 1 << 20
BUFFERS = 4


def buffers() -> list[memoryview]:
    memory = mmap.mmap(-1, BUFFERS * READ_BYTES, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    memory.madvise(mmap.MADV_HUGEPAGE)
    return [memoryview(memory)[start : start + READ_BYTES] for start in range(0, len(memory), READ_BYTES)]


def copy_mib_per_second(lab: Lab, files: list[Path], until: Callable[[], bool]) -> float:
    """Reads and sends on the broker's CPU, and receives on the load's. At the last file's end it starts again."""
    free: SimpleQueue[memoryview | None] = SimpleQueue()
    filled: SimpleQueue[tuple[memoryview, int] | None] = SimpleQueue()
    for buffer in buffers():
        free.put(buffer)

    def read() -> None:
        for path in itertools.cycle(files):
            with open(os.open(path, os.O_RDONLY | os.O_DIRECT), "rb", buffering=0) as file:
                length = READ_BYTES
                while length == READ_BYTES:
                    if until() or (buffer := free.get()) is None:
                        return
                    length = file.readinto(buffer) or 0
                    filled.put((buffer, length))

    def send(out: socket.socket) -> None:
        with on_cpu(lab.broker_cpu), out:
            for buffer, length in iter(filled.get, None):
                out.sendall(buffer[:length])
                free.put(buffer)

    def receive(source: socket.socket) -> int:
        scratch = bytearray(READ_BYTES)
        with on_cpu(lab.load_cpu), source:
            return sum(iter(lambda: source.recv_into(scratch, 0, socket.MSG_WAITALL), 0))

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(2) as threads:
        sending = threads.submit(send, socket.create_connection(listener.getsockname()))
        sending.add_done_callback(lambda _: free.put(None))
        received = threads.submit(receive, listener.accept()[0])
        began = time.monotonic()
        try:
            with on_cpu(lab.broker_cpu):
                read()
        finally:
            filled.put(None)
        sending.result()
        return received.result() / 2**20 / (time.monotonic() - began)
