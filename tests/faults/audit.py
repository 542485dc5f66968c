"""Judges transfers between accounts against the final logs. It does no I/O, and yields violations as text.

A leg is one write of a transfer: a debit, a credit, or the offset that is committed with them.
"""

import collections
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple


class Outcome(StrEnum):
    COMMITTED = "committed"
    #: Its producer aborted it, walked away from it, or was fenced before it asked to commit.
    ABORTED = "aborted"
    #: The commit got an error or no answer.
    DOUBTFUL = "doubtful"


class Leg(NamedTuple):
    place: tuple | str
    value: str


class Write(NamedTuple):
    producer_id: int
    value: str


class Marker(NamedTuple):
    producer_id: int
    commit: bool


@dataclass
class Transfer:
    teller: str
    #: Counts its teller's transfers from 1, and is the offset that it commits.
    number: int
    legs: list[Leg]
    outcome: Outcome = Outcome.ABORTED


class Resumption(NamedTuple):
    """The stable offset that a teller was served once it had fenced the producers of its first `begun` transfers."""

    teller: str
    begun: int
    served: int


@dataclass
class Books:
    transfers: list[Transfer] = field(default_factory=list)
    #: What each `read_committed` consumer got, by place and in order.
    read: dict[str, dict[tuple, list[str]]] = field(default_factory=dict)
    resumptions: list[Resumption] = field(default_factory=list)
    #: The last stable offset and the high watermark at the end, by place.
    ends: dict[tuple, tuple[int, int]] = field(default_factory=dict)
    #: The transactional ids whose coordinators had not ended their transactions by then.
    unfinished: list[str] = field(default_factory=list)


def audit(books, logs):
    """`logs` has each place's `Write`s and `Marker`s in order."""
    committed = {}
    for place, log in logs.items():
        committed[place], undecided = _replay(log)
        for value in undecided:
            yield f"hanging: no marker follows {value!r} in {place}"
    for place, (stable, high_watermark) in books.ends.items():
        if stable != high_watermark:
            yield f"hanging: {place} is stable below {stable}, and its high watermark is {high_watermark}"
    for name in books.unfinished:
        yield f"hanging: the coordinator has not ended the transaction of {name}"
    counts = collections.Counter(Leg(place, value) for place, values in committed.items() for value in values)
    yield from _check_transfers(books.transfers, counts)
    yield from _check_reads(books.read, committed)
    applied = collections.defaultdict(list)
    for transfer in books.transfers:
        if any(counts[leg] for leg in transfer.legs):
            applied[transfer.teller].append(transfer.number)
    for teller, begun, served in books.resumptions:
        last = max((number for number in applied[teller] if number <= begun), default=0)
        if served != last:
            kind = "lost commit" if served < last else "aborted read"
            yield f"{kind}: {teller} was served offset {served} after {begun} transfers, and had committed {last}"


def _replay(log):
    """The values that were committed, in the log's order, and those that no marker follows."""
    pending, committed = collections.defaultdict(list), []
    for position, entry in enumerate(log):
        if isinstance(entry, Write):
            pending[entry.producer_id].append(position)
        else:
            ended = pending.pop(entry.producer_id, [])
            committed += ended if entry.commit else []
    return [log[at].value for at in sorted(committed)], [log[at].value for left in pending.values() for at in left]


def _check_transfers(transfers, counts):
    for leg in counts.keys() - {leg for transfer in transfers for leg in transfer.legs}:
        yield f"invented: {leg} is committed, and was never sent"
    for transfer in transfers:
        times = [counts[leg] for leg in transfer.legs]
        if not any(times):
            if transfer.outcome == Outcome.COMMITTED:
                yield f"lost commit: nothing is committed of {transfer}"
        elif transfer.outcome == Outcome.ABORTED:
            yield f"aborted read: the logs commit {transfer}"
        elif set(times) != {1}:
            yield f"torn: the legs of {transfer} are committed {times} times"


def _check_reads(read, committed):
    for reader, places in read.items():
        for place, values in places.items():
            if extra := set(values) - set(committed[place]):
                yield f"aborted read: {reader} got {min(extra)!r} from {place}, which is not committed"
            elif missed := set(committed[place]) - set(values):
                yield f"lost commit: {reader} never got {min(missed)!r} from {place}"
            elif values != committed[place]:
                yield f"reordered: {reader} got the records of {place} twice or out of order"
