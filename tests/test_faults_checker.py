"""The fault drill's checker must fail each kind of bad history, and pass what Kafka allows."""

import pytest
from faults.checker import Commit, History, Observation, Seen, check, differences

PLACE = ("topic", 0)
LOG = ["a 0 x", "b 0 x", "a 1 x", "a 2 x"]


def seen(values):
    return [Seen(PLACE, offset, value) for offset, value in enumerate(values)]


def commits(*offsets):
    return [Commit("group", PLACE, offset) for offset in offsets]


def served(offset, floor):
    return [Observation(Commit("group", PLACE, offset), floor)]


def verdict(log=LOG, stored=(2, 4), **changes):
    """The kinds of violation. Unless they are given, the acknowledgements and reads agree with `log`."""
    log = log if isinstance(log, dict) else dict(enumerate(log))
    agreeing = [Seen(PLACE, offset, value) for offset, value in log.items()]
    fields = {"sent": seen(LOG), "acknowledged": agreeing, "read": {"group": agreeing}, "commits": commits(2, 4)}
    found = check(History(**fields | changes), {PLACE: log}, commits(*stored))
    return {violation.partition(":")[0] for violation in found}


@pytest.mark.parametrize(
    "history",
    [
        {"observations": served(4, floor=2)},
        {"log": LOG[:3]},
        {"acknowledged": []},
        {"acknowledged": [Seen(PLACE, None, LOG[2])]},
        {"read": {"group": seen(LOG[:2]) + seen(LOG)}},
        {"stored": (2, 2, 4), "doubtful_commits": commits(3)},
        {"stored": (2, 4, 3), "doubtful_commits": commits(3), "observations": served(3, floor=4)},
    ],
)
def test_what_kafka_allows_passes(history):
    assert verdict(**history) == set()


@pytest.mark.parametrize(
    ("kind", "history"),
    [
        ("lost", {"log": LOG[:3], "acknowledged": seen(LOG)}),
        ("lost", {"log": LOG[:3], "acknowledged": [Seen(PLACE, None, LOG[3])]}),
        ("moved", {"log": [LOG[1], LOG[0], *LOG[2:]], "acknowledged": seen(LOG)}),
        ("duplicated", {"log": [*LOG, LOG[3]]}),
        ("duplicated", {"log": [*LOG, LOG[0]]}),
        ("reordered", {"log": [*LOG[:2], LOG[3], LOG[2]]}),
        ("invented", {"log": [*LOG, "a 3 x"]}),
        ("invented", {"log": [*LOG[:3], "a 2 y"]}),
        ("gap", {"log": {0: LOG[0], 2: LOG[1]}}),
        ("vanished", {"log": LOG[:3], "read": {"group": seen(LOG)}}),
        ("changed", {"read": {"group": seen([LOG[1]]) + seen(LOG)}}),
        ("skipped", {"read": {"group": seen(LOG)[1:]}}),
        ("skipped", {"read": {"group": seen(LOG), "other": []}}),
        ("commit lost", {"stored": (4,)}),
        ("commit invented", {"stored": (2, 3, 4)}),
        ("commit went back", {"stored": (2, 4, 2)}),
        ("commit went back", {"stored": (4, 3, 2), "doubtful_commits": commits(3)}),
        ("commit went back", {"observations": served(2, floor=4)}),
        ("commit went back", {"observations": served(-1, floor=0)}),
        ("commit vanished", {"observations": served(3, floor=2), "doubtful_commits": commits(3)}),
    ],
)
def test_a_bad_history_fails_for_its_own_reason(kind, history):
    assert verdict(**history) == {kind}


@pytest.mark.parametrize(
    ("copy", "is_whole", "is_start"),
    [("abc", True, True), ("ab", False, True), ("", False, True), ("abcd", False, False), ("axc", False, False)],
)
def test_a_replica_must_hold_the_same_batches(copy, is_whole, is_start):
    for whole, passes in [(True, is_whole), (False, is_start)]:
        assert (not list(differences({PLACE: "abc"}, "a replica", {PLACE: copy}, whole=whole))) == passes
