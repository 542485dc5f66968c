"""Keeps three brokers under load for long, and checks their history and that memory and descriptors stay flat."""

import argparse
import gc
import itertools
import pickle
import signal
import sys
import time
import traceback
from typing import NamedTuple

from . import drill, launch, usage
from .kinds import NODES, terminate
from .records import RebalancedRecords
from .table import Table
from .transfers import Transfers

# The table comes first: the transfers end by waiting until no transaction at all is open.
WORKLOADS = [Table, RebalancedRecords, Transfers]
SETTINGS = drill.SETTINGS | {
    # A busy machine must not pass for a fault.
    "broker.heartbeat.interval.ms": 1000,
    "broker.session.timeout.ms": 9000,
    "controller.quorum.election.timeout.ms": 2000,
    "replica.lag.time.max.ms": 30_000,
    "group.consumer.session.timeout.ms": 10_000,
    # What grows up to a bound, or until it expires, has to get there early, or it would look like a leak.
    "memory.limit.bytes": 64 << 20,
    "producer.id.expiration.ms": 120_000,
    "transactional.id.expiration.ms": 120_000,
    "transaction.remove.expired.transaction.cleanup.interval.ms": 10_000,
    "log.cleaner.backoff.ms": 2000,
    # The checks need all records of the internal topics, and an active segment is never compacted.
    "offsets.topic.segment.bytes": 2**31 - 1,
    "transaction.state.log.segment.bytes": 2**31 - 1,
}
PATIENCE_SECONDS, STEP_SECONDS = 300, 20
SAMPLES, EVIDENCE = "samples.jsonl", "evidence.pickle"


class Stretch(NamedTuple):
    name: str
    share: float
    #: These restart in turn, at least once each. The others must stay flat.
    restarting: tuple


PLAN = (
    Stretch("opening", 0.05, NODES),
    Stretch("calm", 0.55, ()),
    # Broker 1 shows what peers and clients that come and go leave behind.
    Stretch("neighbours", 0.3, NODES[1:]),
    Stretch("closing", 0.1, NODES),
)


def pass_through(soak, stretch, seconds):
    soak.say(f"{stretch.name}, for {seconds:.0f} s")
    end, victims = time.monotonic() + seconds, itertools.cycle(stretch.restarting)
    for step in itertools.count():
        if step >= len(stretch.restarting) and time.monotonic() >= end:
            soak.say(f"{stretch.name} is over, after {step if stretch.restarting else 0} restarts")
            return
        step_end = min(time.monotonic() + STEP_SECONDS, end)
        if node := next(victims, None):
            soak.say(f"restarting broker {node}")
            with terminate(soak, node, None):
                soak.await_progress()
        soak.await_recovery()
        soak.observe()
        # The histories only grow, and a collection that walked them would hold up every client for seconds.
        gc.collect()
        gc.freeze()
        time.sleep(max(step_end - time.monotonic(), 0))


def run(home, seed, seconds):
    with drill.loaded_cluster(home, seed, WORKLOADS, SETTINGS, PATIENCE_SECONDS) as soak:
        with usage.Sampler(soak.cluster, home / SAMPLES) as sampler:
            for stretch in PLAN:
                sampler.stretch = stretch.name
                pass_through(soak, stretch, stretch.share * seconds)
        soak.say("collecting the evidence")
        # Millions of objects are made from here on, and none is garbage.
        gc.disable()
        evidence = soak.conclude()
    try:
        soak.say(f"no violation: {evidence.judge()}")
    except Exception:
        with (home / EVIDENCE).open("wb") as file:
            pickle.dump(evidence, file)
        raise


def judge_usage(home):
    samples = usage.read_samples(home / SAMPLES)
    steady = [(stretch.name, node) for stretch in PLAN for node in NODES if node not in stretch.restarting]
    trends = [trend for stretch, node in steady for trend in usage.trends(samples, stretch, node)]
    print(*trends, sep="\n")
    assert all(trend.verdict != "GROWS" for trend in trends), "a broker's memory or descriptors grow"


def succeeds(part, *arguments):
    try:
        part(*arguments)
    except (Exception, KeyboardInterrupt):  # noqa: BLE001
        traceback.print_exc()
        return False
    return True


def main():
    parser = argparse.ArgumentParser(prog="python -m faults.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=60, help="how long; default: 60")
    launch.add_arguments(parser, "target/soak")
    arguments = parser.parse_args()
    if not arguments.minutes >= 1:
        parser.error("--minutes must be at least 1")
    sys.stdout.reconfigure(line_buffering=True)
    home = launch.confine(parser, arguments, "faults.soak")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Each is worth having when the other has failed.
    results = [succeeds(run, home, arguments.seed, arguments.minutes * 60), succeeds(judge_usage, home)]
    print(f"{'passed' if all(results) else 'FAILED'}: samples, logs and data are in {home}")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
