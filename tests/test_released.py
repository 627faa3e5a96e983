"""The two promises: what a release offered stays, and what it stored still opens.

surface.txt lists the public names. A line may only leave it with an upgrade step in CHANGELOG.md.
The samples are never changed, and a new format version is a new folder.
"""

import ast
import inspect
import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import typer
from helpers import ROOT, matrix
from pydantic import BaseModel

import demograft
from demograft.cli import app
from demograft.learning.hindsight.information import read_estimator
from demograft.learning.registry import LEARNERS
from demograft.project.params import Params
from demograft.trajectories.frames import Frames

RELEASED = ROOT / "tests/released"
FIRST, SECOND = RELEASED / "1", RELEASED / "2"
MEMBERS = {  # of the classes that also have private ones
    "Policy": ["predict"],
    "BatchedTask": [
        "spaces", "reset", "control", "prepare", "update", "observe", "reward", "terminated",
        "success", "xml", "derived", "action_space", "observation_space", "frame_skip",
        "max_episode_steps", "model", "forwards",
    ],
}  # fmt: skip


def arguments(function):
    own = inspect.signature(function).parameters.values()
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in own])
    return re.sub(r"<bound .*?>>", "log", str(bare))


def keys(model, prefix):
    for key, field in model.model_fields.items():
        kind = field.annotation
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            yield from keys(kind, f"{prefix}{key}.")
        else:
            yield prefix + key


def python_surface():
    for name in demograft.__all__:
        each = getattr(demograft, name)
        if name.endswith("Settings"):
            yield from keys(each, f"{name}.")
        elif inspect.isfunction(each):
            yield name + arguments(each)
        else:
            public = [k for k in vars(each) if not k.startswith("_")]
            made = "__init__" in vars(each) and name not in MEMBERS
            yield name + (arguments(each) if made else "")
            for member in MEMBERS.get(name, public):
                found = getattr(each, member, None)
                assert hasattr(each, member) or member in each.__annotations__
                yield f"{name}.{member}{arguments(found) if inspect.isfunction(found) else ''}"


def surface():
    yield from python_surface()
    for name, command in typer.main.get_command(app).commands.items():
        yield from (f"demograft {name} {each.opts[0]}" for each in command.params)
    yield from keys(Params, "params.yaml ")
    yield from (f"algorithm {name}: {each.settings.__name__}" for name, each in LEARNERS.items())
    yield from (f"recipe {each.parent.name}" for each in ROOT.glob("recipes/*/params.yaml"))
    for node in ast.parse((ROOT / "flows/revisions.py").read_text()).body:
        if isinstance(node, ast.FunctionDef) and node.decorator_list:
            yield f"flow {node.name}({', '.join(each.arg for each in node.args.args)})"


def test_the_public_surface_is_the_one_on_record():
    assert set(surface()) == set((RELEASED / "surface.txt").read_text().splitlines())


def test_the_manual_names_all_that_is_public():
    manual = (ROOT / "docs/architecture.md").read_text()
    assert not [name for name in demograft.__all__ if f"`{name}`" not in manual]


@pytest.mark.parametrize("name", ["plain", "window", "context", "goal"])
def test_a_stored_policy_acts_as_it_did(name):
    policy = demograft.load_policy(FIRST / f"{name}.safetensors")
    stored, state = json.loads((FIRST / "actions.json").read_text())[name], None
    for seen, due in zip(stored["observations"], stored["actions"], strict=True):
        action, state = policy.predict(seen, state)
        np.testing.assert_allclose(action, due, atol=1e-4)


@pytest.mark.oldest
def test_stored_tables_open_whole_and_can_be_worked_on(tmp_path):
    demos, rollouts = FIRST / "demos", FIRST / "rollouts"
    for table in (demos, rollouts):
        demograft.export(table, format="d4rl", out=(file := tmp_path / f"{table.name}.hdf5"))
        demograft.load(file, env="Hopper-v5", out=tmp_path / table.name)
        before, after = pd.read_parquet(table), pd.read_parquet(tmp_path / table.name)
        for column in ("observation", "action"):
            np.testing.assert_array_equal(matrix(after[column]), matrix(before[column]))
    given = {"demos": demos, "augmentations": rollouts, "scores": FIRST / "scores.parquet"}
    quick = {"steps": 5, "curve_points": 0}
    training = demograft.train("td3_bc", env="Hopper-v5", out=tmp_path / "run", **given, **quick)
    assert training["augmentation_steps"] == len(before)
    counts = demograft.augment(demos, policy=FIRST / "plain.safetensors", out=tmp_path / "more")
    assert counts["states"] == len(pd.read_parquet(demos))


def test_a_stored_student_acts_on_stored_frames_as_it_did():
    policy, state = demograft.load_policy(SECOND / "student.safetensors"), None
    seen = demograft.transitions(SECOND / "rendered")["observations"]
    frames = Frames(SECOND / "rendered").read("top", 0, len(seen))
    actions = json.loads((SECOND / "actions.json").read_text())
    for row, frame, due in zip(seen, frames, actions, strict=True):
        action, state = policy.predict({"state": row, "pixels": {"top": frame}}, state)
        np.testing.assert_allclose(action, due, atol=3e-4)  # Turned frames change it by 5e-3.


def test_a_stored_recording_and_its_scenes_can_be_worked_on(tmp_path):
    recording, scenes = SECOND / "recording", SECOND / "rendered"
    actions = demograft.transitions(recording)["actions"]
    assert actions.tolist() == [[1, 0], [0, 1], [-1, 1], [1, 1]]
    given = {"demos": recording, "augmentations": scenes, "steps": 5, "curve_points": 0}
    assert demograft.train("bc", out=tmp_path / "run", **given)["augmentation_steps"] >= 20
    counts = demograft.augment(recording, policy=tmp_path / "run", out=tmp_path / "more")
    assert counts["states"] == len(actions)


def test_a_stored_estimator_opens():
    assert read_estimator(FIRST, 4)["weight.0"].shape == (4, 128)


def test_stored_params_are_valid_and_make_their_stages_in_the_installed_graph(tmp_path):
    demograft.init(tmp_path, recipe="scratch")
    shutil.copy(FIRST / "params.yaml", tmp_path)
    shutil.copytree(FIRST / "demos", tmp_path / "data/raw/demos")
    demograft.upgrade(tmp_path)
    assert demograft.check(tmp_path)["variants"]["heavy"][0]["mass"] == 2
    stages = demograft.Pipeline(tmp_path).stages
    assert {"load@demos", "score@demos", "train@graft-1", "evaluate@sac-0", "report"} < set(stages)
