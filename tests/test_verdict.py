"""The report's verdict, and its words about a task."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from demograft.base.scene_maps import telling_columns
from demograft.base.wording import return_text
from demograft.reporting.demonstrations import Level
from demograft.reporting.results import Experiment, Results, TeacherResult
from demograft.reporting.setting import description
from demograft.reporting.verdict import question, verdict, without_branches

TEACHER = TeacherResult("trained teacher", 900, 100)


def experiment(name, seeds, inputs=("demos",), by_success=True, **settings):
    training = {"algorithm": "bc", "inputs": inputs, "augmentation_steps": 0, "settings": settings}
    seeds, counts = np.array(seeds, float), {"episodes": 100, "distinct_starts": 100}
    rates = dict.fromkeys(("success_rate_any_step", "success_rate"), seeds) if by_success else {}
    return Experiment(name, [training] * len(seeds), seeds, TEACHER, [counts] * len(seeds), rates)


def said(*experiments, levels=()):
    results = Results("Task-v0", list(experiments), list(levels))
    return "{}: {}".format(*verdict(results, question(results)))


def of_student(own, control, **settings):
    student = experiment("student", own, ("demos", "augmentations"))
    return said(experiment("demo_only", control, **settings), student)


def test_the_verdict_in_full():
    assert of_student([0.98, 0.95, 0.98], [0.0, 0.03, 0.0]) == (
        "The augmentations help: the student succeeds in 97% of 100 new scenes, against 1% for the "
        "same student trained on the demonstrations alone (success at the end and at any step "
        "alike; average of 3 seeds)"
    )


@pytest.mark.parametrize(
    ("own", "control", "finding"),
    [
        ([0, 0, 0], [0, 0, 0], "The student fails"),
        ([0.3, 0.35, 0.4], [0, 0, 0], "The student mostly fails"),
        ([0.6, 0.65, 0.7], [0, 0, 0], "The augmentations help, but the student often fails"),
        ([0.38, 0.92, 0.99], [0, 0, 0], "The result depends on the seed"),
        ([0.95, 0.97, 0.99], [0.96, 0, 1], "No clear difference"),
        ([0.99, 0.99, 0.99], [0.96, 0.96, 0.96], "No clear difference"),
        ([0.6, 0.6, 0.6], [1, 1, 1], "The augmentations hurt"),
        ([0.95], [0.1], "The augmentations help"),
        ([0.95], [0.6], "With only one seed, it seems that the augmentations help"),
        ([0.95], [0.9], "No clear difference"),
    ],
)
def test_the_finding_is_the_worst_news(own, control, finding):
    assert of_student(own, control).partition(":")[0] == finding


@given(st.lists(st.tuples(*[st.integers(0, 100)] * 2), min_size=1, max_size=5))
def test_help_is_claimed_only_where_every_seed_beats_every_seed_of_the_control(pairs):
    own, control = np.array(pairs).T / 100
    sentence = of_student(own, control)
    assert not re.search(r"\.(?!\d)", sentence)
    if "help" in sentence:
        assert own.min() > control.max()
        assert own.mean() >= 0.5
    assert ("by seed" in sentence) == (max(np.ptp(own), np.ptp(control)) > 0.25)


def test_a_learner_with_other_settings_is_no_control():
    sentence = of_student([1, 1, 1], [0, 0, 0], steps=5)
    assert sentence.startswith("There is no control")
    assert "against" not in sentence


def test_the_teachers_control_may_have_another_limit_of_steps():
    teacher = experiment("teacher", [1], reset_share=None, steps=400)
    control = experiment("from_resets", [0], reset_share=1, steps=120)
    for each in (teacher, control):
        each.trainings[0].update(algorithm="graft", demonstration_starts={"states": 9})
    results = Results("Task-v0", [experiment("bc", [0]), control], [])
    assert without_branches(teacher, results, "steps") is control
    assert without_branches(teacher, results) is None


def test_success_that_does_not_last_is_named():
    student = experiment("student", [0.9], ("augmentations",))
    student.success["success_rate"] = np.array([0.2])
    assert said(student) == (
        "The student mostly fails: the student succeeds in 20% of 100 new scenes (success at the "
        "end; 90% succeed at some step; one seed)"
    )


def test_returns_are_judged_against_the_next_best_and_the_demonstrator():
    runs = {"low": [0.1, 0.1, 0.1], "high": [0.94, 0.95, 0.96], "middle": [0.5, 0.5, 0.5]}
    experiments = [experiment(name, seeds, by_success=False) for name, seeds in runs.items()]
    assert said(*experiments, levels=[Level("best demonstrator", 2.0, "")]) == (
        "high does best, but falls short of the best demonstrator: high has a return of 0.95, "
        "against 0.50 for middle, the next best, and 2.0 for the best demonstrator (average of 3 "
        "seeds)"
    )


def test_a_student_costs_what_its_teacher_and_augmentations_did():
    assert experiment("student", [1], ("demos", "augmentations")).augmentation_steps == 1000
    assert experiment("demo_only", [1]).augmentation_steps == 0


def test_returns_up_to_one_keep_two_decimals():
    assert [*map(return_text, (0.953, -0.001, 1, 1234.56))] == ["0.95", "0.00", "1.00", "1,234.6"]


@pytest.mark.parametrize(
    ("docstring", "shown"),
    [
        ("", ""),
        ("Push it\n    home.\n\n    Fast.\n\n    Not this.", "Push it home. Fast."),
        ("\n  ## Description\n  See [this](http://a.b).\n\n  ## Actions\n  Two.", "See this."),
        ("Task\n----\nLift it.\n\nArgs:\n    size: its size", "Lift it."),
        ("LiftEnv.\n\nChanges in V3:\n    V2 was too hard.", ""),
        ("A sentence. " * 99, ("A sentence. " * 35).strip()),
    ],
)
def test_a_docstring_is_cut_to_its_opening(docstring, shown):
    assert description(docstring) == shown


def test_the_map_takes_columns_that_vary_and_do_not_repeat_each_other():
    x, y = np.random.default_rng(0).uniform(size=(2, 50))
    still = np.full(50, 0.1)
    assert telling_columns(np.stack([still, 0.01 * y, x, x + 1, y], axis=1)) == [2, 4]
    assert telling_columns(np.stack([still, x, 2 * x + 1], axis=1).astype(np.float32)) in ([1], [2])
    assert telling_columns(np.stack([still, 7 * still], axis=1).astype(np.float32)) == []
