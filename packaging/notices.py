"""Prints the licences of the crates in the broker's binary, which must go with every copy of it."""

import collections
import json
import re
import subprocess
from pathlib import Path

LICENCE_FILE = re.compile("licen[cs]e|copying|notice", re.IGNORECASE)
RULE = "=" * 80


def output_of(*command: str) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def main() -> None:
    tree = output_of("cargo", "tree", "--locked", "--package=corelane", "--edges=normal,no-proc-macro", "--prefix=none")
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()}
    metadata = output_of("cargo", "metadata", "--locked", "--format-version=1", "--filter-platform=host-tuple")
    crates_by_text = collections.defaultdict(list)
    print("Corelane contains these crates, unchanged. Their source is on crates.io; their licence files follow.\n")
    for crate in json.loads(metadata)["packages"]:
        name = f"{crate['name']} v{crate['version']}"
        if name in linked and crate["source"]:
            print(f"{name}: {crate['license']}")
            # At any depth, because of the C libraries inside some crates.
            for path in sorted(Path(crate["manifest_path"]).parent.rglob("*")):
                if LICENCE_FILE.match(path.name) and path.is_file():
                    crates_by_text[path.read_text(errors="replace").strip()].append(name)
    for text, crates in crates_by_text.items():
        print("", RULE, *dict.fromkeys(crates), RULE, text, sep="\n")


if __name__ == "__main__":
    main()
