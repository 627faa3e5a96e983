"""Gait readings, cycles, reward terms and the human reference."""

import math
from types import SimpleNamespace

import gymnasium
import mujoco
import numpy as np
import pytest
from helpers import make_episodes
from hypothesis import given
from hypothesis import strategies as st

from demograft import DemograftError
from demograft.gait.cycles import Strides
from demograft.gait.measures import GaitMeasures
from demograft.gait.reference import APPROXIMATION, Reference, load_reference
from demograft.gait.rewards import NAMES, GaitRewards
from demograft.gait.tracking import GaitTracker
from demograft.gait.walker import JOINTS, Walker
from demograft.learning.buffers.replay import NONE, ReplayBuffer, Transitions
from demograft.simulation.tasks import make_task

WALKER = make_task("Walker2d-v5")
HUMAN = load_reference(None)
TERMS = list(NAMES[1:])
tanh = math.tanh


def leg(phase):
    """At 40 steps a cycle the hip falls 0.05° a step, and the ankle 0.02°."""
    return np.stack([1.5 - 2 * phase, 0.5 + 0 * phase, 0.3 - 0.8 * phase], axis=1)


def walk(cycles=4, length=40, h=16, lead=5, tail=10):
    """Readings at 2 m/s. The right foot strikes at `lead` and the left `h` later; each is down for
    half a cycle."""
    steps = np.arange(lead + cycles * length + tail) - lead
    right, left = steps % length / length, (steps - h) % length / length
    return np.column_stack([leg(right), leg(left), right < 0.5, left < 0.5, 2 + 0 * steps])


def earned(readings, terms, dt=0.016, reference=HUMAN):
    episode, rewards = GaitRewards(dict.fromkeys(terms, 1), dt, reference), np.zeros(len(readings))
    for step, reading in enumerate(readings):
        for steps, amount in episode.add(reading, step + 1 == len(readings)):
            rewards[steps] += amount
        if episode.stopped:
            return rewards[: step + 1]
    return rewards


def cycles_of(readings, dt=0.016):
    return [(c.start, len(c), c.left_strike) for c in filter(None, map(Strides(dt).add, readings))]


def test_readings_are_mujocos_contacts_and_anatomical_angles():
    (episode,) = make_episodes("Walker2d-v5", 1, 150, terminate_when_unhealthy=False)
    readings, env = Walker(WALKER).read(episode["observation"]), gymnasium.make("Walker2d-v5")
    model, data = env.unwrapped.model, env.unwrapped.data
    for reading, qpos, qvel in zip(readings, episode["qpos"], episode["qvel"]):
        env.unwrapped.set_state(qpos, qvel)
        touching = {model.geom(each).name for each in data.contact.geom.ravel()}
        assert reading[6:8].tolist() == ["foot_geom" in touching, "foot_left_geom" in touching]
        assert reading[8] == qvel[0]
    assert len(np.unique(readings[:, 6:8], axis=0)) == 4

    # Flexing a hip takes the foot forward, a knee takes it back, and an ankle lifts the toes.
    for joint, axis, sign in ((0, 0, 1), (1, 0, -1), (2, 2, 1)):
        places = []
        for turned in (0, 0.2):
            data.qpos[:] = model.qpos0
            data.qpos[3 + joint] = turned
            mujoco.mj_kinematics(model, data)
            places.append(data.geom("foot_geom").xpos[axis].item())
        angle = Walker(WALKER).read(np.concatenate([data.qpos[1:], np.zeros(9)])[None])[0, joint]
        assert angle == pytest.approx(sign * np.sign(places[1] - places[0]) * math.degrees(0.2))


def test_cycles_run_between_right_strikes_from_the_second():
    assert cycles_of(walk()) == [(45, 40, 16), (85, 40, 16), (125, 40, 16)]
    assert cycles_of(walk(length=25, h=9)) == []
    assert len(cycles_of(walk(length=26, h=9))) == 3
    assert cycles_of(walk(length=50), dt=0.008) == []


@pytest.mark.parametrize(("glitch", "first"), [(2, (45, 40, 16)), (3, (45, 30, 16))])
def test_a_contact_counts_from_three_equal_readings(glitch, first):
    readings = walk()
    readings[75 : 75 + glitch, 6] = 1
    assert cycles_of(readings)[0] == first


