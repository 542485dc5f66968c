"""Runs three brokers through seeded faults under load, and checks that nothing is lost, duplicated or reordered."""

import argparse
import os
import random
import shutil
import sys
import tempfile
import traceback
from pathlib import Path

from harness import BINARY

from . import network
from .drill import run_drill
from .records import Records
from .transfers import Transfers

WORKLOADS = [Records, Transfers]
OUTPUT = Path(__file__).parents[2] / "target" / "faults"


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m faults", description=__doc__)
    parser.add_argument("--faults", type=int, default=200, help="how many; default: 200")
    parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="default: a new one")
    parser.add_argument("--dir", type=Path, default=OUTPUT, help="for data and logs; default: target/faults")
    parser.add_argument("--confined", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.faults < 1:
        parser.error("--faults must be at least 1")
    if not BINARY.is_file():
        parser.error(f"{BINARY} does not exist: run `cargo build --release`, or set CORELANE")
    return arguments


def main():
    arguments = parse_arguments()
    if not arguments.confined:
        if reason := network.why_unavailable():
            print(f"cannot make network namespaces here: {reason}", file=sys.stderr)
            return 2
        command = [*network.CONFINED, sys.executable, "-m", "faults", *sys.argv[1:], "--confined"]
        os.execvp(command[0], command)

    seed = arguments.seed
    arguments.dir.mkdir(parents=True, exist_ok=True)
    home = Path(tempfile.mkdtemp(prefix=f"seed-{seed}-", dir=arguments.dir)).resolve()
    print(f"seed {seed}, in {home}", flush=True)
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
