"""What the workloads' clients share: settings, a log, and threads whose failures fail the drill."""

import logging
import threading

from confluent_kafka import KafkaError
from harness import wait_until

QUICK_RETRIES = {
    "reconnect.backoff.max.ms": 300,
    "retry.backoff.max.ms": 300,
    "topic.metadata.refresh.interval.ms": 2000,
    "socket.connection.setup.timeout.ms": 1000,
}
CONSUMER = {
    "enable.auto.commit": False,
    "auto.offset.reset": "error",
    "check.crcs": True,
    "fetch.wait.max.ms": 300,
    "fetch.min.bytes": 10_000,
    "fetch.error.backoff.ms": 100,
}
# How a consumer reports that its position is no longer in the log.
POSITION_LOST = (KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION, KafkaError._BAD_MSG)


class Clients:
    def __init__(self, cluster, log_path):
        self._cluster, self.log, self.failures = cluster, _file_logger(log_path), []

    def settings(self, client_id):
        return {"bootstrap.servers": self._cluster.address, "client.id": client_id, "logger": self.log} | QUICK_RETRIES

    def spawn(self, work, *arguments):
        def run():
            try:
                work(*arguments)
            except Exception as error:
                self.failures.append(repr(error))
                raise

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        return thread

    def check(self):
        assert not self.failures, self.failures[:5]

    def join(self, threads, what):
        wait_until(lambda: self.failures or not any(thread.is_alive() for thread in threads), what)
        self.check()


def _file_logger(path):
    logger, handler = logging.getLogger(path.name), logging.FileHandler(path)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    return logger
