"""A teacher that is not solved says where it stuck."""

import re

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st
from learning_parts import DASH, Dash, demonstrate

import demograft
from demograft.learning.success.verdict import worst_scenes

SMALL = {"hidden": [16], "critic_hidden": [16], "clone_steps": 200, "curve_points": 0}


class Wind(Dash):
    """A wind above 0.6 cannot be beaten."""

    observation_space = Box(-9, 9, (3,))

    def reset(self, seed=None, options=None):
        seen, info = super().reset(seed=seed)
        self.weather = self.np_random.uniform(0, 1, 2) * (seed != 7)
        return np.float32([*seen, *self.weather]), info

    def step(self, action):
        seen, *rest = super().step(action * (self.weather[1] <= 0.6))
        return np.float32([*seen, *self.weather]), *rest


class Ledge(Dash):
    """Between 0.4 and 0.5, only the very action that the demonstrator took keeps one on it."""

    def step(self, action):
        is_shown = np.isin(action, SHOWN).all()
        self.x = -5.0 if 0.4 < self.x < 0.5 and not is_shown else self.x
        return super().step(action)


class Melting(Dash):
    """It goes on after its success, which nothing can keep for long."""

    def reset(self, seed=None, options=None):
        self.age = 0
        return super().reset(seed=seed)

    def step(self, action):
        seen, self.age = super().step(action)[0].clip(-9, 9), self.age + 1
        succeeds = bool(self.x >= 1 and self.age < 50)
        return seen, float(succeeds), False, self.age == 60, {"success": succeeds}


SHOWN = np.float32(np.random.default_rng(0).normal(0.6, 0.3, 100)).clip(-1, 1)
gymnasium.register("Wind-v0", Wind, max_episode_steps=20)
gymnasium.register("Melting-v0", Melting, max_episode_steps=60)
gymnasium.register("Ledge-v0", Ledge, max_episode_steps=30)


def verdict(folder, kind, speed, steps):
    env = f"{kind.__name__}-v0"
    demos = demonstrate(folder, speed, kind, env)
    training = demograft.train("graft", demos=demos, out=folder / "out", steps=steps, **SMALL)
    assert not training["solved"]
    return training["verdict"], (folder / "out/stuck.png").exists(), demos


def test_it_names_the_step_that_it_cannot_get_past(tmp_path):
    text, has_picture, demos = verdict(tmp_path, Ledge, 0.6, 12_000)
    places = demograft.transitions(demos)["observations"][:, 0]
    step = int(re.search(r"at step (\d+) of demonstration 0\. .* has stuck", text)[1])
    assert abs(step - np.flatnonzero(places < 0.5)[-1]) <= 3
    assert has_picture


def test_it_names_the_scenes_in_which_it_fails(tmp_path):
    text, has_picture, _ = verdict(tmp_path, Wind, 0.95, 9000)
    bound = re.search(r"Where observation\[2\] starts above ([\d.]+), it did in [0-5]%", text)[1]
    assert float(bound) == pytest.approx(0.6, abs=0.05)
    assert "The saved policy succeeded in" in text
    assert has_picture


def test_it_tells_a_success_that_does_not_last_from_none(tmp_path):
    text, *_ = verdict(tmp_path, Melting, 0.95, 8000)
    assert "had reached success, and lost it" in text


def test_a_short_run_concludes_nothing(tmp_path):
    demos = demonstrate(tmp_path)
    found = demograft.train("graft", env=DASH, demos=demos, out=tmp_path / "o", steps=99, **SMALL)
    assert found["verdict"].endswith("too few episodes to tell why. Raise steps.")
    assert not (tmp_path / "o/stuck.png").exists()


@given(st.integers(0, 999), st.integers(0, 7), st.booleans())
def test_a_split_is_found_where_there_is_one_and_not_in_chance(seed, column, above):
    rng = np.random.default_rng(seed)
    starts, chance = rng.normal(size=(200, 8)), rng.random(200) < 0.7
    split = worst_scenes(starts, (starts[:, column] < 0.3) == above)
    assert split[:2] == (column, "above" if above else "below")
    assert (split.bound, split.share) == (pytest.approx(0.3, abs=0.1), 0)
    assert worst_scenes(np.round(starts[:, :1] > 0), chance) is None
