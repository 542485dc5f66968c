"""Judges what the clients saw against the final logs. It does no I/O, and each function yields violations as text.

A place is `(topic name, partition)`. A value starts with its producer's name and its number among that producer's
records for its place.
"""

import collections
import itertools
from dataclasses import dataclass, field
from typing import NamedTuple


class Seen(NamedTuple):
    place: tuple
    #: None in an acknowledgement that names none, as that of a repeated batch may.
    offset: int | None
    value: str


class Commit(NamedTuple):
    group: str
    place: tuple
    offset: int


class Observation(NamedTuple):
    served: Commit
    #: The highest offset that was acknowledged before the question was asked.
    floor: int


@dataclass
class History:
    sent: list[Seen] = field(default_factory=list)
    acknowledged: list[Seen] = field(default_factory=list)
    #: By group.
    read: dict[str, list[Seen]] = field(default_factory=dict)
    commits: list[Commit] = field(default_factory=list)
    #: Commits that got an error or no answer. They may take effect at any later time.
    doubtful_commits: list[Commit] = field(default_factory=list)
    observations: list[Observation] = field(default_factory=list)


def check(history, logs, stored_commits):
    """`logs` has each place's values by offset, and `stored_commits` is `__consumer_offsets` in order."""
    yield from _check_logs(history, logs)
    yield from _check_acknowledgements(history, logs)
    yield from _check_reads(history, logs)
    yield from _check_commits(history, stored_commits)


def differences(logs, name, copy, *, whole):
    """A replica's batches must be the final ones byte for byte: all of them if `whole`, or else their start."""
    for place, batches in logs.items():
        for position, (final, held) in enumerate(itertools.zip_longest(batches, copy[place])):
            if final != held and (whole or held is not None):
                yield f"diverged: batch {position} of {place} is {final!s:.300}, but on {name} {held!s:.300}"
                break


def _check_logs(history, logs):
    sent = {(record.place, record.value) for record in history.sent}
    for place, log in logs.items():
        if list(log) != list(range(len(log))):
            yield f"gap: the offsets of {place} do not count up from 0"
        first_at, latest = {}, {}
        for offset, value in log.items():
            if (place, value) not in sent:
                yield f"invented: {place} has {value!r:.40} at {offset}, which was never sent there"
            elif first_at.setdefault(value, offset) != offset:
                yield f"duplicated: {place} has {value!r:.40} at {first_at[value]} and at {offset}"
            else:
                producer, number = value.split()[:2]
                if int(number) < latest.get(producer, 0):
                    yield f"reordered: {place} has {value!r:.40} at {offset}, after number {latest[producer]}"
                latest[producer] = int(number)


def _check_acknowledgements(history, logs):
    values = {place: set(log.values()) for place, log in logs.items()}
    for place, offset, value in history.acknowledged:
        if value not in values[place]:
            yield f"lost: {value!r:.40} was acknowledged at {offset} of {place}"
        elif offset is not None and logs[place].get(offset) != value:
            yield f"moved: {value!r:.40} was acknowledged at {offset} of {place}, and is elsewhere"


def _check_reads(history, logs):
    for group, records in history.read.items():
        offsets = collections.defaultdict(set)
        for place, offset, value in records:
            offsets[place].add(offset)
            if (final := logs[place].get(offset)) != value:
                kind = "vanished" if final is None else "changed"
                yield f"{kind}: {group} read {value!r:.40} at {offset} of {place}, which now has {final!r:.40}"
        for place, log in logs.items():
            if missed := log.keys() - offsets[place]:
                yield f"skipped: {group} never read {len(missed)} records of {place}, the first at {min(missed)}"


def _check_commits(history, stored_commits):
    stored, doubtful = set(stored_commits), set(history.doubtful_commits)
    for commit in history.commits:
        if commit not in stored:
            yield f"commit lost: {commit} was acknowledged"
    made, latest = doubtful.union(history.commits), {}
    for commit in stored_commits:
        key = commit.group, commit.place
        if commit not in made:
            yield f"commit invented: {commit} was never made"
        elif commit not in doubtful:
            if commit.offset < latest.get(key, 0):
                yield f"commit went back: {commit} is stored after {latest[key]}"
            latest[key] = commit.offset
    for served, floor in history.observations:
        if served.offset < floor and served not in doubtful:
            yield f"commit went back: {served} was served after {floor}"
        elif served not in stored:
            yield f"commit vanished: {served} was served"
