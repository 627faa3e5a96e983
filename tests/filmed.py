"""Datasets whose every frame shows the number that its row's observation starts with."""

import io
import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import av
import h5py
import numpy as np
import pandas as pd
import writers
import zarr
from gymnasium import spaces
from PIL import Image

from demograft.trajectories.video import VideoWriter

BITS, FPS = 10, 10
# LeRobot's default; frames that are stored out of order; key frames that are no fresh start.
LOSSY = {
    "av1": ("libsvtav1", {"g": "2", "preset": "12", "svtav1-params": "lp=1"}),
    "reordered": ("libx264", {"x264-params": "keyint=7:scenecut=0:b-adapt=0:bframes=3"}),
    "open": ("libx264", {"x264-params": "keyint=7:scenecut=0:b-adapt=0:bframes=3:open-gop=1"}),
}


def encode_video(episodes):
    """A table's video of these episodes' frames, one after another."""
    with VideoWriter(file := io.BytesIO()) as writer:
        for images in episodes:
            writer.add(images)
    return file.getvalue()


def pictures(numbers, height=33):
    """A stripe for each bit, which lossy video keeps. The three channels differ."""
    bits = (np.int64(numbers)[..., None] >> np.arange(BITS)) & 1
    stripes = np.repeat(bits, 8, axis=-1)[..., None, :, None] * [200, 160, 120] + 20
    return np.repeat(stripes, height, axis=-3).astype(np.uint8)


def numbers_in(images):
    return (np.asarray(images)[:, 16, 4::8, 0] > 120) @ (1 << np.arange(BITS))


def episodes_of(lengths):
    """Each has one more observation than actions."""
    rng, episodes, first = np.random.default_rng(0), [], 1
    for length in lengths:
        action = rng.uniform(-1, 1, (length, 2))
        moved = np.cumsum(np.vstack([rng.normal(size=2) * 9, action]), axis=0)
        numbers, first = first + np.arange(length + 1), first + length + 1
        episodes.append({"obs": np.column_stack([numbers, moved]), "action": action})
    return [each | {"images": pictures(each["obs"][:, 0])} for each in episodes]


def steps(episodes):
    """All the rows, without the final observations."""
    cut = [{name: each[name][: len(each["action"])] for name in each} for each in episodes]
    rows = {name: np.concatenate([each[name] for each in cut]) for name in cut[0]}
    lengths = [len(each["action"]) for each in episodes]
    return rows | {"episode": np.repeat(np.arange(len(lengths)), lengths)}


def encoded(image, format="PNG"):
    Image.fromarray(image).save(file := io.BytesIO(), format)
    return file.getvalue()


def robomimic(episodes, path):
    with h5py.File(path, "w") as file:
        for number, each in enumerate(episodes):
            demo = file.create_group(f"data/demo_{number}")
            demo.attrs["model_file"] = f'<mujoco model="é{number}"/>'
            demo["actions"], demo["states"] = each["action"], each["obs"][:-1] + 0.5
            for group, rows in (("obs", slice(-1)), ("next_obs", slice(1, None))):
                demo[f"{group}/joints"] = each["obs"][rows]
                demo[f"{group}/top_image"] = each["images"][rows]
        names = np.array([f"demo_{number}".encode() for number in range(len(episodes))])
        file["mask/valid"], file["mask/train"], file["mask/even"] = names[:1], names[1:], names[::2]
    return path


def maniskill(episodes, path):
    with h5py.File(path, "w") as file:
        for number, each in enumerate(episodes):
            arrays = {"obs/agent": each["obs"], "obs/sensor_data/top/rgb": each["images"]}
            arrays["obs/sensor_param/top/intrinsic_cv"] = np.ones((len(each["obs"]), 3, 3))
            file.create_group(f"traj_{number}").update(arrays | {"actions": each["action"]})
    return path


def aloha(episodes, path):
    """A file for each episode, with JPEG files that are padded to one length."""
    path.mkdir()
    for number, each in enumerate(episodes):
        files = np.array([encoded(image, "JPEG") for image in each["images"][:-1]], "S4000")
        arrays = {"observations/qpos": each["obs"][:-1], "action": each["action"]}
        arrays["observations/images/top"] = files.view(np.uint8).reshape(len(files), -1)
        writers.hdf5(path / f"episode_{number}.hdf5", **arrays)
    return path


def replay_buffer(episodes, path):
    """Diffusion Policy's PushT keeps floats from 0 to 255."""
    rows, group = steps(episodes), zarr.open_group(path, mode="w", zarr_format=2)
    group["data/state"], group["data/action"] = rows["obs"], rows["action"]
    group["data/top_img"] = np.float32(rows["images"])
    group["meta/episode_ends"] = np.cumsum(np.bincount(rows["episode"]))
    return path


def channels_first(episodes, path):
    rows = steps(episodes)
    images = np.moveaxis(rows.pop("images"), 3, 1) / np.float32(255)
    return writers.npz(path, **rows, top_rgb=images)


