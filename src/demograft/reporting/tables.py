"""The report's tables, as columns that each say what they hold."""

from collections.abc import Callable
from typing import NamedTuple

from demograft.reporting.pages import number
from demograft.reporting.results import Experiment, Results
from demograft.reporting.verdict import shown
from demograft.rollouts.success import AT_ANY_STEP, percent

GAIT = {
    "cycles": ("Cycles", "strides over all of a seed's episodes", "{:.0f}"),
    "short_cycles": ("Too short", "strides that were too short to score", "{:.0f}"),
    "cadence": ("Cadence", "steps a minute", "{:.0f}"),
    "symmetry": ("Symmetry", "the cosine between the two legs' angles; 1 is the best", "{:.2f}"),
    "human_likeness": ("Human likeness", "the same against a human's angles", "{:.2f}"),
}


class Column(NamedTuple):
    heading: str
    meaning: str
    cells: list[str]  # The page leaves out a column in which all are empty.


def summary(results: Results) -> list[Column]:
    """A row for each experiment. A measure that only repeats another is left out."""

    def add(heading: str, meaning: str, cell: Callable[[Experiment], str]) -> None:
        columns.append(Column(heading, meaning, [*map(cell, results.experiments)]))

    columns, key, first = list[Column](), results.measure, results.experiments[0]
    several, count = len(first.returns) > 1, first.evaluations[0].get("episodes")
    add("Experiment", "", lambda each: each.name)
    add("Given", "all that it learned from", lambda each: ", ".join(each.given))
    for rate, words in results.distinct_rates.items():
        when = "at some step" if rate == AT_ANY_STEP else "on their last step"
        meaning = f"the share of {count:,} episodes that the task calls a success {when}"
        meaning += ", as the mean over the seeds" * several
        if len(results.distinct_rates) < len(results.rates):
            words, meaning = "", f"{meaning}; the share at any step is the same"
        add(f"Success {words}".strip(), meaning, lambda each, k=rate: percent(each.final(k)))  # type: ignore[misc]
    if several and results.rates:
        add("By seed", f"each seed's success {results.rates[key]}", lambda each: _seeds(each, key))
    if results.returns_tell_more:
        meaning = f"the sum of an episode's rewards, as the mean of {count:,} episodes"
        meaning += " and the interquartile mean of the seeds" * several
        add("Return", meaning, lambda each: number(each.iqm))
        meaning = "of that return, by bootstrap; it is too narrow below about ten seeds"
        add("95% interval", meaning, lambda each: " to ".join(map(number, each.interval or ())))
        meaning = "the return on a scale from D4RL's random policy, 0, to its expert, 100"
        add("D4RL score", meaning, lambda each: "" if each.d4rl is None else f"{each.d4rl:.1f}")
    meaning = (
        "the root mean square difference from the actions of episodes that it was not trained on, "
        "where the bounds are ±1; lower is better, and it does not say whether a policy succeeds"
    )
    add("Imitation error", meaning, _imitation_error)
    if several and key == "error":
        add("By seed", "each seed's error", lambda each: _seeds(each, key))
    if any(each.training_steps for each in results.experiments):
        meaning = "the simulator steps that a seed took itself, while it learned"
        add("Training steps", meaning, lambda each: number(each.training_steps))
    if any(each.augmentation_steps for each in results.experiments):
        meaning = (
            "the simulator steps behind the augmentations that it used, with the teacher's "
            "training; these are made once, and all seeds share them"
        )
        add("Augmentation steps", meaning, lambda each: number(each.augmentation_steps))
    return columns


def _seeds(experiment: Experiment, key: str) -> str:
    return " · ".join(shown(key, each) for each in experiment.finals[key])


def _imitation_error(experiment: Experiment) -> str:
    return shown("error", experiment.final("error")) if experiment.imitation_errors else ""


def variants(results: Results) -> list[Column]:
    every = results.experiments
    trained = [", ".join(each.settings.get("variants", ())) or "nominal" for each in every]
    meaning = "the mean return over that set of variants, as the interquartile mean of the seeds"
    return [
        Column("Experiment", "", [each.name for each in every]),
        Column("Trained on", "the sets of variants; nominal is the task as it is", trained),
        *(
            Column(name, meaning, [number(e.metrics()["variant_returns"][name]) for e in every])
            for name in every[0].by_set
        ),
    ]


def gait(results: Results) -> list[Column]:
    found = [each.diagnostics for each in results.experiments]
    return [
        Column("Experiment", "", [each.name for each in results.experiments]),
        *(
            Column(heading, meaning, [form.format(e[key]) if key in e else "none" for e in found])
            for key, (heading, meaning, form) in GAIT.items()
        ),
    ]
