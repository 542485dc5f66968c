"""A transactional producer that moves amounts between accounts, and is replaced whenever it fails."""

import contextlib
import itertools
import threading
from concurrent.futures import Future

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

from .audit import Leg, Outcome, Resumption, Transfer

TOPIC, PARTITIONS = "accounts", 3
#: Stands for the partition of `__consumer_offsets` that has the teller's group.
OFFSETS = "offsets"
PAUSE_SECONDS, DESERTER_PAUSE_SECONDS = 0.15, 4
# A teller's transaction outlasts most faults. A deserter's holds up the readers until it times out.
TIMEOUT_MS, DESERTER_TIMEOUT_MS = 10_000, 2000
CALL_SECONDS, ATTEMPTS = 3, 3
ABORT_SHARE, FENCE_SHARE = 0.2, 0.04


class Teller:
    """Its name is its transactional id and its group. `settings` are those that all clients share."""

    def __init__(self, name, settings, books, chance, stop):
        self._name, self._settings, self._books, self._chance, self._stop = name, settings, books, chance, stop
        self._log, self._begun = settings["logger"], 0
        self._group = Consumer(settings | {"group.id": name, "isolation.level": "read_committed"})

    def work(self):
        with contextlib.closing(self._group):
            producer = self._take_over()
            while not self._stop.wait(PAUSE_SECONDS):
                try:
                    producer = self._transfer(producer)
                except KafkaException as error:
                    self._log.warning("%s fails in transfer %d: %s", self._name, self._begun, error)
                    # Only this passes on what librdkafka has logged.
                    with contextlib.suppress(KafkaException):
                        producer.poll(0)
                    producer = self._recover(producer, error.args[0])
            self._take_over()

    def desert(self):
        """Leaves each transaction open under an id that nobody uses again, so that only its timeout can end it."""
        with contextlib.closing(self._group):
            for life in itertools.count():
                try:
                    producer = self._start(f"{self._name}-{life}", DESERTER_TIMEOUT_MS)
                    self._write(producer, self._begin(producer).legs)
                except KafkaException as error:
                    self._log.warning("%s fails: %s", self._name, error)
                if self._stop.wait(DESERTER_PAUSE_SECONDS):
                    return

    def _transfer(self, producer):
        """Returns the producer for the next one."""
        transfer, fate = self._begin(producer), self._chance.random()
        if fate < FENCE_SHARE:
            return self._fence(producer, transfer)
        self._write(producer, transfer.legs)
        if fate < FENCE_SHARE + ABORT_SHARE:
            _insist(producer.abort_transaction)
        else:
            transfer.outcome = Outcome.DOUBTFUL
            _insist(producer.commit_transaction)
            transfer.outcome = Outcome.COMMITTED
        return producer

    def _fence(self, zombie, transfer):
        """A successor starts in the middle of the transfer, and the zombie carries on."""
        written = self._chance.randint(1, len(transfer.legs))
        self._write(zombie, transfer.legs[:written])
        successor = self._take_over()
        with contextlib.suppress(KafkaException):
            self._write(zombie, transfer.legs[written:])
            zombie.commit_transaction(CALL_SECONDS)
            raise AssertionError(f"a fenced producer has committed {transfer}")
        return successor

    def _begin(self, producer):
        self._begun += 1
        label, amount = f"{self._name} {self._begun}", self._chance.randint(1, 100)
        source, target = self._chance.sample(range(PARTITIONS), 2)
        legs = [Leg((TOPIC, source), f"{label} -{amount}"), Leg((TOPIC, target), f"{label} +{amount}")]
        self._books.transfers.append(transfer := Transfer(self._name, self._begun, [*legs, Leg(OFFSETS, label)]))
        producer.begin_transaction()
        return transfer

    def _write(self, producer, legs):
        for place, value in legs:
            if place == OFFSETS:
                offsets, group = [TopicPartition(TOPIC, 0, self._begun)], self._group.consumer_group_metadata()
                _insist(_send_offsets, producer, offsets, group)
            else:
                producer.produce(TOPIC, value, partition=place[1])
        # An abort would drop what is still queued, and leave the readers nothing to skip.
        producer.flush(CALL_SECONDS)

    def _recover(self, producer, error):
        if error.txn_requires_abort():
            with contextlib.suppress(KafkaException):
                _insist(producer.abort_transaction)
                return producer
        return self._take_over()

    def _take_over(self):
        """Fences the earlier producers, and asks how far they came."""
        while True:
            try:
                producer = self._start(self._name, TIMEOUT_MS)
                (found,) = self._group.committed([TopicPartition(TOPIC, 0)], CALL_SECONDS)
                if not found.error:
                    self._books.resumptions.append(Resumption(self._name, self._begun, max(found.offset, 0)))
                    return producer
            except KafkaException as error:
                self._log.warning("%s cannot take over: %s", self._name, error)

    def _start(self, transactional_id, timeout_ms):
        own = {"transactional.id": transactional_id, "transaction.timeout.ms": timeout_ms, "linger.ms": 0}
        producer = Producer(self._settings | own)
        _insist(producer.init_transactions)
        # Otherwise the first write waits for the next refresh of the metadata.
        with contextlib.suppress(KafkaException):
            producer.list_topics(TOPIC, 1)
        return producer


def _send_offsets(producer, offsets, group, seconds):
    """librdkafka may never return once the group's coordinator has left the metadata (its issues 5456 and 5511)."""
    sent = Future()

    def send():
        try:
            sent.set_result(producer.send_offsets_to_transaction(offsets, group, seconds))
        except KafkaException as error:
            sent.set_exception(error)

    threading.Thread(target=send, daemon=True).start()
    try:
        sent.result(2 * seconds)
    except TimeoutError:
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT, "sending offsets has outlasted its timeout")) from None


def _insist(call, *arguments):
    """Gives up in the end, as an application does, and a new producer takes over."""
    for attempts_left in reversed(range(ATTEMPTS)):
        try:
            return call(*arguments, CALL_SECONDS)
        except KafkaException as error:
            if not (attempts_left and error.args[0].retriable()):
                raise
