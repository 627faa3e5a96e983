"""Twenty steps of LeRobot's ACT and of robomimic's BC on the exports of a rendered table.

LeRobot also has to read back our frames, and we those of a video dataset that it writes. The two
run in an environment of their own, which needs no demograft:

    python -m venv trainers
    trainers/bin/pip install lerobot==0.4.4 h5py matplotlib tensorboard tensorboardX
    trainers/bin/pip install --no-deps robomimic==0.3.0
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import demograft
from demograft.trajectories.frames import Frames

STEPS, BATCH = 20, 4
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "WANDB_MODE": "disabled"}

VERSIONS = """
from importlib.metadata import version
print(", ".join(f"{n} {version(n)}" for n in ("lerobot", "robomimic", "torch", "av")))
"""
# Saves each camera's frames of the first rows of a dataset, as LeRobot decodes them.
READ = """
import sys
import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset
dataset = LeRobotDataset("local/read", sys.argv[1], video_backend="pyav")
rows = [dataset[n] for n in range(min(len(dataset), 300))]
frames = {key: np.stack([row[key] for row in rows]) for key in dataset.meta.video_keys}
frames = {key: np.uint8(np.rint(255 * each)).transpose(0, 2, 3, 1) for key, each in frames.items()}
np.savez(sys.argv[2], **frames)
"""
WRITE = """
import sys
import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset
vector = {"dtype": "float32", "shape": (2,), "names": None}
video = {"dtype": "video", "shape": (64, 96, 3), "names": ["height", "width", "channels"]}
features = {"observation.state": vector, "action": vector, "observation.images.top": video}
dataset = LeRobotDataset.create("local/written", 30, features, sys.argv[1], video_backend="pyav")
rng = np.random.default_rng(0)
for length in (21, 14, 33):
    state = np.float32(rng.normal(size=2))
    for step in range(length):
        image = np.uint8(rng.integers(256, size=(4, 6, 3))).repeat(16, 0).repeat(16, 1)
        action = np.float32(rng.normal(size=2) / 10)
        row = {"observation.state": state, "action": action, "observation.images.top": image}
        dataset.add_frame(row | {"task": "Drift."})
        state = state + action
    dataset.save_episode()
dataset.finalize()
"""
CONFIGURE = """
import json, sys
from robomimic.config import config_factory
config, given = config_factory("bc"), json.loads(sys.argv[1])
with config.values_unlocked():
    config.train.data, config.train.output_dir = given["data"], given["out"]
    config.train.batch_size, config.train.num_epochs, config.train.cuda = given["batch"], 1, False
    config.train.hdf5_cache_mode = "low_dim"
    config.train.hdf5_filter_key, config.train.hdf5_validation_filter_key = "train", "valid"
    config.experiment.validate, config.experiment.validation_epoch_every_n_steps = True, 2
    config.experiment.epoch_every_n_steps = given["steps"]
    config.experiment.rollout.enabled = config.experiment.save.enabled = False
    config.observation.modalities.obs.low_dim = ["proprio"]
    config.observation.modalities.obs.rgb = given["images"]
    rgb = config.observation.encoder.rgb
with config.unlocked():
    rgb.core_kwargs.update(feature_dimension=64, backbone_class="ResNet18Conv")
    rgb.core_kwargs.update(backbone_kwargs={"pretrained": False}, pool_class="SpatialSoftmax")
    rgb.core_kwargs.update(pool_kwargs={"num_kp": 32})
print(config.dump())
"""


def there(*arguments: object) -> str:
    """Run the other interpreter, and return all that it prints."""
    done = subprocess.run(
        [given.python.absolute(), *map(str, arguments)],
        env=os.environ | OFFLINE | {"HF_HOME": str(scratch / "cache")},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    if done.returncode:
        sys.exit(done.stdout)
    return done.stdout


def compare(what: str, dataset: Path, table: Path) -> None:
    """LeRobot's frames of `dataset` against ours of `table`."""
    there("-c", READ, dataset, scratch / "frames.npz")
    for key, theirs in np.load(scratch / "frames.npz").items():
        ours = Frames(table).read(key, 0, len(theirs))
        error = np.abs(theirs.astype(int) - ours).max()
        print(f"{what}: {len(theirs)} frames of {key} differ by at most {error} of 255")
        if error > 3:  # which is what two releases of FFmpeg may round colours apart by
            sys.exit("Those are other frames.")


def train_act(dataset: Path) -> None:
    options = {
        "dataset": {"repo_id": "local/ours", "root": dataset, "video_backend": "pyav"},
        "policy": {"type": "act", "device": "cpu", "push_to_hub": "false"},
        "wandb": {"enable": "false"},
    }
    options["policy"] |= {
        "pretrained_backbone_weights": "null",
        "chunk_size": 8,
        "n_action_steps": 8,
    }
    flags = [f"--{group}.{k}={v}" for group, some in options.items() for k, v in some.items()]
    flags += [f"--steps={STEPS}", f"--batch_size={BATCH}", "--log_freq=1", "--num_workers=0"]
    flags += ["--save_checkpoint=false", f"--output_dir={scratch / 'act'}"]
    said = there(given.python.absolute().with_name("lerobot-train"), *flags)
    if len(losses := [float(each) for each in re.findall(r" loss:(\S+)", said)]) != STEPS:
        sys.exit(said)
    print(f"lerobot-train, ACT: {len(losses)} steps, loss {losses[0]:g} to {losses[-1]:g}")


def train_robomimic(file: Path, cameras: list[str]) -> None:
    about = {"data": str(file), "out": str(scratch / "bc"), "batch": BATCH, "steps": STEPS}
    said = there("-c", CONFIGURE, json.dumps(about | {"images": [f"{n}_image" for n in cameras]}))
    (scratch / "config.json").write_text(said[said.index("{") :])
    said = there("-m", "robomimic.scripts.train", "--config", scratch / "config.json")
    # Its script exits with 0 after an error too.
    if "finished run successfully" not in said or f"{STEPS}/{STEPS}" not in said:
        sys.exit(said)
    train, valid = map(float, re.findall(r'"Loss": ([^,\s]+)', said))
    print(f"robomimic, BC: {STEPS} steps, mean loss {train:.3g}, and {valid:.3g} on mask/valid")


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("table", type=Path, help="from `render`, with two episodes or more")
parser.add_argument("python", type=Path, help="the other interpreter")
parser.add_argument("--state", type=int, nargs="+", default=[0, 1, 2, 3])
given = parser.parse_args()

with tempfile.TemporaryDirectory() as folder:
    scratch = Path(folder)
    print(there("-c", VERSIONS).strip())
    for format in ("lerobot", "robomimic"):
        demograft.export(given.table, format=format, out=scratch / format, state=given.state)
    train_act(scratch / "lerobot")
    train_robomimic(scratch / "robomimic", list(Frames(given.table).cameras))

    demograft.export(given.table, format="lerobot", out=scratch / "all", keep_failed=True)
    compare("our export", scratch / "all", given.table)
    there("-c", WRITE, scratch / "written")
    demograft.load(scratch / "written", out=scratch / "table", shift_actions=0)
    compare("LeRobot's dataset", scratch / "written", scratch / "table")
    demograft.select(scratch / "table", out=scratch / "kept", drop=[0])
    demograft.export(scratch / "kept", format="lerobot", out=scratch / "back")
    compare("a selection of it", scratch / "back", scratch / "kept")
