"""Students on made-up tables, with no simulator: what they learn from, and their files."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from threading import Barrier

import filmed
import hypothesis
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from helpers import contents, random_policy, run
from hypothesis import given
from hypothesis import strategies as st
from learning_parts import stop_after_each_checkpoint
from safetensors import safe_open

import demograft
from demograft import DemograftError
from demograft.base import spaces
from demograft.base.spec import TaskSpec
from demograft.learning import offline
from demograft.learning.students import buffer
from demograft.learning.students.model import StudentModel
from demograft.learning.students.rows import Examples, StoredRows
from demograft.policies.senses import Senses, shrink
from demograft.trajectories import frames as stored_frames
from demograft.trajectories.frames import FRAMES, Clip, open_frames, write_index
from demograft.trajectories.schema import Metadata
from demograft.trajectories.writer import write_table

SEEN, ACTIONS = Box(-1, 1, (3,)), Box(np.float32([0, -0.1]), np.float32([4, 0.1]))
MIXED = Dict(aim=Box(-np.inf, np.inf, (1,)), fire=Discrete(3, start=1))
SMALL = {"hidden": [32], "batch_size": 16, "workers": 1}


def table(folder, rows, lengths, frames=None, space=ACTIONS, seen=SEEN, **made_with):
    """Demonstrations or, with settings of `augment`, rollouts, of episodes with these lengths."""
    described = {"observation_space": spaces.to_json(seen), "action_space": spaces.to_json(space)}
    task = TaskSpec(env="", env_args={}, max_episode_steps=None, **described)
    size = sum(lengths)
    rows = {"count": np.ones(size)} | rows
    rows["episode_id"] = np.repeat(np.arange(len(lengths)), lengths)
    rows["step"] = np.concatenate([np.arange(each) for each in lengths])
    rows["terminated"] = rows["truncated"] = np.diff(rows["episode_id"], append=-1) != 0
    kind = "rollouts" if made_with else "demonstrations"
    write_table(folder, [rows], Metadata(kind=kind, task=task, settings=made_with))
    for place, images in enumerate((frames or {}).values()):
        (folder / FRAMES).mkdir(exist_ok=True)
        episodes = np.split(images, np.cumsum(lengths)[:-1])
        (folder / FRAMES / f"{place}.mp4").write_bytes(filmed.encode_video(episodes))
    if frames:
        clips = [Clip(name, 0, size, f"{place}.mp4") for place, name in enumerate(frames)]
        write_index(folder, {name: each.shape[1:3] for name, each in frames.items()}, clips)
    return folder


def bars(values, height, width):
    """Frames in which a bar is as long as each value from -1 to 1 says."""
    lit = np.linspace(-1, 1, width) < values[:, None]
    return np.broadcast_to(np.uint8(200 * lit[:, None, :, None]), (len(lit), height, width, 3))


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    """A camera shows column 0, which is the first action. Column 1 is the second."""
    folder = tmp_path_factory.mktemp("shown")
    seen = np.random.default_rng(0).uniform(-1, 1, (600, 3))
    rows = {"observation": seen, "action": seen[:, :2] * [2, 0.1] + [2, 0]}
    frames = {"wide/é": bars(seen[:, 0], 30, 70), "small": bars(seen[:, 2], 8, 8)}
    table(folder / "demos", rows, [150, 5, 45, 200, 200], frames)
    options = {"cameras": ["wide/é"], "state": [1], "image_size": 32, "learning_rate": 0.01}
    demograft.train("bc", demos=folder / "demos", out=folder / "bc", steps=150, **SMALL, **options)
    return folder, rows, frames


def test_a_student_learns_from_its_camera_and_its_columns_alone(shown):
    folder, rows, frames = shown
    policy, seen = demograft.load_policy(folder / "bc"), rows["observation"].copy()
    action, _ = policy.predict({"state": seen, "pixels": frames})
    error = np.sqrt(np.mean(((action - rows["action"]) / [2, 0.1]) ** 2))
    assert error < 0.15
    held_out = demograft.evaluate(folder / "bc", held_out=folder / "demos")
    assert held_out["imitation_error"] == pytest.approx(error, abs=1e-4)
    seen[:, [0, 2]] = np.nan
    assert np.array_equal(action, policy.predict({"state": seen, "pixels": frames})[0])
    one = {"state": np.float32(rows["observation"][7]), "pixels": {"wide/é": frames["wide/é"][7]}}
    assert policy.observation_space.contains(one)
    assert policy.predict(one)[0] == pytest.approx(action[7], abs=1e-5)
    assert not np.array_equal(policy.predict(one, deterministic=False)[0], policy.predict(one)[0])


def test_wrong_observations_are_named(shown):
    folder, rows, frames = shown
    policy, state, frame = demograft.load_policy(folder / "bc"), np.zeros(3), frames["wide/é"][0]
    for observation, words in (
        (state, "sees cameras"),
        ({"state": state, "pixels": {"small": frame}}, "lacks the camera 'wide/é'"),
        ({"state": state, "pixels": {"wide/é": frame / 255}}, "Give uint8"),
        ({"state": state, "pixels": {"wide/é": frame.T}}, r"shape \(30, 70, 3\)"),
        ({"state": rows["observation"], "pixels": {"wide/é": frame}}, r"\(600, 30, 70, 3\)"),
        ({"state": state + np.nan, "pixels": {"wide/é": frame}}, "NaN"),
    ):
        with pytest.raises(DemograftError, match=words):
            policy.predict(observation)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"cameras": ["top"]}, "no camera 'top'"),
        ({"cameras": ["small", "small"]}, "only once"),
        ({"state": [3]}, "state: has column 3"),
        ({"state": []}, "nothing is seen"),
        ({"chunk": 201}, "the longest has 200 steps"),
        ({"chunk": 2, "image_size": 32}, "image_size: needs cameras"),
        ({"image_size": 32}, "is for a student"),
        ({"chunk": 2, "augmentation_share": 0.5}, "Give --augmentations"),
    ],
)
def test_wrong_settings_are_named(settings, words, shown, tmp_path):
    with pytest.raises(DemograftError, match=words):
        demograft.train("bc", demos=shown[0] / "demos", out=tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("write", "camera"), [(filmed.robomimic, "top"), (filmed.lerobot, "observation.images.top")]
)
def test_a_student_of_one_files_images_is_measured_on_anothers(write, camera, tmp_path):
    episodes = filmed.episodes_of([12, 9, 7])
    for name, own in (("demos", episodes[:2]), ("held_out", episodes[2:])):
        write(own, tmp_path / f"{name}.file")
        demograft.load(tmp_path / f"{name}.file", out=tmp_path / name)
    options = {"cameras": [camera], "steps": 2, "curve_points": 1, **SMALL}
    demograft.train("bc", demos=tmp_path / "demos", out=tmp_path / "bc", **options)
    metrics = demograft.evaluate(tmp_path / "bc", held_out=tmp_path / "held_out")
    assert metrics["held_out_episodes"] == 1
    assert 0 < metrics["imitation_error"] < 2


def test_tables_must_have_the_same_frames(shown, tmp_path):
    folder, rows, frames = shown
    for name, own, words in (
        ("bare", None, "bare: has no camera frames. Draw them"),
        ("other", {"small": frames["wide/é"]}, "differ from those of"),
    ):
        given = {"augmentations": table(tmp_path / name, rows, [600], own, scenes=1)}
        with pytest.raises(DemograftError, match=words):
            demograft.train(
                "bc", demos=folder / "demos", **given, out=tmp_path / "out", cameras=["small"]
            )


@pytest.mark.parametrize("settings", [{}, {"state": [0]}])
def test_scenes_are_cloned_as_the_teacher_meant_them_and_only_if_they_succeeded(settings, tmp_path):
    def rows(size, action):
        return {"observation": np.zeros((size, 3)), "action": np.tile([action, 0.0], (size, 1))}

    demos = table(tmp_path / "demos", rows(4, 0), [4])
    meant = np.repeat([[3.0, 0], [1, 0]], [196, 400], axis=0)
    scenes = rows(596, 2) | {"teacher_action": meant, "success": np.arange(596) == 195}
    given = {"demos": demos, "out": tmp_path / "out", "steps": 200, "learning_rate": 0.01}
    given |= {"augmentations": table(tmp_path / "scenes", scenes, [196, 400], scenes=2)}

    def action(**more):
        training = demograft.train("bc", **given, **settings, **SMALL, **more)
        assert ("teacher" in training["given"], training["augmentation_steps"]) == (True, 596)
        return demograft.load_policy(tmp_path / "out").predict(np.zeros(3))[0][0]

    assert action() == pytest.approx(3, abs=0.2)
    assert action(augmentation_share=0.05) < 0.5
    with pytest.raises(DemograftError, match="does not read them"):
        action(augmentation_share=0)
    scenes["success"][:] = False
    given["augmentations"] = table(tmp_path / "failed", scenes, [196, 400], scenes=2)
    with pytest.raises(DemograftError, match="none of its episodes succeeded"):
        action()


def test_counts_and_scores_weigh_a_students_rows(tmp_path):
    rows = {"observation": np.zeros((2, 3)), "action": np.array([[1.0, 0], [3, 0]])}
    demos = table(tmp_path / "demos", rows | {"count": np.array([9, 1])}, [1, 1])
    scores = pd.DataFrame({"episode_id": [0, 1], "step": 0, "confidence": [0.0, 1]})
    scores.to_parquet(tmp_path / "scores")
    for given_scores, due in ((None, 1), (tmp_path / "scores", 3)):
        options = {"scores": given_scores, "state": [0], "steps": 100, "learning_rate": 0.02}
        demograft.train("bc", demos=demos, out=tmp_path / "out", **options, **SMALL)
        action, _ = demograft.load_policy(tmp_path / "out").predict(np.zeros(3))
        assert action[0] == pytest.approx(due, abs=0.15)


@pytest.fixture(scope="module")
def counting(tmp_path_factory):
    """A student that sees a step's number, and acts on it with mixed actions in chunks of 3."""
    folder, step = tmp_path_factory.mktemp("counting"), np.tile(np.arange(6.0), 4)
    rows = {"observation": np.c_[step, 0 * step], "action": np.c_[100 * step, step % 3]}
    seen = Tuple([Discrete(6), Box(-1, 1, (1,))])
    demos = table(folder / "demos", rows, [6] * 4, space=MIXED, seen=seen)
    options = {"chunk": 3, "steps": 200, "learning_rate": 0.02}
    demograft.train("bc", demos=demos, out=folder / "bc", **options, **SMALL)
    return folder / "bc"


