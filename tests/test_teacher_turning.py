"""The guide turns the wrist with an object that lies turned."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box

import demograft
from demograft.learning.guide import trials

ENV, HANDLE, PEG = "Handle-v0", 0.1, np.array([0.5, 0.3, 0.1])


class Handle(gymnasium.Env):
    """Two fingers take a thing by its handle, if they are square to it, and bring it to a peg.
    It slips in them as it is lifted, by another length in each scene."""

    action_space, observation_space = Box(-1, 1, (4,)), Box(-9, 9, (14,), np.float64)

    def __init__(self, scalar_first=False):
        self.scalar_first = scalar_first

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.hand = np.r_[self.np_random.uniform(-0.02, 0.02, 2), 0.4, 0]  # a place, and a yaw
        self.thing = self.np_random.uniform([0.1, -0.2, 0, -np.pi], [0.2, -0.1, 0, np.pi])
        self.touches, self.slip = 0, self.np_random.uniform(-0.08, 0.12)
        return self.observe(), {}

    def handle(self):
        yaw, reach = self.thing[3], HANDLE + self.slip * self.thing[2].clip(0, PEG[2]) / PEG[2]
        return self.thing + reach * np.r_[np.cos(yaw), np.sin(yaw), 0, 0]

    def step(self, action):
        self.hand = self.hand + (move := [0.04, 0.04, 0.04, 0.2] * np.asarray(action, float))
        if self.touches >= 4:
            self.thing = self.thing + move * [0, 0, 0, 1]
            self.thing[:3] += (self.hand - self.handle())[:3]
        gap = self.hand - self.handle()
        is_square = abs(np.sin(gap[3])) < 0.2
        self.touches += bool(np.linalg.norm(gap[:3]) < 0.04 and is_square)
        arrived = bool(np.linalg.norm(self.thing[:3] - PEG) < 0.06)
        return self.observe(), float(arrived), arrived, False, {"success": arrived}

    def observe(self):
        def pose(each):
            turn = [0, 0, np.sin(each[3] / 2), np.cos(each[3] / 2)]
            return np.r_[each[:3], np.roll(turn, int(self.scalar_first))]

        return np.r_[pose(self.hand), pose(self.thing)]


gymnasium.register(ENV, Handle, max_episode_steps=120)


def scripted(observation):
    """The thing only turns about the vertical, so its zeros show where the scalar is."""
    scalar_first = observation[10] != 0
    hand, thing = (
        np.r_[each[:3], 2 * np.arctan2(*np.roll(each[3:], -int(scalar_first))[2:])]
        for each in np.split(observation, 2)
    )
    way = thing + HANDLE * np.array([np.cos(thing[3]), np.sin(thing[3]), 0, 0]) - hand
    way[3] = np.arctan(np.tan(way[3]))
    if abs(way[2]) < 1e-6:
        way = np.r_[PEG - thing[:3], 0]
    return way / max(0.08, np.linalg.norm(way[:3])) * [0.6, 0.6, 0.6, 0] + [0, 0, 0, way[3] / 2]


@pytest.mark.parametrize("scalar_first", [False, True])
def test_only_a_guide_that_turns_succeeds_in_turned_scenes(tmp_path, monkeypatch, scalar_first):
    task = {"env": ENV, "env_args": {"scalar_first": scalar_first}}
    demograft.record(f"{__name__}:scripted", **task, successes=1, out=tmp_path / "demos")

    class Guided(Exception):
        pass

    def rate():
        def stop(*given):
            raise Guided(trials.find_guidance(*given).rate)

        monkeypatch.setattr("demograft.learning.algorithms.graft_success.find_guidance", stop)
        with pytest.raises(Guided) as stopped:
            demograft.train("graft", demos=tmp_path / "demos", out=tmp_path / "out", steps=16_000)
        return stopped.value.args[0]

    assert rate() > 0.7
    if not scalar_first:
        monkeypatch.setattr(trials, "find_turning", lambda *_: None)
        assert rate() < 0.3
