"""Runs three brokers through seeded faults under load, and checks that nothing is lost, duplicated or reordered."""

import argparse
import shutil
import sys
import traceback

from . import launch
from .drill import run_drill
from .records import Records
from .transfers import Transfers

WORKLOADS = [Records, Transfers]


def main():
    parser = argparse.ArgumentParser(prog="python -m faults", description=__doc__)
    parser.add_argument("--faults", type=int, default=200, help="how many; default: 200")
    launch.add_arguments(parser, "target/faults")
    arguments = parser.parse_args()
    if arguments.faults < 1:
        parser.error("--faults must be at least 1")
    home, seed = launch.confine(parser, arguments, "faults"), arguments.seed
    try:
        run_drill(home, seed, arguments.faults, WORKLOADS)
    except (Exception, KeyboardInterrupt):  # noqa: BLE001
        traceback.print_exc()
        print(f"FAILED: make faults FAULTS={arguments.faults} SEED={seed}\nLogs, data and history are in {home}")
        return 1
    shutil.rmtree(home)
    return 0


if __name__ == "__main__":
    sys.exit(main())
