"""Which experiment a study is about, which is its control, and the one sentence on the two."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from demograft.base.wording import counted
from demograft.reporting.pages import number
from demograft.reporting.results import Experiment, Results
from demograft.rollouts.success import AT_ANY_STEP, RATES, percent

# A control may differ from its experiment in these. A run measures the last for itself.
CONTROLLED_KEYS = {
    "augmentation_share", "reset_share", "own_share", "branch_steps", "reset_steps", "exact_starts",
    "curriculum", "curve_points", "curve_episodes", "checkpoints", "look_ahead", "guide",
}  # fmt: skip
FAILING, RELIABLE = 0.5, 0.8  # success rates
DECISIVE = 0.5  # A lead in success of this much is stated plainly, however few the seeds are.
WIDE = 0.25  # Seeds disagree beyond this range of their rates, or this share of another result.


class Question(NamedTuple):
    """What a study compares, with the words for each part."""

    subject: Experiment
    control: Experiment | None  # in a study that has none, the next best experiment
    who: str
    other: str
    better: str  # the finding if the subject is ahead
    worse: str = ""  # and if it is behind, which the best experiment cannot be
    level: str = "no clear difference"


def question(results: Results) -> Question:
    """The student against itself without augmentations, or else a learner against itself without
    branches, or else the best experiment against the next."""
    experiments = results.experiments
    if students := [each for each in experiments if _is_student(each)]:
        plain = [each for each in experiments if not each.augmentation_steps]
        student, control = max(
            ((each, _same_learner(each, plain)) for each in students), key=lambda p: bool(p[1])
        )
        one = results.demos and results.demos.count == 1
        other = f"the same student trained on the demonstration{'' if one else 's'} alone"
        who = "the student" if len(students) == 1 else f"the student {student.name}"
        findings = "the augmentations help", "the augmentations hurt"
        return Question(student, control, who, other, *findings)
    for each in experiments:
        if control := without_branches(each, results):
            other = f"{control.name}, the same learner without branches"
            findings = "branching from the demonstrations helps", "branching hurts"
            return Question(each, control, each.name, other, *findings)
    key = results.measure
    best, *rest = sorted(experiments, key=lambda each: each.final(key), reverse=key != "error")
    other = f"{rest[0].name}, the next best" if rest else ""
    control, better = next(iter(rest), None), f"{best.name} does best"
    level = "no clear difference" + " between the best two" * (len(rest) > 1)
    return Question(best, control, best.name, other, better, level=level)


def _is_student(experiment: Experiment) -> bool:
    return "augmentations" in experiment.inputs and not experiment.is_scored


def branches(experiment: Experiment) -> bool:
    training = experiment.trainings[0]
    states = training.get("demonstration_starts", {}).get("states")
    return (
        bool(states)
        and training["algorithm"] == "graft"
        and training["settings"]["reset_share"] != 1
    )


def without_branches(experiment: Experiment, results: Results, *free: str) -> Experiment | None:
    """The control of a learner that branches from the demonstrations' states. The two may also
    differ in the `free` settings."""
    others = [each for each in results.experiments if not branches(each)]
    return _same_learner(experiment, others, *free) if branches(experiment) else None


def _same_learner(
    experiment: Experiment, others: list[Experiment], *free: str
) -> Experiment | None:
    def kind(each: Experiment) -> object:
        settings = {k: v for k, v in each.settings.items() if k not in {*CONTROLLED_KEYS, *free}}
        return each.trainings[0].get("algorithm"), settings

    return next((each for each in others if kind(each) == kind(experiment)), None)


def shown(key: str, value: float) -> str:
    """A result of the kind `key`, as the report writes it."""
    return percent(value) if key in RATES else f"{value:.4f}" if key == "error" else number(value)


def verdict(results: Results, asked: Question) -> tuple[str, str]:
    """The sentence's two halves: the finding, and the numbers behind it."""
    key, (subject, control, who, other, *_) = results.measure, asked
    count, notes = subject.evaluations[0].get("episodes", 0), []
    if key in RATES:
        new = subject.starts and not results.repeats_starts
        trials = counted(count, "new scene" if new else "episode")
        facts = f"{who} succeeds in {_result(subject, key, f' of {trials}')}"
        notes.append(f"success {results.distinct_rates[key]}")
        if AT_ANY_STEP in results.distinct_rates and subject.final(AT_ANY_STEP) > subject.final(
            key
        ):
            notes.append(f"{percent(subject.final(AT_ANY_STEP))} succeed at some step")
    elif key == "return":
        facts = f"{who} has a return of {_result(subject, key)}"
    else:
        facts = f"{who} misses held-out actions by {_result(subject, key)}"
        notes.append("lower is better, and success was not measured")
    rivals = [f"{_result(control, key)} for {other}"] if control else []
    if key == "return":
        rivals += [f"{number(each.value)} for {each.called}" for each in results.levels[:1]]
    if rivals:
        facts += f", against {', and '.join(rivals)}"
    seeds = len(subject.returns)
    notes.append(f"average of {seeds} seeds" if seeds > 1 else "one seed")
    finding = _finding(results, asked)
    if not finding.startswith(subject.name):  # which keeps its spelling
        finding = finding[0].upper() + finding[1:]
    return finding, f"{facts} ({'; '.join(notes)})"


