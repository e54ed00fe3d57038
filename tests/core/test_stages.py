from allocator.core import editing, lifecycle
from allocator.core.definition import Definition

RAMP = Definition(strategy="ramp", variants=[{"key": "a"}, {"key": "b"}])
RUNNING = lifecycle.start(editing.create("x", RAMP, 0, "00", "00").experiment, 10).experiment
PAUSED = lifecycle.pause(RUNNING, 20).experiment


def test_a_persons_pause_begins_the_hold_again_but_keeps_the_stages_users():
    resumed = lifecycle.start(PAUSED, 30).experiment
    again = lifecycle.start(lifecycle.pause(resumed, 40).experiment, 50).experiment
    assert (again.stage_since, again.stage_began) == (50, 10)
    assert lifecycle.ramp(again, 60, 30).experiment.stage_began == 60


def test_after_harm_a_stage_needs_new_users():
    harmed = PAUSED.but(paused_because="b harms crash.", harm_since=15)
    resumed = lifecycle.start(harmed, 30).experiment
    assert harmed.late_harm_began("live") == 15
    assert (resumed.stage_began, resumed.late_harm_began("live")) == (30, None)
