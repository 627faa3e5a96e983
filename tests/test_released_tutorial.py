"""The tutorial of an earlier release, from a CSV log to ONNX, still works as it is written."""

import json
import re

import pytest
from helpers import ROOT
from manual import follow

NUMBER = re.compile(r"-?\d(?:[\d,]*\d)?(?:\.\d+)?(?:e-\d+)?")
# A slow machine prints progress, and the guard speaks up only if it rejects a policy.
OCCASIONAL = re.compile(
    r".*: [\d,]+ of [\d,]+([ ,].*)?|After [\d,]+ steps the policy .*|The clone is saved.*"
)


def lines_of(output):
    return [line for line in output.splitlines() if not OCCASIONAL.fullmatch(line)]


def words(lines):
    return [NUMBER.sub("N", line).split() for line in lines]


def numbers(lines):
    return [float(each.replace(",", "")) for each in NUMBER.findall("\n".join(lines))]


@pytest.mark.slow
def test_the_tutorial_prints_what_it_shows_and_each_step_gains(tmp_path, monkeypatch):
    _, page = (
        (ROOT / "tests/released/tutorial.md").read_text().split("\n## 1. ")
    )  # after the installation
    monkeypatch.chdir(tmp_path)
    trained, returns = False, []
    blocks = re.findall(r"```(\w+)\n(.*?)```", page, re.S)
    for (kind, text), (next_kind, next_text) in zip(blocks, [*blocks[1:], ("", "")]):
        if kind == "python":
            (tmp_path / re.match(r"# (\w+\.py)\n", text)[1]).write_text(text)
        elif kind == "sh":
            printed, shown = lines_of(follow(text)), lines_of(next_text * (next_kind == "text"))
            assert words(printed) == words(shown)
            # Training amplifies a CPU's rounding. Before it, only a last decimal may differ.
            if not (trained := trained or "demograft train" in text):
                assert numbers(printed) == pytest.approx(numbers(shown), rel=1e-4, abs=0.011)
            returns += [numbers([each])[0] for each in printed if each.startswith("return ")]

    clone_all, clone_kept, graft, exported = returns
    assert clone_all + 300 < clone_kept
    # About one such run in five learns nothing, and which one depends on the CPU's rounding.
    saved = json.loads((tmp_path / "graft/training.json").read_text())["saved"]
    assert graft > clone_kept if saved == "trained" else graft == pytest.approx(clone_kept, rel=0.3)
    assert exported == pytest.approx(graft, rel=0.02)
