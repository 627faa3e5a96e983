"""The page of a study with a teacher, augmentations and a student, on a task that draws itself."""

import base64
import io
import json
import re
import shutil
from itertools import product

import gymnasium
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import demograft
from demograft.policies.file import save_policy
from demograft.policies.policy import Policy
from demograft.simulation.tasks import make_task

pytestmark = pytest.mark.slow

ENV, SEEDS = "Slider-v0", (0, 1)


class Slider(gymnasium.Env):
    """Slide <b>right</b> & stay there."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space = gymnasium.spaces.Box(-9, 9, (2,), np.float64)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, render_mode=None):
        self.render_mode, self.place = render_mode, np.zeros(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(0, 1, 2)
        return self.place.copy(), {}

    def step(self, action):
        self.place = self.place + np.array([0.2 * action[0], 0])
        arrived = bool(self.place[0] > 1.5)
        return self.place.copy(), float(arrived), arrived, False, {"success": arrived}

    def render(self):
        image = np.zeros((16, 16, 3), np.uint8)
        image[:, : max(1, int(8 * self.place[0]))] = 255
        return image


gymnasium.register(ENV, Slider, max_episode_steps=8)


def steady(speed, path):
    policy = Policy.new(make_task(ENV).spec, [2], -1.0, np.random.default_rng(0))
    policy.weights["weight.1"][:], policy.weights["bias.1"][:] = 0, speed
    save_policy(policy, path)
    return path


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The evaluations are of known policies: the student's always arrives, and the control's never
    does. The noise makes some of the teacher's scenes fail."""
    project, task = tmp_path_factory.mktemp("study"), {"env": ENV, "workers": 1}
    data, right, left = project / "data", steady(5, project / "r"), steady(-5, project / "l")
    demos, made = data / "prepared/demos", data / "prepared/augmentations"
    demograft.record(right, episodes=1, seed=77, out=demos, **task)
    demograft.augment(demos, policy=right, out=made, rollouts=0, scenes=12, noise=1.5, **task)
    shutil.copytree(made, data / "prepared/profile")
    demograft.evaluate(right, episodes=20, out=data / "evaluations/_teacher", **task)
    runs = {"student": (right, {"augmentations": made}), "demo_only": (left, {})}
    for (name, (policy, given)), seed in product(runs.items(), SEEDS):
        out = data / f"policies/{name}-{seed}"
        demograft.train("bc", demos=demos, out=out, seed=seed, steps=1, state=[0], **given, **task)
        demograft.evaluate(policy, episodes=20, out=data / f"evaluations/{name}-{seed}", **task)
    stages = {"load": [], "record": ["demos"], "augment": ["demos"]}
    params = {"env": ENV, "seeds": SEEDS, "stages": stages, "teacher": {"source": "file"}}
    params["experiments"] = {name: {} for name in runs}
    (project / "params.yaml").write_text(json.dumps({"format_version": 1, **params}))
    return project


def built(project):
    metrics = demograft.report(project)
    page = " ".join((project / "data/report/index.html").read_text().split())
    return metrics, page, re.findall(r'alt="Animation\. ([^"]*)" src="[^,]*,([^"]*)"', page)


def test_the_page_opens_with_the_task_the_verdict_and_animations(study):
    metrics, page, animations = built(study)
    order = (
        "Slide &lt;b&gt;right&lt;/b&gt; &amp; stay there.",
        "1 demonstration, with",
        "only column 0 of the observation",
        "the student succeeds in 100% of 20 new scenes",
        "Animation.",
        "No episode of the student failed, in any seed.",
        "<table",
    )
    assert sorted(order, key=page.index) == list(order)
    assert [name for name, _ in animations] == [
        "Demonstration: Given",
        *["Augmentations: New scene"] * 3,
        *["The student in new scenes: Success"] * 2,
        "The student in new scenes: Failure of demo_only",
    ]
    for _, content in animations[:-1]:
        image = Image.open(io.BytesIO(base64.b64decode(content)))
        first = np.mean(image.convert("L"))
        image.seek(image.n_frames - 1)
        assert np.mean(image.convert("L")) > first + 20
        assert image.info["loop"] == 0
    assert all(each.startswith("data:") for each in re.findall(r'(?:src|href)="([^"]*)', page))
    assert page.count("Map of the scenes") == 3

    scenes = pd.read_parquet(study / "data/prepared/augmentations/_scenes.parquet")
    kept = scenes["success"].sum()
    assert 0 < kept < 12
    assert f'"Kept">{kept}</td><td data-heading="Failed">{12 - kept}<' in page
    assert [each["augmentation_steps"] for each in metrics.values()] == [scenes["length"].sum(), 0]
    assert ">Return<" not in page  # which here is the success rate again


def test_a_failure_is_shown_from_whichever_seed_has_one(study, tmp_path):
    project = shutil.copytree(study, tmp_path / "study")
    shutil.rmtree(last := project / "data/evaluations/student-1")
    shutil.copytree(project / "data/evaluations/demo_only-1", last)
    _, page, animations = built(project)
    assert "The result depends on the seed" in page
    assert animations[-1][0] == "The student in new scenes: Failure"
    assert "<b>Failure</b>8 steps, seed 1" in page