def _finding(results: Results, asked: Question) -> str:
    """The worst news comes first, so that no reader takes a win over the control for success."""
    key, (subject, control, who, *_) = results.measure, asked
    own, result = subject.finals[key], subject.final(key)
    if key in RATES and result < FAILING and (own.max() < FAILING or not _disagree(subject, key)):
        return f"{who} {'mostly fails' if own.any() else 'fails'}"
    if _disagree(subject, key):
        return "the result depends on the seed"
    if control is None:
        return "there is no control to compare with"
    if not _differ(subject, control, key):
        return asked.level
    ahead = (result > control.final(key)) != (key == "error")
    finding = asked.better if ahead else asked.worse
    is_decisive = key in RATES and abs(result - control.final(key)) >= DECISIVE
    if len(own) < 3 and not is_decisive:
        finding = f"with only {('one seed', 'two seeds')[len(own) - 1]}, it seems that {finding}"
    if ahead and key in RATES and result < RELIABLE:
        return f"{finding}, but {who} often fails"
    if ahead and key == "return" and results.levels and result < results.levels[0].value:
        return f"{finding}, but falls short of {results.levels[0].called}"
    return finding


def _disagree(experiment: Experiment, key: str) -> bool:
    seeds = experiment.finals[key]
    return bool(np.ptp(seeds) > WIDE * (1 if key in RATES else np.abs(seeds).max()))


def _differ(first: Experiment, second: Experiment, key: str) -> bool:
    """Whether every seed of one is beyond every seed of the other, by more than the choice of the
    evaluation's episodes would explain."""
    (low, high), (other_low, other_high) = _span(first, key), _span(second, key)
    return high < other_low or other_high < low


def _span(experiment: Experiment, key: str) -> tuple[float, float]:
    """The range that holds every seed's result, and the 95% interval that their episodes give."""
    ends, first = [*experiment.finals[key]], experiment.evaluations[0]
    if key in RATES:
        count = experiment.starts.get("distinct_starts", first["episodes"])
        successes = round(experiment.final(key) * count)
        ends += stats.binomtest(successes, count).proportion_ci(method="wilson")
    elif key == "return":
        spread = np.mean([each.get("std_return", 0) for each in experiment.evaluations])
        half = 1.96 * spread / np.sqrt(first["episodes"])
        ends += [experiment.iqm - half, experiment.iqm + half]
    return min(ends), max(ends)


def _result(experiment: Experiment, key: str, unit: str = "") -> str:
    seeds, text = experiment.finals[key], shown(key, experiment.final(key)) + unit
    if _disagree(experiment, key):
        text += f" ({shown(key, seeds.min())} to {shown(key, seeds.max())} by seed)"
    return text
