"""A dataset's frames, models and filter keys stay with their rows, from `load` to `export`."""

import json
import shutil

import av
import filmed
import h5py
import numpy as np
import pandas as pd
import pytest
import writers
from filmed import episodes_of, numbers_in, pictures
from helpers import contents, loaded, matrix
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import demograft
from demograft import DemograftError
from demograft.curation.excerpt import Excerpt
from demograft.curation.spans import Spans
from demograft.formats import images
from demograft.trajectories import filming
from demograft.trajectories.frames import Frames, open_frames
from demograft.trajectories.reader import Table

EPISODES = episodes_of([12, 9, 17])
KEY = "observation.images.top"


def numbered(table):
    """The rows' numbers, once each row's frame is found to show its own."""
    numbers = matrix(pd.read_parquet(table)["observation"])[:, 0]
    shown = numbers_in(Frames(table).read("top", 0, len(numbers)))
    np.testing.assert_array_equal(shown, numbers)
    return shown


def lerobot_frames(folder, key=KEY):
    """Each row's frame, found by its time as LeRobot does."""
    info, rows = (
        json.loads((folder / "meta/info.json").read_text()),
        pd.read_parquet(folder / "data"),
    )
    for each in pd.read_parquet(folder / "meta/episodes").to_dict("records"):
        place = {name: each[f"videos/{key}/{name}"] for name in ("chunk_index", "file_index")}
        with av.open(folder / info["video_path"].format(video_key=key, **place)) as video:
            frames = {round(e.time, 3): e.to_ndarray(format="rgb24") for e in video.decode()}
        for time in rows["timestamp"][each["dataset_from_index"] : each["dataset_to_index"]]:
            yield frames[round(each[f"videos/{key}/from_timestamp"] + time, 3)]


@pytest.mark.parametrize("write", filmed.EXACT + filmed.LOSSY_FILES)
def test_every_kind_of_file_brings_its_frames(write, tmp_path):
    path = write(EPISODES, tmp_path / "file")
    demograft.load(path, out=tmp_path / "table", shift_actions=0)
    numbers = numbered(tmp_path / "table")
    assert list(Frames(tmp_path / "table").cameras) == ["top"]
    np.testing.assert_array_equal(numbers, filmed.steps(EPISODES)["obs"][:, 0])
    if write in filmed.EXACT:
        frames = Frames(tmp_path / "table").read("top", 0, len(numbers))
        np.testing.assert_array_equal(frames, pictures(numbers))


@pytest.mark.slow
@pytest.mark.parametrize("write", [filmed.robomimic, filmed.lerobot_reordered])
@settings(max_examples=3, phases=[Phase.generate])
@given(
    lengths=st.lists(st.integers(6, 16), min_size=2, max_size=3),
    shift=st.integers(-2, 2),
    seed=st.integers(0, 1000),
)
def test_a_frame_stays_with_its_row(write, tmp_path_factory, monkeypatch, lengths, shift, seed):
    """Through a merge, a repair that drops rows, a trim, a second load and both exports."""
    monkeypatch.setattr(filming, "FILE_SECONDS", 1)
    folder, rng = tmp_path_factory.mktemp("filmed"), np.random.default_rng(seed)
    episodes = episodes_of(lengths * 2)
    files = [write(episodes[n::2], folder / f"file{n}") for n in range(2)]
    shifts = {"file0": shift, "file1": 0}
    demograft.load(files, out=folder / "table", shift_actions=shifts, accept_mismatch=True)
    numbers, spans = numbered(folder / "table"), Spans(table := Table(folder / "table"))
    assert len(numbers) == 2 * sum(lengths) - abs(shift) * len(lengths)

    start, stop = np.sort(rng.integers(spans.length + 1, size=(2, len(spans))), axis=0)
    start[0], stop[0] = 1, spans.length[0]
    (excerpt := Excerpt(spans, start, stop)).write(folder / "cut", table.metadata)
    numbers = numbers[excerpt.kept()]
    np.testing.assert_array_equal(numbered(folder / "cut"), numbers)
    demograft.load(folder / "cut", out=folder / "again", shift_actions=0)
    np.testing.assert_array_equal(numbered(folder / "again"), numbers)

    demograft.export(folder / "again", format="lerobot", out=folder / "lerobot", fps=25)
    np.testing.assert_array_equal(numbers_in(list(lerobot_frames(folder / "lerobot"))), numbers)
    demograft.export(folder / "again", format="robomimic", out=folder / "robomimic")
    for name in ("lerobot", "robomimic"):
        demograft.load(folder / name, out=folder / "back", shift_actions=0)
        np.testing.assert_array_equal(numbered(folder / "back"), numbers)