def pickled(episodes, path):
    listed = [
        {
            "obs": [{"joints": a, "top_image": b} for a, b in zip(each["obs"], each["images"])],
            "actions": each["action"],
        }
        for each in episodes
    ]
    path.write_bytes(pickle.dumps(listed))
    return path


def minari(episodes, path, data_format="hdf5", **options):
    joints, top = spaces.Box(-np.inf, np.inf, (3,), float), spaces.Box(0, 255, (33, 80, 3), "u1")
    path.mkdir()
    both = spaces.Dict(joints=joints, top=top), spaces.Box(-1, 1, (2,), float)
    storage = writers.MinariStorage.new(path / "data", *both, data_format=data_format, **options)
    for number, each in enumerate(episodes):
        last = np.arange(size := len(each["action"])) == size - 1
        seen = {"joints": each["obs"], "top": each["images"]}
        flags = {"terminations": last & False, "truncations": last, "rewards": np.zeros(size)}
        buffer = writers.EpisodeBuffer(number, observations=seen, actions=each["action"], **flags)
        storage.update_episodes([buffer])
    return path


def minari_arrow(episodes, path):
    return minari(episodes, path, "arrow", jpeg_encoding=False)


def parquet(episodes, path):
    rows = steps(episodes)
    files = [{"bytes": encoded(image), "path": None} for image in rows.pop("images")]
    pd.DataFrame({k: list(v) for k, v in rows.items()} | {"top": files}).to_parquet(path)
    return path


def lossy_video(path, numbers, codec):
    path.parent.mkdir(parents=True, exist_ok=True)
    # Under root, SVT-AV1 makes the thread that calls it real-time for good, so it gets its own.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(_encode, path, numbers, codec).result()


def _encode(path, numbers, codec):
    with av.open(path, "w") as container:
        stream = container.add_stream(LOSSY[codec][0], FPS, LOSSY[codec][1])
        stream.height, stream.width, stream.codec_context.thread_count = 64, 8 * BITS, 1
        for number, image in enumerate(pictures(numbers, 64)):
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame.pts, frame.time_base = number, Fraction(1, FPS)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def lerobot(episodes, path, version="v3.0", codec=None):
    """Without a `codec`, the images are in the Parquet file. Version 3 has two episodes in each
    video, and a frame between them that no row has."""
    rows, key = steps(episodes), "observation.images.top"
    table = pd.DataFrame({"observation.state": list(rows["obs"]), "action": list(rows["action"])})
    table["episode_index"] = rows["episode"]
    table["frame_index"] = table.groupby("episode_index").cumcount()
    table["timestamp"] = np.float32(table["frame_index"] / FPS)
    features = {k: {"dtype": "float32", "shape": np.shape(table[k][0]) or [1]} for k in table}
    features[key] = {"dtype": "video" if codec else "image", "shape": [64, 80, 3]}
    info = {"codebase_version": version, "fps": FPS, "features": features}
    for folder in ("meta/episodes/chunk-000", "data/chunk-000"):
        (path / folder).mkdir(parents=True)
    if codec is None:
        table[key] = [{"bytes": encoded(image), "path": "frame.png"} for image in rows["images"]]
    elif version == "v2.1":
        pattern = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
        for number, each in enumerate(episodes):
            name = pattern.format(episode_chunk=0, video_key=key, episode_index=number)
            lossy_video(path / name, each["obs"][:-1, 0], codec)
    else:
        pattern, listed = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4", []
        for file, first in enumerate(range(0, len(episodes), 2)):
            pair, name = episodes[first : first + 2], pattern.replace("{video_key}", key)
            numbers = np.concatenate([each["obs"][:, 0] for each in pair])
            lossy_video(path / name.format(chunk_index=0, file_index=file), numbers, codec)
            for start, each in zip((0, len(pair[0]["obs"])), pair):
                listed.append((0, file, start / FPS, (start + len(each["action"])) / FPS))
        names = ("chunk_index", "file_index", "from_timestamp", "to_timestamp")
        places = pd.DataFrame(listed, columns=[f"videos/{key}/{name}" for name in names])
        places = places.reset_index(names="episode_index")
        places.to_parquet(path / "meta/episodes/chunk-000/file-000.parquet")
    table.to_parquet(path / "data/chunk-000/file-000.parquet")
    (path / "meta/info.json").write_text(json.dumps(info | {"video_path": codec and pattern}))
    return path


def lerobot_av1(episodes, path):
    return lerobot(episodes, path, "v3.0", "av1")


def lerobot_open_groups(episodes, path):
    return lerobot(episodes, path, "v3.0", "open")


def lerobot_reordered(episodes, path):
    return lerobot(episodes, path, "v3.0", "reordered")


def lerobot_2(episodes, path):
    return lerobot(episodes, path, "v2.1", "reordered")


EXACT = [
    robomimic,
    maniskill,
    replay_buffer,
    channels_first,
    pickled,
    minari_arrow,
    parquet,
    lerobot,
]
LOSSY_FILES = [aloha, minari, lerobot_av1, lerobot_open_groups, lerobot_reordered, lerobot_2]
