"""From one demonstration of a simulated task to a dataset with cameras, and a policy.

The names in `__all__` are the public API. Each is imported on first use, so that importing the
package costs nothing and running a policy does not load torch.
"""

from importlib import import_module
from typing import Any

from demograft.base import rounding

__version__ = "0.2.0"
rounding.limit_numpy()

_MODULES = {
    "ATD3Settings": "learning.algorithms.td3",
    "AugmentSettings": "augmentation.settings",
    "BCSettings": "learning.cloning_settings",
    "BatchedTask": "simulation.batched.task",
    "ContextSACSettings": "learning.algorithms.context_sac",
    "DemograftError": "base.errors",
    "EvaluateSettings": "evaluation.settings",
    "GAILSettings": "learning.algorithms.gail",
    "GoalBCSettings": "learning.algorithms.goal_bc",
    "GoalGAILSettings": "learning.algorithms.goal_gail",
    "GraftReturnSettings": "learning.algorithms.graft_return",
    "GraftSuccessSettings": "learning.algorithms.graft_success",
    "GraftSettings": "learning.algorithms.graft",
    "HERSettings": "learning.algorithms.her",
    "Hook": "evaluation.hooks",
    "ICGAILSettings": "learning.algorithms.gail",
    "LoadSettings": "demonstrations.settings",
    "MissingProgram": "base.errors",
    "PPOSettings": "learning.algorithms.ppo",
    "Pipeline": "project.pipeline",
    "Policy": "policies.policy",
    "RenderSettings": "rendering.settings",
    "SACSettings": "learning.algorithms.sac",
    "ScoreSettings": "curation.settings",
    "SelectSettings": "curation.settings",
    "StudentSettings": "learning.cloning_settings",
    "TD3BCSettings": "learning.algorithms.td3_bc",
    "TD3Settings": "learning.algorithms.td3",
    "VideoSettings": "evaluation.video",
    "Worktree": "project.worktree",
    "audit": "demonstrations.audit",
    "augment": "augmentation.augment",
    "check": "project.check",
    "check_env": "evaluation.check_env",
    "compare": "reporting.compare",
    "episodes": "curation.listing",
    "evaluate": "evaluation.evaluate",
    "experiments": "project.experiments",
    "export": "demonstrations.export",
    "export_policy": "interop.exporters.exporting",
    "import_policy": "interop.importers.importing",
    "init": "project.init",
    "load": "demonstrations.load",
    "load_policy": "policies.file",
    "make_env": "interop.environment",
    "record": "demonstrations.record",
    "register_task": "simulation.batched.task",
    "render": "rendering.render",
    "report": "reporting.report",
    "reproduce": "project.reproduce",
    "run": "project.run",
    "score": "curation.score",
    "select": "curation.select",
    "teleop": "teleoperation.teleop",
    "train": "learning.train",
    "transitions": "interop.transitions",
    "upgrade": "project.template",
    "video": "evaluation.video",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'demograft' has no attribute {name!r}")
    rounding.limit_blas()
    return getattr(import_module(f"demograft.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
