"""Options of corelane-bench that several scenarios use."""

PARTITIONS = 16
BULK = f"--producers 4 --partitions {PARTITIONS} --record-size 1K --batch-records 256 --in-flight 5"
SINGLE_RECORDS = "--record-size 100 --batch-records 1"
# No consumer runs while the clock does. Corelane's records are all read back and checked afterwards.
CHECKED = "--read-back"
UNCHECKED = "--consumers 0"
STEADY = f"--producers 4 --partitions {PARTITIONS} --record-size 1K --batch-records 16 --full-requests {UNCHECKED}"
FLUSH = "--topic-config flush.messages=1"
# For a run that only --max-bytes ends.
UNTIL_FULL = "--warmup 0s --duration 1h"


def small_batch_load(producers: int = 100, partitions: int = 1000, per_request: int = 20) -> str:
    shape = f"--producers {producers} --partitions {partitions} --partitions-per-request {per_request}"
    return f"{shape} {SINGLE_RECORDS} --keys 1000000 --in-flight 5"


SMALL_BATCHES = small_batch_load()