@pytest.mark.parametrize("layout", ["episodes", "environments", "flat"])
def test_frames_follow_rows_that_are_put_in_order(layout, tmp_path):
    episodes = episodes_of([40] * 3)
    arrays = {k: np.stack([each[k][:40] for each in episodes]) for k in episodes[0]}
    arrays["obs"][..., 0] += 200 * np.arange(3)[:, None]
    arrays |= {"top_image": pictures(arrays["obs"][..., 0]), "reward": np.ones((3, 40))}
    del arrays["images"]
    due = arrays["obs"][..., 0].ravel()
    if layout != "episodes":
        arrays = {name: each.swapaxes(0, 1) for name, each in arrays.items()}
    if layout == "flat":
        arrays = {name: each.reshape(120, *each.shape[2:]) for name, each in arrays.items()}
    demograft.load(writers.hdf5(tmp_path / "file", **arrays), out=tmp_path / "table")
    np.testing.assert_array_equal(numbered(tmp_path / "table"), due)


def test_select_keeps_the_frames_models_and_filter_keys_of_its_episodes(tmp_path):
    episodes = episodes_of([12, 9, 17, 8, 10])
    demograft.load(filmed.robomimic(episodes, tmp_path / "file"), out=tmp_path / "table")
    demograft.select(tmp_path / "table", out=tmp_path / "kept", drop=["demo_1"])
    assert len(list((tmp_path / "kept/_models").iterdir())) == 4
    demograft.export(tmp_path / "kept", format="robomimic", out=tmp_path / "out", state=[2, 0])
    with h5py.File(tmp_path / "out") as file, h5py.File(tmp_path / "file") as source:
        for new, old in enumerate([0, 2, 3, 4]):
            ours, theirs = file[f"data/demo_{new}"], source[f"data/demo_{old}"]
            assert ours.attrs["model_file"] == theirs.attrs["model_file"]
            for name in ("obs/top_image", "next_obs/top_image", "states"):
                np.testing.assert_array_equal(ours[name], theirs[name])
            np.testing.assert_array_equal(ours["obs/proprio"], ours["obs/joints"][:][:, [2, 0]])
        masks = {k: [int(name[5:]) for name in v] for k, v in file["mask"].items()}
    assert masks == {"valid": [0], "train": [1, 2, 3], "even": [0, 1, 3]}

    demograft.select(tmp_path / "table", out=tmp_path / "split", held_out=0.3)
    parts = [numbered(tmp_path / name) for name in ("split", "split/_held_out")]
    assert sorted(np.concatenate(parts)) == list(numbered(tmp_path / "table"))
    shutil.rmtree(tmp_path / "kept/_models")
    with pytest.raises(DemograftError, match="lacks the model_file"):
        demograft.export(tmp_path / "kept", format="robomimic", out=tmp_path / "no")


def test_lossy_video_is_neither_decoded_again_nor_inflated(tmp_path):
    path = filmed.lerobot_av1(EPISODES, tmp_path / "file")
    demograft.load(path, out=tmp_path / "table")
    demograft.select(tmp_path / "table", out=tmp_path / "kept", drop=[0])
    demograft.export(tmp_path / "kept", format="lerobot", out=(out := tmp_path / "out"))
    np.testing.assert_array_equal(list(lerobot_frames(out)), list(lerobot_frames_of(path))[12:])
    sizes = [sum(each.stat().st_size for each in top.rglob("*.mp4")) for top in (out, path)]
    assert sizes[0] < sizes[1]
    info = json.loads((out / "meta/info.json").read_text())
    assert (info["fps"], info["features"][KEY]["info"]["video.codec"]) == (filmed.FPS, "av1")
    demograft.load(path, out=tmp_path / "second")
    assert contents(tmp_path / "second") == contents(tmp_path / "table")


