"""What a workload is. One is made with `(cluster, home, seed)`, which starts its clients."""

from abc import ABC, abstractmethod


class Workload(ABC):
    #: The `Topic`s that it writes to, internal ones too.
    topics = ()
    #: The names of those that each replica compacts in its own time, so that their batches cannot be compared.
    compacted = ()
    #: The attributes that `violations` and `summary` need. Only these are pickled.
    EVIDENCE = ()

    def __getstate__(self):
        return {name: getattr(self, name) for name in self.EVIDENCE}

    @abstractmethod
    def progress(self):
        """A function that lists what has not succeeded since this call, and fails if a client has."""

    @abstractmethod
    def observe(self):
        """Called between faults, to record what the cluster says."""

    @abstractmethod
    def finish(self):
        """Called after the last fault, to let its clients complete their work and close them."""

    @abstractmethod
    def violations(self, logs):
        """What is wrong, given the final batches by `(topic name, partition)`."""

    @abstractmethod
    def summary(self):
        """A line for the report."""

    @abstractmethod
    def abandon(self):
        """Stops its clients and saves its history, after a failure."""
