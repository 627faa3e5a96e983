"""A script gives one demonstration on the page of `demograft teleop`, and times the page.

It looks ahead in a copy of the environment, makes a mistake, rewinds, and keeps the episode. With
`--study` it then runs the command that the page ends with.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import gymnasium
import numpy as np
from browser import PUCK_KEYS, Page, chromium, served, wait_for
from selenium.webdriver import ActionChains, Keys

HERE, STRENGTH, COVERAGE = Path(__file__).parent, 0.8, 0.85
PUSHT = "gym_pusht/PushT-v0"
TASKS = {
    "puck": ["--env", "puck:Puck-v0"],
    "meta_world": [
        "--env", "meta_world:Sparse-v0", "--env-arg", "env_name=pick-place-v3",
        "--env-arg", "max_episode_steps=200",
    ],
    "pusht": ["--env", PUSHT, "--success", f"info:coverage>={COVERAGE}"],
}  # fmt: skip
PATH = {"PYTHONPATH": os.pathsep.join([str(HERE.resolve()), str(HERE.resolve().parent / "envs")])}
WATCH = """window.times = {keydown: [], drawn: []};
addEventListener("keydown", event => times.keydown.push(event.timeStamp), true);
const note = () => times.drawn.push(performance.now());
picture.addEventListener("drawn", () => requestAnimationFrame(note));
"""


def timings(page: Page) -> dict[str, float]:
    """From a key event to the animation frame that shows its step, and the frames while one is
    held at twice real time."""
    page.driver.execute_script(WATCH)
    for key in "<>" * 15:
        page.type(key)
        time.sleep(0.25)
    pressed, drawn = (
        np.array(page.driver.execute_script(f"return times.{k}")) for k in ("keydown", "drawn")
    )
    delays = drawn[np.searchsorted(drawn, pressed)] - pressed
    page.element("discard").click()
    page.choose("speed", "200%")
    page.driver.execute_script("times.drawn = []")
    ActionChains(page.driver).key_down(".").perform()
    page.says("Keep it")
    ActionChains(page.driver).key_up(".").perform()
    drawn = np.array(page.driver.execute_script("return times.drawn"))
    page.element("discard").click()
    page.element("defaults").click()
    wait_for(lambda: page.step == 0)
    return {
        "key_ms": round(np.median(delays)),
        "slowest_key_ms": round(delays.max()),
        "frames_a_second": round(1000 * (len(drawn) - 1) / np.ptp(drawn), 1),
    }


def pick_and_place(seed: int) -> Iterator[str]:
    """One key at a time, along the axis on which the hand has farthest to go."""
    import meta_world

    env = meta_world.make("pick-place-v3")
    seen, grip = env.reset(seed=seed)[0], -1.0

    def step(move: np.ndarray) -> None:
        nonlocal seen
        seen = env.step(np.float32([*move, grip]))[0]

    def go(target: np.ndarray) -> Iterator[str]:
        while abs(gap := target - env.unwrapped.data.mocap_pos[0]).max() > 0.005:
            axis = abs(gap).argmax()
            step(STRENGTH * np.sign(gap) * (np.arange(3) == axis))
            yield ("<>", "v^", "sw")[axis][int(gap[axis] > 0)]

    ball = seen[4:7].copy()
    yield from go(ball + np.array([0, 0, 0.1]))
    yield from go(ball + np.array([0, 0, 0.032]))
    grip = 1.0
    for _ in range(10):
        step(np.zeros(3))
    yield " "
    yield from go(ball + np.array([0, 0, 0.1]))
    yield from go(seen[-3:] + np.array([0, 0, 0.04]))
    yield from "." * 20


def pushes(seed: int) -> Iterator[np.ndarray]:
    """Targets, on whole pixels of a picture of 512. Each push is the best of some random ones."""
    import gym_pusht  # noqa: F401

    env, trial = (gymnasium.make(PUSHT).unwrapped for _ in range(2))
    seen, info = env.reset(seed=seed)
    trial.reset(seed=0)
    rng, goal = np.random.default_rng(0), env.goal_pose

    def points(pose: np.ndarray) -> np.ndarray:
        return complex(*pose[:2]) + np.exp(1j * pose[2]) * np.array([-60, 60, 120j])

    def tried(start: complex, way: list[complex]) -> float:
        trial.block.angle = env.block.angle
        trial.block.position, trial.agent.position = env.block.position, (start.real, start.imag)
        trial.agent.velocity = (0, 0)
        for each in way:
            pose = trial.step(np.array([each.real, each.imag]))[0][2:]
        return abs(points(pose) - points(goal)).mean()

    while info.get("coverage", 0) < COVERAGE:
        centre, far = points(seen[2:]).mean(), abs(points(seen[2:]) - points(goal)).mean()
        options = []
        for _ in range(60):
            aim = centre + complex(*rng.uniform(-55, 55, 2))
            start = centre + 115 * np.exp(2j * np.pi * rng.random())
            heading = (aim - start) / abs(aim - start)
            line = start + heading * np.arange(200)
            gaps = [
                min(shape.point_query((k.real, k.imag)).distance for shape in env.block.shapes)
                for k in line
            ]
            if (
                min(gaps) < 15
                and min(start.real, start.imag) > 10
                and max(start.real, start.imag) < 502
            ):
                touch = line[np.argmax(np.array(gaps) < 15)]
                end = touch + heading * rng.uniform(0.2, 1.2) * min(far, 90)
                way = [touch - 5 * heading, touch, (touch + end) / 2, end, end, end, touch, start]
                options.append((tried(start, way), start, way))
        _, start, way = min(options, key=lambda each: each[0])
        here = np.angle(complex(*seen[:2]) - centre)
        turn = np.angle((start - centre) / np.exp(1j * here))
        around = centre + 125 * np.exp(1j * (here + np.linspace(0, turn, 2 + int(abs(turn) / 0.5))))
        for each in (*around, start, start, *way):
            target = np.round([each.real, each.imag]).clip(2, 510)
            seen, *_, info = env.step(np.float32(target))
            yield target


def demonstrate(page: Page, task: str) -> None:
    page.type("<<<v")
    page.rewind(0)
    if task == "pusht":
        page.driver.execute_script("picture.style.width = '512px'")
        for target in pushes(page.seed):
            page.take_steps(lambda target=target: page.click_at(*target / 512))
    elif task == "meta_world":
        page.element("follows").click()
        page.type("".join(pick_and_place(page.seed)))
    else:
        page.type(PUCK_KEYS)
    page.says("uccess")
    page.press(Keys.ENTER)
    page.says("Kept")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("work", type=Path, help="a new folder")
    parser.add_argument("--only-time", action="store_true")
    parser.add_argument("--study", action="store_true")
    args = parser.parse_args()
    args.work.mkdir(parents=True)
    with (
        served(args.work, *TASKS[args.task], "--out", "demos", **PATH) as server,
        chromium() as driver,
    ):
        page = Page(driver, server.address)
        if args.only_time:
            print(json.dumps(timings(page)))
            sys.exit()
        demonstrate(page, args.task)
        command = page.text("command")
        print(server.stop())
    if args.study:
        subprocess.run(command, shell=True, check=True, cwd=args.work, env=os.environ | PATH)
        print((args.work / "demos-study/data/report/metrics.json").read_text())