def lerobot_frames_of(path):
    """Those of the rows of `filmed.lerobot`, straight from its videos."""
    due = set(filmed.steps(EPISODES)["obs"][:, 0])
    for file in sorted(path.rglob("*.mp4")):
        with av.open(file) as video:
            frames = [each.to_ndarray(format="rgb24") for each in video.decode()]
        yield from (each for each, number in zip(frames, numbers_in(frames)) if number in due)


def test_rows_that_were_cut_from_a_lerobot_dataset_find_their_frames_by_time(tmp_path):
    path = filmed.lerobot_2(EPISODES, tmp_path / "file")
    rows = pd.read_parquet(part := path / "data/chunk-000/file-000.parquet")
    rows = rows[rows["frame_index"] >= 3].assign(frame_index=rows["frame_index"] - 3)
    rows.to_parquet(part, index=False)
    demograft.load(path, out=tmp_path / "table")
    assert len(numbered(tmp_path / "table")) == len(rows)


def test_lerobot_gets_the_statistics_of_the_images_and_no_more_than_the_state(tmp_path):
    demograft.load(filmed.maniskill(EPISODES, tmp_path / "file"), out=tmp_path / "table")
    demograft.export(tmp_path / "table", format="lerobot", out=tmp_path / "out", state=[1], fps=5)
    rows, due = pd.read_parquet(tmp_path / "out/data"), filmed.steps(EPISODES)
    features = json.loads((tmp_path / "out/meta/info.json").read_text())["features"]
    assert {name for name in features if name.startswith("obs")} == {"observation.state", KEY}
    assert features[KEY]["shape"] == [33, 80, 3]
    np.testing.assert_array_equal(rows["observation.state"], np.float32(due["obs"][:, 1]))
    np.testing.assert_array_equal(list(lerobot_frames(tmp_path / "out")), due["images"])
    found = json.loads((tmp_path / "out/meta/stats.json").read_text())[KEY]
    for name in ("mean", "std", "min", "max"):
        value = getattr(np, name)(due["images"] / 255, axis=(0, 1, 2))
        np.testing.assert_allclose(found[name], value.reshape(3, 1, 1))
    again = loaded(tmp_path / "out", tmp_path / "again", None)
    np.testing.assert_array_equal(matrix(again["observation"]), np.float32(due["obs"]))
    with pytest.raises(DemograftError, match="state: there is no column 3"):
        demograft.export(tmp_path / "table", format="lerobot", out=tmp_path / "no", state=[3])


def test_minari_keeps_the_frames_and_flat_formats_say_that_they_do_not(tmp_path, caplog):
    demograft.load(filmed.minari_arrow(EPISODES, tmp_path / "file"), out=tmp_path / "table")
    demograft.export(tmp_path / "table", format="minari", out=tmp_path / "minari")
    demograft.load(tmp_path / "minari", out=tmp_path / "again")
    np.testing.assert_array_equal(numbered(tmp_path / "again"), numbered(tmp_path / "table"))
    for format in ("csv", "d4rl"):
        demograft.export(tmp_path / "table", format=format, out=tmp_path / format)
        assert f"{format} holds no images, so the cameras 'top' are left out" in caplog.text


def test_an_audit_decodes_nothing(tmp_path, monkeypatch):
    paths = [
        write(EPISODES, tmp_path / write.__name__) for write in (filmed.aloha, filmed.lerobot_2)
    ]
    monkeypatch.delattr(images.ImageArray, "read")
    monkeypatch.delattr(av, "open")
    for path in paths:
        assert "as 'top'" in json.dumps(demograft.audit(path))


