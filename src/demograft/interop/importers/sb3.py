"""Stable-Baselines3's zips of PPO, A2C, SAC, TD3 and DDPG, with their `VecNormalize` statistics.

The zip's `data` file holds pickles, which are never run. The plain text beside each is enough here.
"""

import json
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.base.limits import check_archive
from demograft.base.progress import log
from demograft.base.spec import TaskSpec
from demograft.interop.importers.assemble import Layer, activation_named, assemble, unsupported
from demograft.interop.importers.statistics import statistics_for
from demograft.interop.importers.torch_file import TorchFile
from demograft.policies.file import check_weights
from demograft.policies.policy import Policy

EXPORTED = "exported_policy.Standardise"  # the features extractor that `export-policy` writes
TD3_NOISE = 0.1  # the paper's, for a policy that was saved without any


def read(path: Path, task: TaskSpec, statistics_file: Path | None = None) -> Policy:
    with zipfile.ZipFile(path) as archive:
        check_archive(path, archive)
        data = json.loads(archive.read("data"))
        file = TorchFile(archive.read("policy.pth"), path)
    _require_plain(path, data, file.root, task)
    options: dict[str, Any] = {}

    def tensor(name: str) -> np.ndarray:
        return file.array(file.root[name])

    def layers(prefix: str) -> list[Layer]:
        """The linear layers named `prefix` or `prefix.0`, `prefix.2`, ..., activations between."""
        names = [n[:-7] for n in file.root if re.fullmatch(rf"{prefix}(\.\d+)?\.weight", n)]
        if names not in ([prefix], [f"{prefix}.{2 * place}" for place in range(len(names))]):
            raise unsupported(path, f"other layers than linear ones in {prefix}")
        return [(tensor(f"{name}.weight"), tensor(f"{name}.bias")) for name in names]

    log_std: Layer | np.ndarray | None
    if "action_net.weight" in file.root:
        body = layers("mlp_extractor.shared_net") + layers("mlp_extractor.policy_net")
        network, activation = body + layers("action_net"), "Tanh"
        log_std = tensor("log_std") if "log_std" in file.root else None
    elif "actor.log_std.weight" in file.root:
        network, activation = layers("actor.latent_pi") + layers("actor.mu"), "ReLU"
        log_std, options["bounding"] = layers("actor.log_std")[0], "tanh"
    elif "actor.mu.0.weight" in file.root:
        network, activation = layers("actor.mu"), "ReLU"
        log_std, options["bounding"] = _td3_log_std(data, len(network[-1][1])), "tanh_mean"
    else:
        raise unsupported(path, f"a policy from {data['policy_class'].get('__module__')}")
    if named := data.get("policy_kwargs", {}).get("activation_fn"):
        activation = _class_name(named)

    policy = assemble(
        path, task, network, log_std, activation=activation_named(activation, path), **options
    )
    if _extractor(data) == EXPORTED:
        own = "actor." * ("action_net.weight" not in file.root) + "features_extractor"
        mean, std, limit = (tensor(f"{own}.{name}") for name in ("mean", "std", "limit"))
        clip = float(limit[0])
    # Looked for last, so that a model of another task is refused as such.
    elif statistics := statistics_for(path, data, task, statistics_file):
        mean, std, clip = statistics.mean, statistics.std, statistics.clip
    else:
        return policy
    policy.architecture = policy.architecture.model_copy(update={"observation_clip": clip})
    policy.set_statistics(mean, std)
    check_weights(policy)
    return policy


def _extractor(data: Mapping[str, Any]) -> str:
    named = str(data.get("policy_kwargs", {}).get("features_extractor_class", "FlattenExtractor"))
    return EXPORTED if f"'{EXPORTED}'" in named else _class_name(named)


def _class_name(text: str) -> str:
    """ "<class 'torch.nn.ReLU'>" → "ReLU" """
    return str(text).rstrip("'>").rsplit(".", 1)[-1]


def _numbers(text: str) -> np.ndarray:
    return np.array(re.findall(r"[-+]?(?:\d+\.?\d*(?:e[-+]?\d+)?|inf)", text), np.float64)


def _require_plain(
    path: Path, data: Mapping[str, Any], tensors: Mapping[str, Any], task: TaskSpec
) -> None:
    extractor = _extractor(data)
    observations = _class_name(data["observation_space"][":type:"])
    module = data["policy_class"].get("__module__", "")
    problems = {
        "state-dependent exploration (gSDE)": data.get("use_sde"),
        "a recurrent network (LSTM)": any("lstm" in name for name in tensors),
        f"the features extractor {extractor}": extractor not in ("FlattenExtractor", EXPORTED),
        "a learned features extractor (CNN)": extractor != EXPORTED
        and any("features_extractor." in name for name in tensors),
        f"{observations} observations": observations != "Box",
        f"a policy class from {module}": not module.startswith(
            ("stable_baselines3.", "sb3_contrib.tqc.")
        ),
    }
    for what, present in problems.items():
        if present:
            raise unsupported(path, what)
    for name, ours in zip(("low", "high"), spaces.bounds(task.actions)):
        theirs = _numbers(data["action_space"].get(name, ""))
        if theirs.shape == ours.shape and not np.allclose(theirs, ours, atol=1e-5):
            raise DemograftError(
                f"{path}: was made for another task: its actions' {name} bound is {theirs}, and "
                f"{task.env} has {task.actions}. Check --env."
            )


def _td3_log_std(data: Mapping[str, Any], size: int) -> np.ndarray:
    noise = data.get("action_noise") or {}
    # Several environments wrap the noise, and only its description is then left.
    wrapped = re.search(r"sigma=(\[[^\]]*\]|[\d.e-]+)", noise.get("_base_noise", ""))
    sigma = _numbers(str(noise.get("_sigma") or (wrapped[1] if wrapped else "")))
    if not sigma.size:
        log.info("It was saved with no action noise, so sampled actions get σ = %s.", TD3_NOISE)
    return np.log(np.broadcast_to(sigma if sigma.size else TD3_NOISE, size).clip(1e-8))
