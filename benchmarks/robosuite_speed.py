"""demograft's step against robosuite's own `env.step`, on one core, and the memory of 16 copies.

A Panda with OSC reaches for each task's object, closes its hand and lifts. Both take every step
from robosuite's state, and are timed in processor time. Some contacts magnify any rounding, so a
step that differs is taken again by robosuite's controller, with one joint's last bit changed.
"""

import argparse
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

sys.path.insert(0, str(Path(__file__).parent))

import plain_robosuite as plain
from common import measure

from demograft.simulation.task import Task
from demograft.simulation.tasks import make_task

TARGETS = {
    "Lift": "cube_g0",
    "PickPlaceCan": "Can_g0",
    "NutAssemblySquare": "SquareNut_g4",
    "Stack": "cubeA_g0",
    "Door": "Door_handle",
}
STEPS, FIRST_SEED, AGREEMENT = 80, 10**6, 1e-6
COPIES = """
from demograft.simulation.tasks import make_task
import numpy as np
simulator, ids = make_task("robosuite:Lift").simulator({0}), np.arange({0})
simulator.reset(ids, ids)
simulator.step(ids, np.zeros(({0}, 7)))
"""
PLAIN_COPIES = """
import plain_robosuite
envs = [plain_robosuite.make("Lift", {{}}) for _ in range({0})]
"""


class Comparison(NamedTuple):
    own_seconds: float
    robosuite_seconds: float
    differences: np.ndarray  # of each reset and step, the largest in observation, reward or success
    nudged: list[float]  # what the last bit does to each step that differs
    touching: int  # steps in which the hand touches the object
    grasping: int  # and those in which both fingers' pads do


def scripted_action(env, target: str, step: int, rng: np.random.Generator) -> np.ndarray:
    hand = env.sim.data.site_xpos[env.robots[0].eef_site_id["right"]]
    goal = env.sim.data.get_geom_xpos(target) + np.array([0, 0, 0.12 * (step < 22 or step > 50)])
    move = np.clip(20 * (goal - hand), -1, 1)
    noisy = np.append(move, [0, 0, 0]) + rng.normal(0, 0.05, 6)
    return np.append(noisy, 1 if step > 42 else -1).clip(-1, 1).astype(np.float32)


def nudged_difference(task: Task, state: dict, action: np.ndarray) -> float:
    copy, seen = task.instance(), []
    copy.env.unwrapped.is_fast = False
    for angle in (state["qpos"][1], np.nextafter(state["qpos"][1], np.inf)):
        state["qpos"][1] = angle
        copy.branch(state, 0)
        seen.append(copy.step(action).observation)
    return np.abs(seen[1] - seen[0]).max()


def compare(name: str, env_args: dict, episodes: int = 1, steps: int = STEPS) -> Comparison:
    task, theirs = make_task(f"robosuite:{name}", env_args), plain.make(name, env_args)
    ours, rng, target = task.instance(), np.random.default_rng(0), TARGETS[name]
    seconds, differences, nudged, touching, grasping = np.zeros(2), [], [], 0, 0
    theirs.step(np.zeros(7))  # which loads robosuite's compiled functions
    for seed in range(FIRST_SEED, FIRST_SEED + episodes):
        differences.append(np.abs(ours.reset(seed) - plain.flat(plain.reset(theirs, seed))).max())
        for step in range(steps):
            for field in ("qpos", "qvel", "qacc_warmstart"):
                setattr(ours.data, field, getattr(theirs.sim.data, field))
            action, state = scripted_action(theirs, target, step, rng), ours.save()
            start = time.process_time()
            own = ours.step(action)
            middle = time.process_time()
            seen, reward, _, _ = theirs.step(action)
            seconds += middle - start, time.process_time() - middle
            due = [*plain.flat(seen), reward, theirs._check_success()]
            differences.append(np.abs(np.r_[own.observation, own.reward, own.success] - due).max())
            if differences[-1] > AGREEMENT:
                nudged.append(nudged_difference(task, state, action))
            hand = theirs.robots[0].gripper["right"]
            touching += theirs.check_contact(hand, target)
            grasping += theirs._check_grasp(hand, target)
    return Comparison(*seconds, np.array(differences), nudged, touching, grasping)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=5)
    episodes = parser.parse_args().episodes
    for name in TARGETS:
        found, count = compare(name, {}, episodes), episodes * STEPS
        own, other = found.own_seconds, found.robosuite_seconds
        print(
            f"{name}: {count / own:.0f} steps a second against {count / other:.0f}, which is "
            f"{other / own:.1f} times. Of {count} steps, {found.touching} touch the object and "
            f"{found.grasping} grasp it. They differ by at most {found.differences.max():.1g}."
        )
        if found.nudged:
            print(
                f"  {len(found.nudged)} differ by over {AGREEMENT:g}. The last bit moves "
                f"robosuite's own by {min(found.nudged):.1g} to {max(found.nudged):.1g} in those."
            )
    for label, code in (("demograft", COPIES), ("robosuite", PLAIN_COPIES)):
        here = Path(__file__).parent
        one, many = (measure(sys.executable, "-c", code.format(k), cwd=here) for k in (1, 16))
        print(
            f"{label}: {one.peak_mb:.0f} MB with one copy of Lift, {many.peak_mb:.0f} MB with 16."
        )