@pytest.mark.parametrize(
    ("term", "value"),
    [
        ("gait_velocity", 0.2 * 0.3 * 2),
        ("left_heel_strike", 0.2 * (1 - tanh(0.1**2))),
        ("symmetry", 0.2),
        # φ = 1 − 2·phase. At step 0 the phases are 0 and 0.6, and at h they are 0.4 and 0.
        ("crossed_gait", 0.05 * (tanh(1) - tanh(-0.2) - tanh(0.2) + tanh(1))),
        ("foot_recovery", -0.1 * (tanh(-0.05) + tanh(1.95))),
        ("push_off", -0.1 * 2 * tanh(-0.02)),
    ],
)
def test_a_cycle_term_pays_each_step_of_each_scored_cycle(term, value):
    np.testing.assert_allclose(earned(walk(), [term]), np.repeat([0, value, 0], [45, 120, 10]))


def test_symmetry_and_likeness_are_mean_cosines():
    readings = walk()
    own = Reference(readings[45:85:2, :6] * 3, "itself")
    assert earned(readings, ["human_likeness"], reference=own)[50] == pytest.approx(0.5)
    readings[:, 4] *= -1
    assert earned(readings, ["human_likeness"], reference=own)[50] == pytest.approx(4 / 6 - 0.5)
    assert earned(readings, ["symmetry"])[50] == pytest.approx(0.2 * 2 / 4)


def test_terms_that_need_a_left_strike_are_skipped_without_one():
    readings = walk()
    readings[:, 7] = 0
    assert not earned(
        readings, ["left_heel_strike", "symmetry", "crossed_gait", "foot_recovery"]
    ).any()
    assert earned(readings, ["push_off"])[50] == pytest.approx(-0.1 * tanh(-0.02))


def test_each_cycle_pays_the_latest_500_steps_of_earlier_ones():
    expected = np.repeat([0, 0.1, 0.05, 0], [45, 40, 40, 50])
    np.testing.assert_allclose(earned(walk(), ["gait_count"]), expected)
    # The first scored cycle is paid by 12 later ones, and its second half by a 13th.
    long = earned(walk(20), ["gait_count"])
    np.testing.assert_allclose(long[45:85], np.repeat([0.6, 0.65], 20))


def test_final_progress_pays_every_step():
    np.testing.assert_allclose(earned(walk(), ["final_progress"]), 175 * 0.3 * 2 / 1000)


def test_standing_for_over_100_steps_is_punished_and_ends_the_episode():
    readings = walk(5)
    # A foot is known to have lifted two steps after it did.
    readings[:30, 6], readings[30:128, 6:8], readings[128:, 6] = 0, 1, 0
    assert earned(readings, ["standing_still"]).tolist() == [0] * 215
    readings[128:140, 6:8] = 1
    stood = earned(readings, ["standing_still"])
    assert stood.tolist() == [0] * 30 + [-2] * 101


def test_the_terms_are_stated_in_seconds():
    slow = ["gait_velocity", "push_off", "left_heel_strike", "gait_count", "final_progress"]
    fine = earned(walk(16, 80, 32, 10, 20), slow, dt=0.008)
    np.testing.assert_allclose(fine[::2], earned(walk(16), slow))


@given(st.integers(3, 700), st.permutations([0, 1, 2]))
def test_terms_reach_the_right_rows_across_a_wrap_and_interleaved(capacity, order):
    """Each simulation plays its own episode over and over, and its transitions name their place."""
    episodes = [[walk(3), walk(4, 30, 11), walk(2, 50, 30)][each] for each in order]
    tracker = GaitTracker(WALKER, dict.fromkeys(TERMS, 1), None)
    tracker.reserve(3, 200)
    tracker.walker = SimpleNamespace(dt=0.016, read=lambda readings: readings)
    replay, ids = ReplayBuffer(2, 1, capacity), np.arange(3)
    lengths, lump_sums = np.array([*map(len, episodes)]), np.zeros(3)
    for tick in range(230):
        ages, zeros = tick % lengths, np.zeros(3)
        seen = np.stack([each[age] for each, age in zip(episodes, ages)])
        outcome = SimpleNamespace(observation=seen, terminated=ages + 1 == lengths, truncated=False)
        tracker.follow(SimpleNamespace(ids=ids, age=ages, outcome=outcome))
        place = np.column_stack([ids, zeros + tick])
        replay.add(Transitions(place, zeros[:, None], zeros, place, zeros), np.full(3, NONE))
        for credit in tracker.credits(ages, 3 * tick + ids):
            replay.add_reward(*credit)
        lump_sums += tracker.lump_sums()
    due = []
    for each in episodes:
        unfinished = earned(each[: 230 - len(each)], set(TERMS) - {"final_progress"})
        due.append(np.concatenate([earned(each, TERMS), unfinished]))
    if 230 in 2 * lengths:  # that one has just ended again
        place = lengths.tolist().index(115)
        due[place] = np.tile(earned(episodes[place], TERMS), 2)
    stored = replay[np.arange(len(replay))]
    expected = np.array(due)[tuple(stored.observation.astype(int).T)]
    np.testing.assert_allclose(stored.reward, expected, atol=1e-6)
    np.testing.assert_allclose(lump_sums, np.sum(due, axis=1))


