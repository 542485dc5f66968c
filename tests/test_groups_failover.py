import sys
from pathlib import Path

import pytest
from group_drill import run_drill


@pytest.mark.parametrize(
    ("protocol", "strategy"), [("classic", "range"), ("classic", "cooperative-sticky"), ("consumer", "uniform")]
)
def test_librdkafka_misses_no_record_when_a_member_and_the_broker_crash(make_broker, cleanup, protocol, strategy):
    run_drill(make_broker, [sys.executable, Path(__file__).with_name("group_member.py"), strategy], protocol, cleanup)
