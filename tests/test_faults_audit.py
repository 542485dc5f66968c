"""The audit of the fault drill's transfers must fail each kind of bad history, and pass what Kafka allows."""

import pytest
from faults.audit import Books, Leg, Marker, Outcome, Resumption, Transfer, Write, audit

DEBIT, CREDIT, OFFSET = Write(7, "a 1 -5"), Write(7, "a 1 +5"), Write(7, "a 1")
COMMIT, ABORT = Marker(7, commit=True), Marker(7, commit=False)
COMMITTED = {"from": [DEBIT, COMMIT], "to": [CREDIT, COMMIT], "offsets": [OFFSET, COMMIT]}
ABORTED = {"from": [DEBIT, ABORT], "to": [CREDIT, ABORT], "offsets": [OFFSET, ABORT]}


def verdict(outcome=Outcome.COMMITTED, logs=COMMITTED, got=None, served=None, **fields):
    """The kinds of violation around one transfer. A reader `got` values from its first place."""
    legs = [Leg(place, log[0].value) for place, log in COMMITTED.items()]
    read = {} if got is None else {"reader": {"from": got}}
    resumptions = [] if served is None else [Resumption("a", 0, 0), Resumption("a", 1, served), Resumption("b", 1, 0)]
    books = Books([Transfer("a", 1, legs, outcome)], read, resumptions, **fields)
    return {violation.partition(":")[0] for violation in audit(books, logs)}


@pytest.mark.parametrize(
    "history",
    [
        {"got": [DEBIT.value], "served": 1, "ends": {"from": (2, 2)}},
        {"outcome": Outcome.ABORTED, "logs": ABORTED, "got": [], "served": 0},
        {"outcome": Outcome.ABORTED, "logs": ABORTED | {"to": []}},
        {"outcome": Outcome.DOUBTFUL, "served": 1},
        {"outcome": Outcome.DOUBTFUL, "logs": ABORTED, "served": 0},
        {"logs": COMMITTED | {"from": [ABORT, DEBIT, COMMIT, COMMIT, ABORT]}},
        {"logs": COMMITTED | {"from": [DEBIT, Write(8, "b 1 +9"), Marker(8, commit=False), COMMIT]}},
    ],
)
def test_what_kafka_allows_passes(history):
    assert verdict(**history) == set()


@pytest.mark.parametrize(
    ("kind", "history"),
    [
        ("aborted read", {"outcome": Outcome.ABORTED}),
        ("aborted read", {"outcome": Outcome.ABORTED, "logs": ABORTED | {"to": [CREDIT, COMMIT]}}),
        ("aborted read", {"outcome": Outcome.DOUBTFUL, "logs": ABORTED, "got": [DEBIT.value]}),
        ("aborted read", {"outcome": Outcome.ABORTED, "logs": ABORTED, "served": 1}),
        ("torn", {"logs": COMMITTED | {"to": [CREDIT, ABORT]}}),
        ("torn", {"logs": COMMITTED | {"to": [COMMIT]}}),
        ("torn", {"logs": COMMITTED | {"to": [CREDIT, CREDIT, COMMIT]}}),
        ("torn", {"outcome": Outcome.DOUBTFUL, "logs": COMMITTED | {"offsets": [OFFSET, ABORT]}}),
        ("lost commit", {"logs": ABORTED}),
        ("lost commit", {"logs": {}}),
        ("lost commit", {"got": []}),
        ("lost commit", {"served": 0}),
        ("hanging", {"outcome": Outcome.ABORTED, "logs": ABORTED | {"to": [ABORT, CREDIT]}}),
        ("hanging", {"outcome": Outcome.ABORTED, "logs": ABORTED | {"to": [CREDIT, Marker(8, commit=False)]}}),
        ("hanging", {"ends": {"from": (0, 2)}}),
        ("hanging", {"unfinished": ["a"]}),
        ("invented", {"logs": COMMITTED | {"to": [CREDIT, Write(7, "a 2 +5"), COMMIT]}}),
        ("reordered", {"got": [DEBIT.value] * 2}),
    ],
)
def test_a_bad_history_fails_for_its_own_reason(kind, history):
    assert verdict(**history) == {kind}
