"""What the drill and the soak do first: enter namespaces of their own, and make a directory."""

import argparse
import os
import random
import sys
import tempfile
from pathlib import Path

from harness import BINARY

from . import network


def add_arguments(parser, directory):
    default = Path(__file__).parents[2] / directory
    parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="default: a new one")
    parser.add_argument("--dir", type=Path, default=default, help=f"for data and logs; default: {directory}")
    parser.add_argument("--confined", action="store_true", help=argparse.SUPPRESS)


def confine(parser, arguments, module):
    """Executes `module` again in new namespaces, and there returns the directory of this run."""
    if not BINARY.is_file():
        parser.error(f"{BINARY} does not exist: run `cargo build --release`, or set CORELANE")
    if not arguments.confined:
        if reason := network.why_unavailable():
            parser.exit(2, f"cannot make network namespaces here: {reason}\n")
        command = [*network.CONFINED, sys.executable, "-m", module, *sys.argv[1:], "--confined"]
        os.execvp(command[0], command)
    arguments.dir.mkdir(parents=True, exist_ok=True)
    home = Path(tempfile.mkdtemp(prefix=f"seed-{arguments.seed}-", dir=arguments.dir)).resolve()
    print(f"seed {arguments.seed}, in {home}", flush=True)
    return home
