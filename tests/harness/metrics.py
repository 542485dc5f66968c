"""Reading a node's `/metrics`."""

import http.client
import re

from .waiting import wait_until

_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')
_SAMPLE = re.compile(r"(\w+)(?:\{(.*)\})? (\S+)")


def _unescape(text):
    return re.sub(r"\\(.)", lambda found: "\n" if found[1] == "n" else found[1], text)


class Metrics:
    """One scrape. `samples` has each one's name, labels and value."""

    def __init__(self, node):
        connection = http.client.HTTPConnection("127.0.0.1", node.admin_port, timeout=60)
        try:
            connection.request("GET", "/metrics")
            response = connection.getresponse()
            assert response.status == 200 and response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
            self.text = response.read().decode()
        finally:
            connection.close()
        lines = [_SAMPLE.fullmatch(line).groups("") for line in self.text.split("\n") if line and line[0] != "#"]
        assert len({line[:2] for line in lines}) == len(lines), "a series is there twice"
        self.samples = [
            (name, {label: _unescape(text) for label, text in _LABEL.findall(labels)}, float(value))
            for name, labels, value in lines
        ]

    def select(self, name, **labels):
        """The labels and value of each sample of `corelane_<name>` that has these labels."""
        found = [(has, value) for full, has, value in self.samples if full == f"corelane_{name}"]
        return [(has, value) for has, value in found if labels.items() <= has.items()]

    def sum(self, name, **labels):
        """`None` if there is no such sample."""
        values = [value for _, value in self.select(name, **labels)]
        return sum(values) if values else None

    def by(self, label, name, **labels):
        return {has[label]: value for has, value in self.select(name, **labels)}


def await_metric(node, name, expected, **labels):
    """Returns the scrape that had it."""

    def scrape():
        metrics = Metrics(node)
        return metrics.sum(name, **labels) == expected and metrics

    return wait_until(scrape, f"{name} {labels} to be {expected}")
