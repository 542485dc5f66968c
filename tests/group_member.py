"""A librdkafka member for group_drill.py, which describes its arguments and output."""

import sys

from confluent_kafka import Consumer, KafkaException


def main(strategy, address, topic, group, protocol):
    classic = {"partition.assignment.strategy": strategy, "session.timeout.ms": 4000, "heartbeat.interval.ms": 300}
    by_protocol = {"classic": classic, "consumer": {"group.remote.assignor": strategy}}
    settings = {
        "bootstrap.servers": address,
        "group.id": group,
        "group.protocol": protocol,
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
        "fetch.wait.max.ms": 100,
        "reconnect.backoff.max.ms": 500,
    }
    consumer = Consumer(settings | by_protocol[protocol])
    consumer.subscribe([topic])
    owned, uncommitted = None, False
    while True:
        for message in consumer.consume(100, 0.1):
            if not message.error():
                print("read", message.value().decode(), flush=True)
                uncommitted = True
        if owned != (owned := len(consumer.assignment())):
            print("owns", owned, flush=True)
        if uncommitted:
            try:
                consumer.commit(asynchronous=False)
                uncommitted = False
            except KafkaException as error:
                print("commit:", error, file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