@pytest.mark.parametrize("fault", ["absent", "pointer", "cut short", "playlist"])
def test_a_video_that_cannot_be_had_stops_the_export_of_its_episode(fault, tmp_path, caplog):
    path = filmed.lerobot_2(EPISODES, tmp_path / "file")
    video = next(path.rglob("episode_000001.mp4"))
    spoiled = {
        "pointer": b"version https://git-lfs.github.com/spec/v1\n",
        "cut short": video.read_bytes()[:-300],
        "playlist": b"ffconcat version 1.0\nfile episode_000000.mp4\n",
    }
    video.unlink() if fault == "absent" else video.write_bytes(spoiled[fault])
    assert len(loaded(path, tmp_path / "table", None)) == 38
    assert "episode_000001.mp4" in caplog.text
    assert str(tmp_path) not in Table(tmp_path / "table").metadata.model_dump_json()
    with pytest.raises(DemograftError, match=r"'top' \(in file, .*episode_000001\.mp4.*--allow-"):
        demograft.export(tmp_path / "table", format="lerobot", out=tmp_path / "out")
    demograft.export(tmp_path / "table", format="lerobot", out=tmp_path / "out", allow_missing=True)
    assert not (tmp_path / "out/videos").exists()
    demograft.select(tmp_path / "table", out=tmp_path / "kept", drop=[1])
    demograft.export(tmp_path / "kept", format="lerobot", out=tmp_path / "out")
    assert len(list(lerobot_frames(tmp_path / "out"))) == 29


def test_no_video_is_read_outside_its_dataset(tmp_path):
    path = filmed.lerobot_2(EPISODES, tmp_path / "file")
    info = json.loads((path / "meta/info.json").read_text())
    (path / "videos").rename(tmp_path / "videos")
    info["video_path"] = f"../{info['video_path']}"
    (path / "meta/info.json").write_text(json.dumps(info))
    assert "leads out of the dataset" in json.dumps(demograft.load(path, out=tmp_path / "table"))
    assert open_frames(tmp_path / "table") is None


@pytest.mark.parametrize(
    ("name", "shape", "kind", "cause"),
    [
        ("wrist_depth", (38, 8, 8, 1), np.float32, "no 8-bit colour"),
        ("wrist_image", (19, 8, 8, 3), np.uint8, "not have one frame for each row"),
        ("wrist_image", (38, 8, 8, 4), np.uint8, "no 8-bit colour"),
    ],
)
def test_what_cannot_be_carried_is_named(name, shape, kind, cause, tmp_path, caplog):
    rows = filmed.steps(EPISODES)
    rows |= {"top_image": rows.pop("images"), name: np.ones(shape, kind)}
    demograft.load(writers.hdf5(tmp_path / "file", **rows), out=tmp_path / "table")
    assert cause in caplog.text
    options = {"format": "robomimic", "out": tmp_path / "out"}
    with pytest.raises(DemograftError, match=f"'wrist.*{cause}"):
        demograft.export(tmp_path / "table", **options)
    demograft.export(tmp_path / "table", **options, allow_missing=True)
    with h5py.File(tmp_path / "out") as file:
        assert set(file["data/demo_0/obs"]) == {"flat", "top_image"}


def test_large_arrays_of_other_numbers_are_no_cameras(tmp_path):
    rows = filmed.steps(EPISODES) | {
        "bodies": np.ones((38, 30, 13)),
        "tips": np.ones((38, 2, 5, 3)),
    }
    del rows["images"]
    report = demograft.load(writers.hdf5(tmp_path / "file", **rows), out=tmp_path / "table")
    assert "Not read: 'bodies', 'tips'" in json.dumps(report)
    assert "cameras" not in Table(tmp_path / "table").metadata.origin


def test_frames_are_not_lost_silently_in_a_merge_or_in_pandas(tmp_path):
    rows = filmed.steps(EPISODES)
    del rows["images"]
    files = [filmed.parquet(EPISODES, tmp_path / "seeing"), writers.npz(tmp_path / "blind", **rows)]
    table = loaded(files, tmp_path / "table", None)
    with pytest.raises(DemograftError, match="in blind, there is no such camera"):
        demograft.export(tmp_path / "table", format="lerobot", out=tmp_path / "out")

    table = loaded(files[0], tmp_path / "table", None)
    table[table["episode_id"] > 0].to_parquet(next((tmp_path / "table").glob("part*")))
    demograft.load(tmp_path / "table", out=tmp_path / "edited")
    with pytest.raises(DemograftError, match="saved apart from their table's _frames"):
        demograft.export(tmp_path / "edited", format="lerobot", out=tmp_path / "out")
