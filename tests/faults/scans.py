"""Judges whole reads of a compacted topic against what was committed to it. It does no I/O."""

from typing import NamedTuple


class Entry(NamedTuple):
    partition: int
    offset: int
    key: str
    #: None is a tombstone.
    value: str | None


class Scan(NamedTuple):
    node: int
    #: How many entries had been committed. None was written while it read.
    written: int
    entries: list[Entry]
    #: It took so long that a tombstone may have gone after it had read the value.
    slow: bool = False


def check_scans(committed, scans):
    """Yields violations as text. Both lists are in the order of time."""
    known, latest, applied = set(committed), {}, 0
    for scan in scans:
        latest |= {entry.key: entry for entry in committed[applied : scan.written]}
        applied = scan.written
        reader = f"after {applied} writes, broker {scan.node}"
        if strays := [entry for entry in scan.entries if entry not in known]:
            yield f"invented: {reader} served {strays[0]}, which was not committed"
        found = {entry.key: entry for entry in scan.entries}
        for key, entry in latest.items():
            if entry.value is not None and found.get(key) != entry:
                yield f"lost: {reader} served {found.get(key)} and not {entry}"
            elif entry.value is None and found.get(key, entry) != entry and not scan.slow:
                yield f"revived: {reader} served {found[key]} without {entry}"


def is_compact(scan):
    """It has each key once, and no tombstone."""
    return len(scan.entries) == len({entry.key for entry in scan.entries if entry.value is not None})
