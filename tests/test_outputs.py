import os
import shutil
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import pandas as pd
import pytest
from helpers import BIN, contents

import demograft
from demograft import DemograftError
from demograft.base.outputs import output_file, output_folder
from demograft.base.temporary import temporary_folder
from demograft.cli import main


def write(path, text, kind="test", key=None, fail=False):
    with output_folder(path, kind, key) as draft:
        found = sorted(each.name for each in draft.folder.iterdir())
        (draft.folder / text).write_text(text)
        if fail:
            raise KeyboardInterrupt
    return found


def test_an_output_replaces_only_its_own_kind(tmp_path):
    out = tmp_path / "out"
    write(out, "first")
    write(out, "second")
    assert sorted(contents(tmp_path)) == ["out/_demograft.json", "out/second"]
    with pytest.raises(DemograftError, match="did not make"):
        write(out, "third", kind="other")
    (out / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(DemograftError, match=r"holds notes\.txt"):
        write(out, "third")
    assert contents(tmp_path) == before


def test_a_failure_leaves_the_earlier_output_and_nothing_else(tmp_path):
    write(tmp_path / "out", "first")
    before = contents(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path / "out", "second", fail=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("key", "handed_on"), [("a", ["half"]), ("b", [])])
def test_a_draft_is_handed_only_to_the_same_job(tmp_path, key, handed_on):
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path / "out", "half", key="a", fail=True)
    assert not (tmp_path / "out").exists()
    assert write(tmp_path / "out", "rest", key=key) == handed_on
    assert [each.name for each in tmp_path.iterdir()] == ["out"]


def test_two_runs_cannot_write_one_output(tmp_path):
    with output_folder(tmp_path / "out", "test") as draft:
        (draft.folder / "first").touch()
        with pytest.raises(DemograftError, match="another run"):
            write(tmp_path / "out", "second")
    assert (tmp_path / "out/first").exists()


def test_single_files_are_replaced_only_by_their_own_kind(hopper, tmp_path):
    mine = tmp_path / "mine"
    mine.write_text("mine")
    commands = [
        lambda: demograft.score(hopper / "demos", augmentations=hopper / "rollouts", out=mine),
        lambda: demograft.import_policy(hopper / "policy", env="Hopper-v5", out=mine),
        lambda: demograft.export(hopper / "demos", format="csv", out=mine),
        lambda: demograft.export(hopper / "demos", format="d4rl", out=mine),
    ]
    for command in commands:
        with pytest.raises(DemograftError, match="already exists"):
            command()
    assert mine.read_text() == "mine"
    for _ in range(2):
        demograft.score(
            hopper / "demos", augmentations=hopper / "rollouts", out=tmp_path / "scores"
        )
    assert (tmp_path / "scores").read_bytes() == (hopper / "scores").read_bytes()


def score_to(hopper, out):
    demograft.score(hopper / "demos", augmentations=hopper / "rollouts", out=out)


def test_no_output_goes_inside_a_table(hopper, tmp_path):
    demos = shutil.copytree(hopper / "demos", tmp_path / "demos")
    (tmp_path / "link").symlink_to(demos)
    before = contents(demos)
    for out in (demos / "scores.parquet", demos / "a/b", tmp_path / "link/scores.parquet"):
        for command in (
            lambda out: score_to(hopper, out),
            lambda out: demograft.export(demos, format="csv", out=out),
            lambda out: demograft.augment(demos, policy=hopper / "policy", out=out),
        ):
            with pytest.raises(DemograftError, match="is inside the table"):
                command(out)
    assert contents(demos) == before
    score_to(hopper, demos / "_scores.parquet")  # Parquet readers skip this name
    assert len(pd.read_parquet(demos)) == len(pd.read_parquet(hopper / "demos"))