def test_a_chunk_is_played_out_unless_an_episode_starts_or_the_state_is_dropped(counting):
    policy, state, played = demograft.load_policy(counting), None, []
    at_one = np.array([1, 1]), np.full((2, 1), 0.7)  # the second column never varied in training
    for step in range(5):
        action, state = policy.predict(at_one, state, np.array([False, step == 1]))
        played.append(np.rint(action["aim"][:, 0] / 100))
        assert np.array_equal(action["fire"], 1 + played[-1] % 3)
        assert policy.predict(at_one)[0]["fire"].tolist() == [2, 2]
    assert np.transpose(played).tolist() == [[1, 2, 3, 1, 2], [1, 1, 2, 3, 1]]


def session_of(policy, path):
    demograft.export_policy(policy, format="onnx", out=path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def test_onnx_gives_the_chunk(counting, tmp_path):
    policy, rows = demograft.load_policy(counting), np.float32([[0, 0], [2, 1]])
    action, chunk = session_of(counting, tmp_path / "out.onnx").run(None, {"observation": rows})
    assert np.array_equal(action, chunk[:, 0])
    state = None
    for step in range(3):
        due, state = policy.predict((rows[:, 0], rows[:, 1:]), state)
        np.testing.assert_allclose(chunk[:, step], np.c_[due["aim"], due["fire"]], atol=1e-3)


def test_onnx_takes_raw_frames_and_sb3_refuses(shown, tmp_path):
    rng, cameras = np.random.default_rng(0), ["wide/é", "small"]
    options = {"cameras": cameras, "image_size": 24, "steps": 3}
    demograft.train("bc", demos=shown[0] / "demos", out=tmp_path / "blind", **options, **SMALL)
    for path in (shown[0] / "bc", tmp_path / "blind"):
        policy, state = demograft.load_policy(path), rng.normal(size=(5, 3)).astype(np.float32)
        boxes = policy.observation_space["pixels"].items()
        pixels = {name: rng.integers(256, size=(5, *b.shape), dtype=np.uint8) for name, b in boxes}
        session = session_of(path, tmp_path / f"{path.name}.onnx")
        assert session.get_inputs()[0].name == "observation"
        inputs = {"observation": state} | {f"pixels.{k}": each for k, each in pixels.items()}
        due, _ = policy.predict({"state": state, "pixels": pixels})
        np.testing.assert_allclose(session.run(None, inputs)[0], due, atol=1e-4)
    assert np.array_equal(due, policy.predict({"state": -state, "pixels": pixels})[0])
    with pytest.raises(DemograftError, match=r"as a student does.*--format onnx"):
        demograft.export_policy(path, format="sb3", out=tmp_path / "out.zip")


def test_only_a_student_has_the_second_version_and_needs_torch(counting, tmp_path):
    plain = random_policy("CartPole-v1", tmp_path / "plain")
    for path, version in ((plain, 1), (counting / "policy.safetensors", 2)):
        with safe_open(path, "np") as file:
            about = json.loads(file.metadata()["demograft"])
        assert (about["format_version"], "student" in about["architecture"]) == (
            version,
            version > 1,
        )
    code = f"import demograft, sys; demograft.load_policy({str(plain)!r}).predict([0, 0, 0, 0])"
    run("python", "-c", f"{code}; assert 'torch' not in sys.modules")


@pytest.mark.slow
def test_bytes_depend_on_the_seed_and_not_on_workers_or_interruptions(shown, tmp_path, monkeypatch):
    monkeypatch.setattr(buffer, "MOST_FRAMES", 1)  # so that the rows have to stream
    monkeypatch.setattr(buffer, "REUSE", 0.5)
    monkeypatch.setattr(offline, "STEPS_PER_ROUND", 25)
    options = {"demos": shown[0] / "demos", "cameras": ["small"], "chunk": 2, "steps": 60, **SMALL}
    demograft.train("bc", out=tmp_path / "whole", **options)
    demograft.train("bc", out=tmp_path / "other", seed=1, **options)
    stop_after_each_checkpoint(monkeypatch)
    while not (tmp_path / "broken").exists():
        with contextlib.suppress(KeyboardInterrupt):
            demograft.train("bc", out=tmp_path / "broken", **options | {"workers": 2})
    whole, broken, other = (contents(tmp_path / each) for each in ("whole", "broken", "other"))
    assert whole == broken
    assert whole["policy.safetensors"] != other["policy.safetensors"]


@hypothesis.settings(max_examples=8)
@given(st.lists(st.integers(1, 200), min_size=1, max_size=9), st.integers(1, 4), st.data())
def test_the_buffer_is_bounded_and_passes_over_every_row_with_weight(
    tmp_path_factory, lengths, chunk, data
):
    step, row = np.concatenate([*map(np.arange, lengths)]), np.arange(sum(lengths))
    kept = [True, *(data.draw(st.booleans()) for _ in lengths[1:])]
    rows = {"row": row, "step": step, "weight": np.repeat(kept, lengths) * 1.0}
    rows |= dict.fromkeys(("observation", "action"), row[:, None])
    batches = [{k: v[a:b] for k, v in rows.items()} for a, b in pairwise([*row[::333], None])]
    senses = Senses(cameras={}, view=None, image_size=16, state=[0], chunk=chunk)
    path, left = tmp_path_factory.mktemp("rows") / "rows", np.repeat(lengths, lengths) - step
    with path.open("wb") as file, ThreadPoolExecutor(1) as pool, pytest.MonkeyPatch.context() as m:
        m.setattr(buffer, "MOST_BYTES", 1)
        stream = buffer.ShuffleBuffer(
            StoredRows(batches, None, senses, file), 6 * len(row), 0, pool
        )
        drawn = set()
        for progress in np.linspace(0, 1, 40):
            stream.advance(progress)
            seen, labels, *_ = stream.draw(np.random.default_rng(0), 4000)
            own = seen[:, :1].astype(int)
            due = np.where(np.arange(chunk) < left[own], own + np.arange(chunk), np.nan)
            np.testing.assert_array_equal(labels[..., 0], due)
            assert len(set(own.ravel())) <= buffer.LEAST_ROWS
            drawn.update(own.ravel())
    assert drawn == set(row[rows["weight"] > 0])


def test_frames_stay_with_their_rows(shown, tmp_path):
    folder, rows, _ = shown
    senses = Senses(cameras={"small": (8, 8)}, view=None, image_size=16, state=[], chunk=1)
    batch = rows | {"row": np.arange(600), "step": np.arange(600), "weight": np.arange(600) % 3}
    with (tmp_path / "rows").open("wb") as file:
        read = StoredRows([batch], open_frames(folder / "demos"), senses, file).read(140, 210)
    assert np.array_equal(read.frames[0], bars(read.observation[:, 2], 8, 8))
    assert len(read.weight) == np.count_nonzero(batch["weight"][140:210])


def test_two_threads_may_open_one_video_at_once(shown, monkeypatch):
    frames, both, hash_path = open_frames(shown[0] / "demos"), Barrier(2), stored_frames.hash_path
    monkeypatch.setattr(
        stored_frames, "hash_path", lambda path: (both.wait(60), hash_path(path))[1]
    )
    with ThreadPoolExecutor(2) as pool:
        read = [*pool.map(lambda row: frames.read("small", row, row + 9), (0, 9))]
    assert np.array_equal(np.concatenate(read), shown[2]["small"][:18])


@given(st.tuples(*[st.integers(1, 12)] * 4))
def test_shrinking_takes_the_mean_of_each_area(sides):
    frame = np.random.default_rng(0).integers(256, size=(*sides[:2], 3), dtype=np.uint8)
    height, width = sides[2:]
    fine = frame.repeat(height, 0).repeat(width, 1).reshape(height, sides[0], width, sides[1], 3)
    assert np.array_equal(shrink(frame, (height, width)), np.rint(fine.mean((1, 3))))


def test_every_tensor_of_the_loss_is_on_the_models_device(shown, counting):
    """The meta device stands in for a GPU: it too refuses to be mixed with tensors on the CPU."""
    for path, frames in ((shown[0] / "bc", [np.zeros((4, 12, 32, 3), np.uint8)]), (counting, [])):
        student = demograft.load_policy(path)
        model = StudentModel(student, np.zeros(2), np.ones(2), 0.1).to("meta")
        labels = np.zeros((4, student.senses.chunk, 2))
        rows = Examples(np.zeros((4, student.task.observation_size)), labels, np.ones(4), frames)
        assert model(rows, np.random.default_rng(0), torch.float32).value.is_meta
