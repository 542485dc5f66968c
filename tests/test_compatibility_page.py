import re
import tomllib
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/compatibility.md"


def test_it_lists_the_requests_and_versions_that_are_advertised(raw):
    section = PAGE.read_text().partition("## Requests")[2].partition("\n## ")[0]
    table = "".join(line for line in section.splitlines() if line.startswith("|"))
    listed = {
        re.sub(r"\B([A-Z])", r"_\1", name).lower(): range(int(first), int(last or first) + 1)
        for name, first, last in re.findall(r"(\w+) (\d+)(?:\N{EN DASH}(\d+))?", table)
    }
    assert listed | {"produce": range(listed["produce"].stop)} == raw.versions()


def test_it_names_every_outside_test_that_does_not_pass():
    suites = tomllib.loads(Path(__file__).with_name("conformance").joinpath("outside_suites.toml").read_text())
    names = [name for entries in suites.values() for entry in entries for name in entry["tests"]]
    words = set(re.findall(r"\w+", PAGE.read_text()))
    assert names and [name for name in names if not words.issuperset(name.split("/"))] == []
