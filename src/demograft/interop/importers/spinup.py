"""Spinning Up's PyTorch saves of PPO and VPG: a whole pickled `MLPActorCritic`."""

from pathlib import Path
from typing import Any

from demograft.base.spec import TaskSpec
from demograft.base.unpickle import Stub
from demograft.interop.importers.assemble import activation_named, assemble, unsupported
from demograft.interop.importers.torch_file import TorchFile
from demograft.policies.policy import Policy

# The classes of `core.py`, wherever a user's copy of it was imported from.
ALLOWED = ("*.MLP*", "*.SquashedGaussianMLPActor", "torch.nn.modules.*")


def read(path: Path, task: TaskSpec) -> Policy:
    file = TorchFile(path.read_bytes(), path, ALLOWED)
    if not isinstance(file.root, Stub):
        raise unsupported(path, "a bare state dict, with no word on its activations")
    if not isinstance(file.root.state, dict) or "_modules" not in file.root.state:
        raise unsupported(path, "a bare tensor in the place of a network")
    actor = _children(file.root).get("pi", file.root)
    network = _children(actor).get("mu_net") or _children(actor).get("logits_net")
    if network is None or actor.short_name not in ("MLPGaussianActor", "MLPCategoricalActor"):
        raise unsupported(path, f"the actor {actor.short_name}")

    modules = list(_children(network).values())
    linear, between, last = modules[::2], modules[1:-1:2], modules[-1]
    for module, due in [*((each, "Linear") for each in linear), (last, "Identity")]:
        if module.short_name != due:
            raise unsupported(path, f"the layer {module.short_name}")
    activations = {activation_named(each.short_name, path) for each in between} or {"tanh"}
    defaults = {"negative_slope": 0.01, "alpha": 1.0}
    if len(activations) > 1 or any(
        m.state.get(k, v) != v for m in between for k, v in defaults.items()
    ):
        raise unsupported(path, f"mixed or altered activations ({', '.join(sorted(activations))})")

    def parameter(module: Stub, name: str) -> Any:
        return file.array(module.state["_parameters"][name])

    layers = [(parameter(each, "weight"), parameter(each, "bias")) for each in linear]
    log_std = parameter(actor, "log_std") if "mu_net" in _children(actor) else None
    return assemble(path, task, layers, log_std, activation=activations.pop())


def _children(module: Stub) -> dict[str, Stub]:
    return dict(module.state["_modules"])
