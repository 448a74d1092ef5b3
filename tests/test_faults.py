"""A short form of benchmarks/faults.py, and proof that its audit can fail."""

import sys

import pytest

from drill import ROLES, Drill, Fault, breaches, draw
from fleet import fleet_in
from network import needs_namespaces
from support import eventually

# The replay service's answers go missing for so long that the actor sends its chunk again.
LOST_ANSWERS = ((Fault("mute", ("replay", "actor0")),), 9)
SHORT = [
    LOST_ANSWERS,
    ((Fault("kill", ("actor1",)), Fault("freeze", ("redis",))), 0.3),
    ((Fault("kill", ("replay",)),), 0.1),
    ((Fault("kill", ("redis",)), Fault("freeze", ("learner",))), 0.3),
    ((Fault("kill", ("learner",)), Fault("cut", ("replay", "redis"))), 0.3),
    ((Fault("flush", ("redis",)),), 0.1),
    ((Fault("wipe", ("redis", "learner")),), 0.1),
]
WITHOUT_DEDUPLICATION = """
from qflock.cli.main import app
from qflock.replay import redis_log
check = "if tonumber(ARGV[3]) < expected then return 0 end"
assert check in redis_log._APPEND
redis_log._APPEND = redis_log._APPEND.replace(check, "expected = tonumber(ARGV[3])")
app()
"""


def audited(folder, rounds, **options):
    with fleet_in(folder, *ROLES) as fleet:
        drill = Drill(fleet, **options)
        for faults, seconds in rounds:
            drill.inflict(faults, seconds)
        return drill.finish()


@needs_namespaces
def test_every_promise_holds_through_faults(tmp_path):
    audit = audited(tmp_path, SHORT)
    assert breaches(audit) == [], audit
    assert audit["steps reported lost"] > 0


@pytest.mark.full
@needs_namespaces
def test_every_promise_holds_through_drawn_faults(tmp_path):
    audit = audited(tmp_path, draw(12, seed=1), algo="mc-control")
    assert breaches(audit) == [], audit


@pytest.mark.parametrize("most", [4, pytest.param(16, marks=pytest.mark.full)])
def test_scaling_the_actors_up_and_down_loses_nothing(fleet, most):
    drill = Drill(fleet, pause=0.005)

    def senders():
        return {chunk.subscription for _, chunk in drill.tap.entries if chunk and chunk.subscription >> 32 == 1}

    for count in (most, 2):
        drill.scale(count)
        eventually(lambda: len(senders()) >= most)  # On a busy machine the last to join is slow to send.
        assert fleet.advance(100 * count)["epoch"] == 1
    audit = drill.finish()
    assert (breaches(audit), audit["steps reported lost"]) == ([], 0), audit
    assert len(senders()) == most


@needs_namespaces
def test_the_drill_fails_without_deduplication(tmp_path):
    audit = audited(tmp_path, [LOST_ANSWERS], replay_program=(sys.executable, "-c", WITHOUT_DEDUPLICATION))
    assert "duplicates in the log" in breaches(audit)
