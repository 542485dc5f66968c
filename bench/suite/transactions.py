"""What a transaction costs."""

from collections.abc import Iterator

from figures import cpu, mid, mid_if_any, plot
from lab import Lab
from peer import running_peer
from results import CORELANE, SHIPPED, Row

LOAD = "transactions --topic transactions --partitions 16 --partitions-per-transaction 2"
MANY = 32
TIMING = (0.5, 1.5)


def transactions(lab: Lab) -> Iterator[Row]:
    """Transactions of two records in two partitions, from one producer and from many, beside Kafka."""
    measured = {}
    with running_peer(lab) as kafka:
        for producers, warm_for in [(MANY, 25), (1, 0)]:
            load = f"{LOAD} --producers {producers}"
            measured[producers] = lab.in_turn(lab.turn(load, TIMING), kafka.turn(load, TIMING, warm_for))
    if lab.kafka:
        lab.note("Corelane syncs a transaction's state, records and markers; Kafka as it ships syncs none of them.")

    for producers, title in [(1, "Transactions of one producer"), (MANY, f"Transactions of {MANY} producers")]:
        runs, peer_runs = measured[producers]
        plot(lab, f"{title}: first write to commit", {CORELANE: runs, SHIPPED: peer_runs}, "transaction_latency_us")
        figure, reference = mid(runs, "per_second"), mid_if_any(peer_runs, "per_second")
        yield Row(title, figure, "commits/s", SHIPPED, reference, cpu=cpu(runs, "commit"))
        for span, field in [("commit", "ack_latency_us"), ("from first write to commit", "transaction_latency_us")]:
            for percentile, name in [("p50", "median"), ("p99", "p99")]:
                figure, reference = mid(runs, field, percentile), mid_if_any(peer_runs, field, percentile)
                yield Row(f"{title}, {name} {span}", figure, "µs", SHIPPED, reference)
