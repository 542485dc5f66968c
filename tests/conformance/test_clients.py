import pytest
from group_drill import run_drill
from jvm import BUILD, JAVA, OLDEST_JAVA

PROGRAMS = {"java": [*JAVA, "Member"], "franz-go": [BUILD / "franz-member"]}


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
@pytest.mark.parametrize("client", PROGRAMS)
def test_no_record_is_missed_when_a_member_and_the_broker_crash(make_broker, cleanup, client, protocol):
    run_drill(make_broker, PROGRAMS[client], protocol, cleanup)


def test_no_record_is_missed_by_the_oldest_java_client(make_broker, cleanup):
    run_drill(make_broker, [*OLDEST_JAVA, "Member"], "classic", cleanup)
