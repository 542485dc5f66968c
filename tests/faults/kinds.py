"""The faults. Each is in force inside its `with` block, and leaves every broker running and every link whole."""

import random
import signal
from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple

from .network import CLIENTS

NODES = (1, 2, 3)


def _others(node):
    return [other for other in NODES if other != node]


def _both_ways(node, others):
    return [link for other in others for link in [(node, other), (other, node)]]


@contextmanager
def _cut(drill, links):
    drill.say("dropping " + " ".join(f"{source}>{target}" for source, target in links))
    drill.network.cut(links)
    yield
    drill.network.heal()


@contextmanager
def kill(drill, node, _other):
    drill.cluster[node].kill()
    yield
    drill.cluster[node].spawn()


@contextmanager
def kill_all(drill, _node, _other):
    # All are signalled before any is waited for, so that none has time to react.
    for broker in drill.cluster.running():
        broker.process.kill()
    drill.cluster.kill()
    yield
    for broker in drill.cluster.brokers.values():
        broker.spawn()


@contextmanager
def pause(drill, node, _other):
    drill.cluster[node].process.send_signal(signal.SIGSTOP)
    yield
    drill.cluster[node].process.send_signal(signal.SIGCONT)


@contextmanager
def terminate(drill, node, _other):
    drill.await_serving(node)
    drill.cluster[node].stop()
    yield
    drill.cluster[node].spawn()


@contextmanager
def wipe(drill, node, _other):
    drill.prepare_to_lose(node)
    drill.cluster.wipe(node)
    yield
    drill.cluster[node].spawn()


def unplug(drill, node, _other):
    return _cut(drill, _both_ways(node, [*_others(node), CLIENTS]))


def isolate(drill, node, _other):
    """Clients still reach it, and it may believe that it leads."""
    return _cut(drill, _both_ways(node, _others(node)))


def isolate_controller(drill, _node, _other):
    return isolate(drill, drill.active_controller(), None)


def split_all(drill, _node, _other):
    return _cut(drill, [(node, other) for node in NODES for other in _others(node)])


def split_pair(drill, node, other):
    return _cut(drill, _both_ways(node, [other]))


def one_way(drill, node, other):
    return _cut(drill, [(node, other)])


@contextmanager
def lose_answers(drill, node, _other):
    """Then it dies, so that producers must repeat what it has already stored and replicated."""
    with _cut(drill, [(node, CLIENTS)]):
        yield
        drill.cluster[node].kill()
    drill.cluster[node].spawn()


KINDS = (
    kill,
    kill_all,
    pause,
    terminate,
    wipe,
    unplug,
    isolate,
    isolate_controller,
    split_all,
    split_pair,
    one_way,
    lose_answers,
)


class Fault(NamedTuple):
    kind: Callable
    node: int
    other: int
    seconds: float
    #: If not, the next fault hits a cluster that is still recovering.
    awaits_progress: bool


def plan(seed, count):
    """Every kind comes once before any comes again. A shorter plan is the start of a longer one with its seed."""
    chance, faults = random.Random(seed), []
    while len(faults) < count:
        for kind in chance.sample(KINDS, len(KINDS)):
            # Most outlast the drill's timeouts, and some end just before or as they fire.
            seconds = chance.uniform(1.5, 2.5) if chance.random() < 0.7 else chance.uniform(0, 1.5)
            faults.append(Fault(kind, *chance.sample(NODES, 2), seconds, chance.random() < 0.7))
    return faults[:count]
