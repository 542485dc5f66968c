"""What a transaction costs."""

from collections.abc import Iterator

from figures import cpu, mid, mid_if_any
from lab import Lab, Report
from results import Row

PEER = "Kafka as it ships"
LOAD = "transactions --topic transactions --partitions 16 --partitions-per-transaction 2"
MANY = 32
TIMING = (0.5, 1.5)


def transactions(lab: Lab) -> Iterator[Row]:
    """Transactions of two records in two partitions, from one producer and from many, beside Kafka."""
    loads = {producers: f"{LOAD} --producers {producers}" for producers in (MANY, 1)}
    ours = {producers: lab.on_corelane(load, TIMING) for producers, load in loads.items()}
    theirs: dict[int, list[Report]] = {producers: [] for producers in loads}
    if lab.kafka:
        with lab.running_kafka(lab.kafka) as broker:
            theirs[MANY] = lab.on_warm(broker, loads[MANY], TIMING, warm_for=25)
            theirs[1] = lab.repeat(lambda: lab.bench(broker, loads[1], TIMING))
        lab.note("Corelane syncs a transaction's state, records and markers; Kafka as it ships syncs none of them.")

    for producers, title in [(1, "Transactions of one producer"), (MANY, f"Transactions of {MANY} producers")]:
        runs, peer_runs = ours[producers], theirs[producers]
        figure, reference = mid(runs, "per_second"), mid_if_any(peer_runs, "per_second")
        yield Row(title, figure, "commits/s", PEER, reference, broker_cpu=cpu(runs, "commit"))
        for span, field in [("commit", "ack_latency_us"), ("from first write to commit", "transaction_latency_us")]:
            for percentile, name in [("p50", "median"), ("p99", "p99")]:
                figure, reference = mid(runs, field, percentile), mid_if_any(peer_runs, field, percentile)
                yield Row(f"{title}, {name} {span}", figure, "µs", PEER, reference)
