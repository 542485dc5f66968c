import contextlib
import itertools
import signal

import pytest
from harness import BINARY, Broker, Cluster


def pytest_sessionstart():
    if not BINARY.is_file():
        raise pytest.UsageError(f"{BINARY} does not exist: run `cargo build --release`, or set CORELANE")
    # A shell's background job ignores SIGINT, and the processes that the tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """A running broker, shared by the tests that need no settings of their own and leave it running."""
    with Broker(tmp_path_factory.mktemp("shared")) as shared:
        yield shared.start()


@pytest.fixture
def raw(broker):
    """A connection to the shared broker."""
    with broker.connect() as client:
        yield client


@pytest.fixture
def make_broker(tmp_path, cleanup):
    """Makes brokers, not yet started, that are killed when the test ends. Takes `Broker`'s arguments but `home`."""
    numbers = itertools.count()

    def make(settings=None, **options):
        return cleanup.enter_context(Broker(tmp_path / f"broker-{next(numbers)}", settings, **options))

    return make


@pytest.fixture
def make_cluster(tmp_path, cleanup):
    """Like `make_broker`, for a `Cluster`."""
    numbers = itertools.count()

    def make(settings=None, **options):
        return cleanup.enter_context(Cluster(tmp_path / f"cluster-{next(numbers)}", settings, **options))

    return make


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack
