"""The process that `video` starts: it draws the poses that it is sent, and feeds them to ffmpeg."""

import math
import pickle
import subprocess
import sys
from pathlib import Path

import mujoco
import numpy as np
from PIL import Image, ImageDraw

from demograft.evaluation.scene import Scene, aim, pose
from demograft.trajectories.schema import Rows

MOST_FRAMES_A_SECOND = 25
COSTLY = (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION)


def film(scene: Scene, tiles: list[tuple[str, Rows]], width: int, out: Path, mark: str) -> int:
    """Write the video and count its frames. An episode that has ended keeps its last picture."""
    height, columns = width * 3 // 4, math.ceil(math.sqrt(len(tiles)))
    size = columns * width, math.ceil(len(tiles) / columns) * height
    every = math.ceil(round(1 / (MOST_FRAMES_A_SECOND * scene.step_seconds), 6))
    steps = range(0, max(len(poses["qpos"]) for _, poses in tiles), every)
    scene.model.vis.global_.offwidth, scene.model.vis.global_.offheight = width, height
    scene.model.vis.quality.shadowsize = scene.model.vis.quality.offsamples = 0
    command = [
        "ffmpeg", "-y", "-loglevel", "error", "-f", "rawvideo", "-pix_fmt", "rgb24",
        "-s", "{}x{}".format(*size), "-r", f"{1 / (every * scene.step_seconds):.6f}", "-i", "-",
        "-pix_fmt", "yuv420p", "-threads", "1", "-movflags", "+faststart",
        "-metadata", f"comment={mark}", "-f", "mp4", f"file:{out}",
    ]  # fmt: skip
    data, camera, frame = mujoco.MjData(scene.model), mujoco.MjvCamera(), Image.new("RGB", size)
    with mujoco.Renderer(scene.model, height, width) as renderer:
        print("drawing", flush=True)
        with subprocess.Popen(command, stdin=subprocess.PIPE) as encoder:
            assert encoder.stdin is not None
            for step in steps:
                for place, (caption, poses) in enumerate(tiles):
                    if step < (length := len(poses["qpos"])) + every - 1:
                        pose(scene, data, poses, min(step, length - 1))
                        renderer.update_scene(data, aim(camera, scene))
                        renderer.scene.flags[np.array(COSTLY, int)] = False
                        corner = place % columns * width, place // columns * height
                        frame.paste(_captioned(renderer.render(), caption), corner)
                encoder.stdin.write(frame.tobytes())
    if encoder.returncode:
        sys.exit(encoder.returncode)
    return len(steps)


def _captioned(pixels: np.ndarray, caption: str) -> Image.Image:
    image = Image.fromarray(pixels)
    draw, size = ImageDraw.Draw(image, "RGBA"), max(10, image.width // 24)
    *_, right, bottom = draw.textbbox((6, 4), caption, font_size=size)
    draw.rectangle((0, 0, right + 6, bottom + 4), fill=(0, 0, 0, 160))
    draw.text((6, 4), caption, "white", font_size=size)
    draw.rectangle((0, 0, image.width, image.height), outline="white")
    return image


if __name__ == "__main__":
    print(film(*pickle.load(sys.stdin.buffer)))
