"""The soak's own checks must fail a bad compaction and a leak, and pass what is allowed."""

import pytest
from faults import usage
from faults.scans import Entry, Scan, check_scans, is_compact

OLD, NEW, DOOMED, TOMBSTONE = (
    Entry(0, 0, "a", "1"),
    Entry(0, 1, "a", "2"),
    Entry(0, 2, "b", "1"),
    Entry(0, 3, "b", None),
)
COMMITTED = [OLD, NEW, DOOMED, TOMBSTONE]


@pytest.mark.parametrize(
    ("scan", "kinds"),
    [
        (Scan(1, 4, COMMITTED), set()),
        (Scan(1, 4, [NEW, TOMBSTONE]), set()),
        (Scan(1, 4, [NEW]), set()),
        (Scan(1, 1, [OLD]), set()),
        (Scan(1, 4, [NEW, DOOMED], slow=True), set()),
        (Scan(1, 4, [NEW, DOOMED]), {"revived"}),
        (Scan(1, 4, [OLD]), {"lost"}),
        (Scan(1, 4, [], slow=True), {"lost"}),
        (Scan(1, 4, [NEW, Entry(0, 9, "c", "aborted")]), {"invented"}),
    ],
)
def test_a_read_of_a_compacted_topic_is_judged(scan, kinds):
    assert {violation.partition(":")[0] for violation in check_scans(COMMITTED, [scan])} == kinds


def test_only_one_live_value_for_each_key_is_compact():
    verdicts = [is_compact(Scan(1, 4, entries)) for entries in ([NEW, DOOMED], [OLD, NEW], [NEW, TOMBSTONE])]
    assert verdicts == [True, False, False]


def verdicts(minutes=33, memory=lambda _: 50, descriptors=lambda _: 100, pid=lambda _: 7):
    """The functions take the minute."""
    samples = [usage.Sample(60 * at, "calm", 1, pid(at), memory(at), descriptors(at), 0, {}) for at in range(minutes)]
    return [trend.verdict for trend in usage.trends(samples, "calm", 1)]


def test_a_leak_grows_and_warming_up_or_a_spike_does_not():
    assert verdicts(memory=lambda minute: 50 + minute / 6) == ["GROWS", "flat"]
    assert verdicts(descriptors=lambda minute: 100 + minute) == ["flat", "GROWS"]
    assert verdicts(memory=lambda minute: min(10 * minute, 70)) == ["flat", "flat"]
    assert verdicts(memory=lambda minute: 500 if minute == 32 else 50) == ["flat", "flat"]


def test_a_short_stretch_or_one_with_a_restart_never_passes_for_flat():
    assert verdicts(minutes=9) == ["too short to judge"] * 2
    with pytest.raises(AssertionError, match="restarted"):
        verdicts(pid=lambda minute: minute // 20)