def test_measures_of_known_cycles():
    readings, other = walk(), walk(4, 25, 9)
    own = Reference(readings[45:85, :6], "itself")
    measures = GaitMeasures(SimpleNamespace(dt=0.016, read=lambda rows: rows), own)
    assert measures.metrics()["cadence"] is None
    steps = np.concatenate([np.arange(len(readings)), np.arange(len(other))])
    measures.add({"observation": np.concatenate([readings, other]), "step": steps})
    metrics = measures.metrics()
    assert (metrics["cycles"], metrics["short_cycles"]) == (3, 4)
    assert metrics["cadence"] == pytest.approx(2 * 60 / 0.64)
    assert (metrics["symmetry"], metrics["human_likeness"]) == pytest.approx((1, 1))
    assert metrics["angles"]["right_hip"][::25] == [1.5, 0.5]


def test_the_default_reference_is_labelled_smooth_and_on_its_landmarks():
    assert HUMAN.name == APPROXIMATION
    np.testing.assert_allclose(HUMAN.angles[[0, 72, 63], [0, 1, 2]], [30, 62, -18])
    np.testing.assert_allclose(HUMAN.angles.max(axis=0)[:3], [32, 62, 11])
    np.testing.assert_allclose(np.roll(HUMAN.angles[:, :3], 50, axis=0), HUMAN.angles[:, 3:])
    assert np.abs(HUMAN.angles - np.roll(HUMAN.angles, 1, axis=0)).max() < 4


ROWS = HUMAN.angles[::10].round(1)


def table(header, rows, separator=","):
    return "\n".join([header, *(separator.join(f"{v:g}" for v in row) for row in rows)]) + "\n"


def with_percent(scale):
    return np.column_stack([np.arange(11) * scale, np.vstack([ROWS, ROWS[0]])[:, :3]])


@pytest.mark.parametrize(
    "text",
    [
        table("hip,knee,ankle", ROWS[:, :3]),
        table(",".join(JOINTS[::-1]), ROWS[:, ::-1]),
        table("RHipAngle,RKneeAngle,RAnkleAngle", np.vstack([ROWS, ROWS[0]])[:, :3]),
        table("Hip,Knee,Ankle,Knee SD,hip moment", ROWS[:, :5]),
        table("Hip, Knee, Ankle, Knee SD, hip moment", ROWS[:, :5], ", "),
        table("phase\thip\tknee\tankle", with_percent(0.1), "\t"),
        "\ufeffHip knee and ankle angles\n\n"
        + table("Gait cycle (%);Hip (°);KNEE flexion;ankle_deg", with_percent(10), ";")
        .replace(".", ",")
        .replace("\n", "\r\n;;;\r\n"),
    ],
)
def test_a_reference_as_users_save_it(text, tmp_path):
    (tmp_path / "gait.csv").write_text(text, encoding="utf-8")
    reference = load_reference(tmp_path / "gait.csv")
    np.testing.assert_allclose(reference.angles, ROWS, atol=1e-9)
    assert reference.name == "gait.csv"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (table("hip,knee,ankle", np.radians(ROWS[:, :3])), "Give degrees"),
        (table("hip,knee,ankle", -ROWS[:, :3]), "flexion as positive"),
        (table("hip,knee,ankle plantarflexion", ROWS[:, :3]), r"angles \[hip, knee\]"),
        (table("hip,knee,ankle,Hip", ROWS[:, :4]), "two columns for the hip"),
        (table("hip,knee,ankle", ROWS[:3, :3]), "has 3 rows"),
        (table("hip,knee,ankle", ROWS[:, :3]) + "1,,2\n", "line 12 has no 'knee'"),
        (table("hip,knee,ankle", ROWS[:, :3]) + "1,5,2,5,3,5\n", "line 12 has 6 cells"),
        (table("%,hip,knee,ankle", with_percent(5)), "from 0 to 100"),
        (table("", ROWS), "Name its columns"),
        pytest.param("hip,knee,ankle\n" + "9,9,9\n" * 10_001, "10,000", id="long"),
    ],
)
def test_an_unclear_reference_is_refused_with_its_cause(text, cause, tmp_path):
    (tmp_path / "gait.csv").write_text(text)
    with pytest.raises(DemograftError, match=rf"gait\.csv: .*{cause}"):
        load_reference(tmp_path / "gait.csv")
