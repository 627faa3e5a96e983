"""A table's videos and their index."""

import json
from contextlib import closing

import filmed
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from demograft import DemograftError
from demograft.trajectories import filming
from demograft.trajectories.frames import (
    FRAMES,
    INDEX,
    Clip,
    Frames,
    camera_name,
    open_frames,
    write_index,
)
from demograft.trajectories.packets import Packets
from demograft.trajectories.video import open_video

IMAGES = np.random.default_rng(0).integers(256, size=(110, 7, 9, 3), dtype=np.uint8)
CAMERA = "../any name"


def write(table):
    (table / FRAMES).mkdir()
    (table / FRAMES / "0.mp4").write_bytes(filmed.encode_video([IMAGES[:3], IMAGES[3:100]]))
    (table / FRAMES / "1.mp4").write_bytes(filmed.encode_video([IMAGES[95:]]))
    clips = [Clip(CAMERA, 100, 10, "1.mp4", 5), Clip(CAMERA, 0, 100, "0.mp4")]
    write_index(table, {CAMERA: (7, 9)}, clips, {"quality": "fast"})
    return table


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    return Frames(write(tmp_path_factory.mktemp("table")))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 110), st.integers(0, 110))
def test_any_rows_come_back_exactly(frames, one, other):
    start, stop = sorted((one, other))
    assert np.array_equal(frames.read(CAMERA, start, stop), IMAGES[start:stop])


def test_the_index_describes_the_frames(frames, tmp_path):
    assert (frames.cameras, frames.view) == ({CAMERA: (7, 9)}, {"quality": "fast"})
    assert frames.read(CAMERA, 98, 102, size=(4, 5)).shape == (4, 4, 5, 3)
    assert open_frames(tmp_path) is None


def test_videos_repeat_and_episodes_start_with_key_frames(tmp_path):
    still = np.zeros((5, 1, 1, 3), np.uint8)
    assert filmed.encode_video([IMAGES]) == filmed.encode_video([IMAGES])
    (tmp_path / "still.mp4").write_bytes(filmed.encode_video([still[:2], still[2:]]))
    with open_video(tmp_path / "still.mp4") as video:
        assert [frame.key_frame for frame in video.decode()] == [True, False, True, False, False]


def test_absent_cameras_and_rows_are_named(frames):
    with pytest.raises(DemograftError, match=r"no camera 'top'.*any name"):
        frames.read("top", 0, 1)
    with pytest.raises(DemograftError, match="shows 2 of rows 108 to 111"):
        frames.read(CAMERA, 108, 112)


def test_missing_and_damaged_videos_are_named(tmp_path):
    folder = write(tmp_path) / FRAMES
    (folder / "1.mp4").unlink()
    content = bytearray((folder / "0.mp4").read_bytes())
    content[2000] ^= 1
    (folder / "0.mp4").write_bytes(content)
    with pytest.raises(DemograftError, match=r"0\.mp4.*damaged"):
        Frames(tmp_path).read(CAMERA, 0, 1)
    with pytest.raises(DemograftError, match=r"1\.mp4: is missing"):
        Frames(tmp_path).read(CAMERA, 100, 101)


@pytest.mark.parametrize(("old", "new"), [("0.mp4", "../0.mp4"), ('version": 1', 'version": 2')])
def test_an_index_from_elsewhere_or_later_is_refused(tmp_path, old, new):
    index = write(tmp_path) / FRAMES / INDEX
    index.write_text(json.dumps(json.loads(index.read_text())).replace(old, new))
    with pytest.raises(DemograftError, match=r"index\.json"):
        Frames(tmp_path)


@pytest.mark.parametrize("codec", filmed.LOSSY)
def test_lossy_video_is_cut_to_any_rows_and_then_cut_again(codec, tmp_path, monkeypatch):
    monkeypatch.setattr(filming, "FILE_SECONDS", 1)
    filmed.lossy_video(tmp_path / "whole.mp4", np.arange(60), codec)
    packets, rng = Packets(tmp_path / "whole.mp4"), np.random.default_rng(0)
    for trial in range(4):
        rows = np.flatnonzero(np.repeat(rng.random(15) < 0.5, 4) ^ (rng.random(60) < 0.1))
        with closing(filming.FrameWriter(tmp_path / str(trial))) as writer:
            writer.copy("top", packets, filming.taken([Clip("top", 0, 60, "")], rows)[""])
        writer.write_index(None)
        kept = np.flatnonzero(rng.random(len(rows)) < 0.7)
        filming.copy_frames(Frames(tmp_path / str(trial)), kept, tmp_path / f"{trial}-again")
        images = Frames(tmp_path / f"{trial}-again").read("top", np.int64(0), len(kept))
        assert np.array_equal(filmed.numbers_in(images), rows[kept])


@pytest.mark.parametrize(
    "name", ["observation.images.top", "obs/top_image", "top_rgb", "obs/sensor_data/top/rgb", "top"]
)
def test_a_camera_has_a_short_name(name):
    assert camera_name(name) == "top"
