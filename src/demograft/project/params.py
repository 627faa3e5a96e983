"""The whole of params.yaml, validated before any stage does long work."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from demograft.augmentation.settings import AugmentSettings
from demograft.base.errors import DemograftError
from demograft.base.progress import log
from demograft.base.settings import Settings
from demograft.curation.methods import METHODS
from demograft.curation.settings import ScoreSettings, SelectSettings
from demograft.demonstrations.settings import LoadSettings
from demograft.evaluation.settings import EvaluateSettings
from demograft.evaluation.video import VideoSettings
from demograft.learning.cloning_settings import BCSettings
from demograft.learning.registry import Learner, find_learner
from demograft.learning.settings import LearnerSettings
from demograft.policies.policy import Policy
from demograft.rendering.settings import RenderSettings
from demograft.rendering.view import OWN
from demograft.rollouts.settings import RecordSettings
from demograft.simulation.variants import Varied, choose_sets

NAME = r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}"  # an experiment's name enters paths and commands
# The inputs of `train` that each `given` stands for. A learner has to be able to read the last one.
GIVEN = {
    "task": [],
    "demos": ["demos"],
    "augmentations": ["demos", "augmentations"],
    "scores": ["demos", "augmentations", "scores"],
    "rendered_demos": ["demos"],
    "rendered": ["demos", "augmentations"],
}
RENDERED = ("rendered_demos", "rendered")
TEACHERS = ("graft", "bc", "ppo")

Switch = Annotated[list[Literal["demos"]], Field(max_length=1)]
Learners = dict[str, tuple[Learner, LearnerSettings]]
StrictSeed = Annotated[int, Field(ge=0, lt=2**62, strict=True)]


class Stages(Settings):
    """Switches for the optional stages. `[]` switches one off."""

    load: Switch  # `[demos]` reads the demonstrations from files
    record: Switch  # `[demos]` makes them by running policies instead
    augment: Switch  # `[demos]` runs teacher, augment and profile, and scores by their rollouts
    # `[frames]` draws the demonstrations and any augmentations with the cameras of `render`
    render: Annotated[list[Literal["frames"]], Field(max_length=1)] = []
    # `[episodes]` draws the first seed's evaluation, and some rollouts
    video: Annotated[list[Literal["episodes"]], Field(max_length=1)]


class Load(LoadSettings):
    """The demonstration files, and how to read them."""

    files: Annotated[list[Path], Field(min_length=1)]  # each within data/raw
    confidence: Path | None = None  # a file of labels or ratings; null: those that the files hold


class Record(RecordSettings):
    """The policies that demonstrate."""

    # files within data/raw, `module:function` within envs, or `scripted`
    policies: Annotated[list[Path], Field(min_length=1)]


class Teacher(Settings):
    """The policy that augments."""

    # `graft` learns the task from the demonstrations, `bc` only clones them, `ppo` learns without
    # them, and `file` reads a policy.
    source: Literal["graft", "bc", "ppo", "file"] = "bc"
    policy: Path | None = None  # with `source: file`: ours, Stable-Baselines3's or Spinning Up's
    statistics: Path | None = None  # the policy's VecNormalize file, or `none`; null: find it
    seed: StrictSeed = 0  # the seed of the teacher's training
    graft: dict[str, Any] = {}  # the settings of `graft`, with `source: graft`
    bc: dict[str, Any] = {}  # the settings of `bc`, with `source: bc`
    ppo: dict[str, Any] = {}  # the settings of `ppo`, with `source: ppo`


def cameras_of(settings: LearnerSettings) -> list[str]:
    return settings.cameras if isinstance(settings, BCSettings) else []


def _check_selections(values: Mapping[str, Any]) -> None:
    """Name the mistakes that come of taking `select` for a section like the others."""
    example = "as in `select: {good: {min_quality: 0.5}}`"
    if isinstance(values.get("stages"), dict) and "select" in values["stages"]:
        raise DemograftError(
            f"params.yaml: stages.select: remove this. Each selection makes its stage, {example}."
        )
    for name, each in values["select"].items() if isinstance(values.get("select"), dict) else ():
        if not (isinstance(each, dict) and isinstance(name, str) and re.fullmatch(NAME, name)):
            raise DemograftError(
                f"params.yaml: select.{name}: put a selection's settings under a name of letters, "
                f"digits, _ and -, {example}."
            )
        SelectSettings.parse(each, f"params.yaml: select.{name}.")


class Params(Varied):
    """The top level of params.yaml. A section is required while its stage is switched on."""

    format_version: Literal[1]  # the version of this file's format
    env: Annotated[str, Field(min_length=1)] | None  # an id, or `module:Id`; null: no simulator
    env_args: dict[str, Any]  # the environment's constructor arguments
    # `module:function`, `info:KEY` or a comparison such as `info:KEY>=0.9`; null: the task's own.
    success: str | None = None
    device: str  # `cpu` or `cuda`, for the gradients of the teacher and of every experiment
    stages: Stages  # which of the optional stages run
    seeds: Annotated[list[StrictSeed], Field(min_length=1)]  # each experiment is trained with each
    # By name. Each has an `algorithm` or your own `module:function`, that algorithm's settings,
    # optionally a `policy` to continue from, and what it is `given`: `task` (no data), `demos`,
    # `augmentations` (with the demonstrations), `scores` (with both), or the camera frames of
    # `rendered_demos` or `rendered` (with the augmentations). Add `.NAME` for a selection's.
    experiments: Annotated[dict[str, dict[str, Any]], Field(min_length=1)]
    evaluate: EvaluateSettings  # how each trained policy is judged
    load: Load = Load(files=[Path()])  # demonstrations from files
    record: Record = Record(policies=[Path()])  # demonstrations from policies
    teacher: Teacher = Teacher()  # the policy that augments
    augment: AugmentSettings = AugmentSettings()  # the teacher's rollouts
    profile: AugmentSettings = AugmentSettings()  # whole episodes from a few, for the report
    render: RenderSettings = RenderSettings(cameras=[OWN])  # the cameras that students see
    score: ScoreSettings = ScoreSettings()  # a confidence for each demonstration row
    select: dict[str, SelectSettings] = {}  # named selections of episodes, each of which is a stage
    video: VideoSettings = VideoSettings()  # how episodes are drawn

    @classmethod
    def read(cls, values: Mapping[str, Any]) -> Self:
        """A section may name sets that `variants` declares, in the place of listing its own."""
        where, values = "params.yaml: ", dict(values)
        declared = Varied.parse({"variants": values.get("variants")}, where).variants

        def resolved(section: Any, key: str) -> Any:
            if not (isinstance(section, dict) and "variants" in section):
                return section
            chosen = choose_sets(declared, section["variants"], f"{where}{key}.variants")
            return section | {"variants": chosen}

        for key in values.keys() & {"evaluate", "augment", "profile"}:
            values[key] = resolved(values[key], key)
        for key in ("experiments", "teacher"):
            if isinstance(values.get(key), dict):
                values[key] = {k: resolved(v, f"{key}.{k}") for k, v in values[key].items()}
        _check_selections(values)
        return cls.parse(values, where)

    @field_validator("seeds")
    @classmethod
    def _each_once(cls, seeds: list[int]) -> list[int]:
        if len(set(seeds)) < len(seeds):
            raise ValueError("a seed is listed twice")
        return seeds

    @model_validator(mode="after")
    def _stages_fit(self) -> Self:
        if self.stages.load and self.stages.record:
            raise ValueError("stages: demonstrations come from load or record; empty one list")
        for key in ("augment", "render"):
            if getattr(self.stages, key) and "demos" not in self.available():
                raise ValueError(f"stages: {key} needs demonstrations; switch on load or record")
        if self.select and "demos" not in self.available():
            raise ValueError("select: needs demonstrations; switch on stages.load or stages.record")
        needed = {key: getattr(self.stages, key) for key in ("record", "render", "video")}
        if self.env is None and (self.stages.augment or any(needed.values())):
            raise ValueError("stages: record, augment, render and video need an env; name one")
        if self.env is None and self.success:
            raise ValueError("success: is judged in the simulator; name an env")
        needed["load"] = self.stages.load
        needed |= dict.fromkeys(("teacher", "augment", "profile", "score"), self.stages.augment)
        for section in (name for name, on in needed.items() if on):
            if section not in self.model_fields_set:
                raise ValueError(f"{section}: this section is required while its stage is on")
        return self

    def available(self) -> list[str]:
        """What an experiment can be given."""
        demos = bool(self.stages.load or self.stages.record)
        branches = self.stages.augment and self.augment.rollouts
        made = {
            "task": True,
            "demos": demos,
            "augmentations": self.stages.augment,
            "scores": demos and (branches or "teacher" not in METHODS[self.score.method].given),
            "rendered_demos": self.stages.render,
            "rendered": self.stages.render and self.stages.augment,
        }
        selected = [f"{kind}.{name}" for name in self.select for kind in ("demos", "scores")]
        return [kind for kind, is_made in made.items() if is_made] + selected

    def default_cameras(self) -> dict[str, list[str]]:
        """All of the rendered cameras, for each clone that is given frames and names none."""
        return {
            name: self.render.names
            for name, each in self.experiments.items()
            if each.get("given") in RENDERED and each.get("algorithm") == "bc"
            if "cameras" not in each
        }

    def needing_labels(self, learners: Learners) -> list[str]:
        """The keys whose values would fail on demonstrations that have no labels."""
        scores = "scores" in self.available()
        keys = ["score.method"] * (scores and "labels" in METHODS[self.score.method].given)
        for name, (learner, _) in learners.items():
            if learner.needs_labels and not self.experiments[name]["given"].startswith("scores"):
                keys.append(f"experiments.{name}")
        return keys

    def varied(self) -> dict[str, Varied | LearnerSettings]:
        """The sections beside the experiments that can name variants."""
        taught = {
            f"teacher.{source}": find_learner(source).parse(
                getattr(self.teacher, source), None, f"params.yaml: teacher.{source}."
            )
            for source in TEACHERS
        }
        return taught | {key: getattr(self, key) for key in ("augment", "profile", "evaluate")}

    def trained_teacher(self) -> Learners:
        """The teacher's learner and settings by their key, or nothing if none is trained."""
        source = self.teacher.source
        if source == "file" or not self.stages.augment:
            return {}
        key, learner = f"teacher.{source}", find_learner(source)
        settings = learner.parse(getattr(self.teacher, source), None, f"params.yaml: {key}.")
        if cameras_of(settings):
            raise DemograftError(
                f"params.yaml: {key}.cameras: the teacher acts on the observation, and cameras are "
                "for its students. Leave it out."
            )
        if source == "ppo" and (keys := settings.demo_keys()):
            raise DemograftError(
                f"params.yaml: {key}.{keys[0]}: needs demonstrations, and this teacher is trained "
                "without them. Leave it out."
            )
        return {key: (learner, settings)}

    def inputs_of(self, name: str, learner: Learner, settings: LearnerSettings) -> list[str]:
        """Those of the things that an experiment is given which its learner will read."""
        where, given = f"params.yaml: experiments.{name}", self.experiments[name]["given"]
        kind, _, selection = given.partition(".")
        absent = {"augmentations"} if selection or not self.stages.augment else set()
        wanted = learner.inputs_read(settings, self.augment.scenes > 0) - absent
        read = [each for each in GIVEN[kind] if each in wanted]
        is_blind = kind in RENDERED and not (cameras_of(settings) or learner.function)
        if is_blind or read[-1:] != GIVEN[kind][-1:]:
            log.warning(
                "%s: is given %s, which it does not read with these settings.", where, given
            )
        if "augmentations" in read and self.augment.reward and settings.reads_stored_rewards():
            raise DemograftError(
                f"{where}: would learn from the rollouts' rewards, which are those of "
                f"augment.reward and not the task's. Give it `reward: {self.augment.reward}`, or "
                "`given: demos`."
            )
        return read

    def learners(self, open_policy: Callable[[Path, str], Policy]) -> Learners:
        """Each experiment's learner and settings, after validating those.

        `open_policy` takes the path of a policy to continue from, and the key that names it.
        """
        find_learner("bc").settings.parse({"device": self.device}, "params.yaml: ")
        defaults = {name: {"cameras": each} for name, each in self.default_cameras().items()}
        return {
            name: self._learner(name, each | defaults.get(name, {}), open_policy)
            for name, each in self.experiments.items()
        }

    def _learner(
        self, name: str, settings: dict[str, Any], open_policy: Callable[[Path, str], Policy]
    ) -> tuple[Learner, LearnerSettings]:
        where = f"params.yaml: experiments.{name}"
        if not re.fullmatch(NAME, name):
            raise DemograftError(
                f"{where}: start the name with a letter or digit, and use only those, _ and -."
            )
        learner = find_learner(str(settings.pop("algorithm", None)), f"{where}.algorithm")
        given = settings.pop("given", None)
        kinds = (*learner.inputs, *["task"] * learner.alone)
        needs = {kind: (inputs or ["task"])[-1] for kind, inputs in GIVEN.items()}
        usable = [each for each in self.available() if needs[each.partition(".")[0]] in kinds]
        if given not in usable:
            fix = (
                f"Choose from {', '.join(usable)}."
                if usable
                else "It needs stages.load or stages.record."
            )
            if given == "scores" and "demos" in usable and "scores" in kinds:
                fix += " Without augment.rollouts, scores need a score.method such as agreement."
            elif given in RENDERED and not self.stages.render:
                fix += " Or switch stages.render on."
            raise DemograftError(
                f"{where}.given: {given!r} does not suit this algorithm and these stages. {fix}"
            )
        path = settings.pop("policy", None)
        start = open_policy(Path(str(path)), f"experiments.{name}.policy") if path else None
        options = learner.parse(settings, start, f"{where}.")
        if given == "task" and (keys := options.demo_keys()):
            raise DemograftError(f"{where}.{keys[0]}: needs demonstrations. Change `given`.")
        if given in RENDERED and (odd := set(cameras_of(options)) - set(self.render.names)):
            raise DemograftError(
                f"{where}.cameras: {min(odd)!r} is not rendered. Add it to render.cameras, or "
                f"choose from {', '.join(self.render.names)}."
            )
        return learner, options