def test_a_single_file_is_locked_and_written_through_its_link(hopper, tmp_path):
    link, target = tmp_path / "link", tmp_path / "elsewhere/scores"
    link.symlink_to(target)
    with output_file(target) as temporary:
        with pytest.raises(DemograftError, match="another run"):
            score_to(hopper, link)
        shutil.copy(hopper / "scores", temporary)
    demograft.score(hopper / "demos", method="rewards", out=link)
    assert link.is_symlink()
    assert target.read_bytes() != (hopper / "scores").read_bytes()
    assert [each.name for each in target.parent.iterdir()] == ["scores"]


KILLED = """
import os, pathlib
from demograft.base.outputs import output_file
from demograft.base.temporary import temporary_folder
with temporary_folder() as folder, output_file(pathlib.Path("scores")) as draft:
    (folder / "spooled").touch()
    draft.touch()
    os.kill(os.getpid(), 9)
"""


def test_later_runs_clear_what_a_killed_one_left_and_spare_a_live_one(
    hopper, tmp_path, monkeypatch
):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with temporary_folder() as live:
        assert subprocess.run([sys.executable, "-c", KILLED], cwd=tmp_path).returncode == -9
        assert len(list(tmp_path.iterdir())) == 3
        with temporary_folder():
            score_to(hopper, tmp_path / "scores")
        assert live.exists()
    assert [each.name for each in tmp_path.iterdir()] == ["scores"]


def test_latin_1_names_work_in_every_command(hopper, tmp_path, monkeypatch, capsys):
    byte = os.fsdecode(b"\xe9")

    def command(text):
        monkeypatch.setattr("sys.argv", ["demograft", *text.replace("é", byte).split()])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code

    (tmp_path / byte).mkdir()
    monkeypatch.chdir(tmp_path / byte)
    monkeypatch.setattr("demograft.cli.show_log", lambda: None)
    shutil.copy(hopper / "policy", f"policy{byte}")
    for text in (
        "record policyé --env Hopper-v5 --episodes 1 --out recordedé",
        "export recordedé --format csv --out café.csv",
        "load café.csv recordedé --env Hopper-v5 --shift-actions café.csv=0 --out demosé",
        "augment demosé --policy policyé --rollouts 1 --horizon 2 --out rolloutsé",
        "score demosé --augmentations rolloutsé --out scoresé",
        "train bc --env Hopper-v5 --demos demosé --scores scoresé --steps 2 --out cloneé",
        "evaluate cloneé --env Hopper-v5 --episodes 1 --out episodesé",
    ):
        assert command(text) == 0, capsys.readouterr().err
    table = shutil.copytree(f"demos{byte}", tmp_path / "demos")
    assert pd.read_parquet(table)["source_file"][0] == "café.csv"
    assert command("init study") == 2
    assert "DVC cannot work under a name that is not UTF-8" in capsys.readouterr().err


def test_a_job_that_cannot_fit_is_refused_before_it_starts(hopper, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10**6))
    with pytest.raises(DemograftError, match=r"needs up to .* MB and the disk has 1 MB free"):
        demograft.augment(
            hopper / "demos", policy=hopper / "policy", out=tmp_path / "out", rollouts=100
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "command",
    [
        "augment {0}/demos --policy {0}/policy --rollouts 3",
        "load {0}/demos --env Hopper-v5",
        "train bc --demos {0}/demos --env Hopper-v5 --steps 5",
        "export {0}/demos --format d4rl",
        "export {0}/demos --format minari",
        "export {0}/demos --format csv",
    ],
)
@pytest.mark.slow
def test_a_write_that_finds_no_room_gives_one_message(hopper, tmp_path, command):
    """A limit on the size of files makes the system refuse writes as a full disk does."""
    limited = ["sh", "-c", 'ulimit -f 8; exec "$@"', "sh", BIN / "demograft"]
    arguments = [*command.format(hopper).split(), "--out", tmp_path / "out"]
    done = subprocess.run([*limited, *arguments], capture_output=True, text=True)
    assert done.returncode == 2, done.stderr
    assert "the disk is full" in done.stderr
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "out").exists()
