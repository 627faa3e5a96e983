"""`episodes`, `select`, the reward-free quality and ratings, on reaches that are made up here."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import contents, flat, made_table, matrix
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr
from typer.testing import CliRunner

import demograft
from benchmarks.spoil import FIRST_KINDS, KINDS, spoil
from demograft import DemograftError
from demograft.cli import app
from demograft.curation import features
from demograft.trajectories import reader
from demograft.trajectories.reader import Table
from demograft.trajectories.sidecars import read_scores, scores_know_nothing, scores_origin


def reach(rng, size=None):
    """A point that is steered along an arc by its velocity, each time a little differently."""
    size = size or int(rng.integers(76, 84))
    time = np.linspace(0, 1, size + 1)[:, None]
    path = np.hstack([time, np.sin(2 * time), np.cos(3 * time), time**2])
    path += 0.03 * (rng.standard_normal(4) + rng.standard_normal(4) * np.sin(5 * time))
    path += 0.0005 * rng.standard_normal(path.shape).cumsum(axis=0)
    return path[:-1], 20 * np.diff(path, axis=0)


def table(folder, episodes, **columns):
    """Each of `columns` has a value for each episode, or an array for each."""
    return made_table(
        folder,
        [
            {"observation": seen, "action": acted}
            | {name: np.broadcast_to(each[place], len(seen)) for name, each in columns.items()}
            for place, (seen, acted) in enumerate(episodes)
        ],
    )


def column(rows, key):
    return np.array([each[key] for each in rows])


@pytest.fixture(scope="module")
def sound():
    rng = np.random.default_rng(0)
    return [reach(rng) for _ in range(16)]


@pytest.fixture(scope="module")
def mixed(sound, tmp_path_factory):
    """Eight sound episodes, of which the even ones succeed from step 60; then jitter and a copy."""
    episodes = [*sound[:8], spoil("jitter", sound[8], sound[0], np.random.default_rng(0)), sound[2]]
    success = [(np.arange(len(each[0])) >= 60) & (n % 2 == 0) for n, each in enumerate(episodes)]
    names = np.array([f"demo_{10 + n}" for n in range(10)], object)
    folder = tmp_path_factory.mktemp("mixed") / "demos"
    return table(folder, episodes, success=success, reward=np.ones(10), source_episode=names)


REASONS = {
    "jitter": "erratic",
    "pauses": "pauses",
    "cut short": "ends unlike",
    "duplicate": "repeats",
}


@pytest.mark.parametrize("kind", KINDS)
def test_spoiled_copies_rank_below_the_sound_episodes(kind, sound, tmp_path):
    rng = np.random.default_rng(0)
    spoiled = [spoil(kind, sound[n], sound[n + 1], rng) for n in range(6)]
    rows = demograft.episodes(table(tmp_path, sound + spoiled))
    quality = column(rows, "quality")
    assert (quality[:16, None] > quality[16:]).mean() > 0.95
    assert 0.5 < np.median(quality[:16]) <= 1
    assert all(each["reasons"] for each in rows if each["quality"] < 0.5)
    assert all(REASONS.get(kind, "") in " ".join(each["reasons"]) for each in rows[16:])
    originals = [*range(6)] if kind == "duplicate" else [None] * 6
    assert [each["duplicate_of"] for each in rows] == [None] * 16 + originals


def test_a_poor_stretch_has_its_episodes_lowest_scores(sound, tmp_path):
    seen, acted = (each.copy() for each in sound[0])
    acted[30:40] += 0.01 * np.random.default_rng(0).standard_normal((10, 4))
    demos = table(tmp_path / "demos", [(seen, 3 * acted - 2 * sound[0][1]), *sound[1:]])
    demograft.score(demos, method="agreement", out=tmp_path / "scores")
    scores = pd.read_parquet(tmp_path / "scores")
    assert 28 <= scores["confidence"].idxmin() < 44
    means = scores.groupby("episode_id")["confidence"].mean()
    np.testing.assert_allclose(means, column(demograft.episodes(demos), "quality"), atol=1e-5)
    assert scores_origin(tmp_path / "scores") == ([], 0)


def test_quality_ignores_rewards_labels_units_and_batches(sound, tmp_path, monkeypatch):
    plain = column(demograft.episodes(table(tmp_path / "a", sound)), "quality")
    monkeypatch.setattr(reader, "BATCH_ROWS", 37)
    scaled = [(seen * [1000, 1, 0.01, 1] + 3, acted) for seen, acted in sound]
    other = table(tmp_path / "b", scaled, reward=np.arange(16.0), confidence=np.arange(16) % 2)
    np.testing.assert_allclose(column(demograft.episodes(other), "quality"), plain, atol=0.02)


def test_a_rounded_copy_is_a_duplicate_in_a_wide_and_sampled_table(sound, tmp_path, monkeypatch):
    monkeypatch.setattr(features, "MOST_SAMPLED", 300)
    monkeypatch.setattr(features, "MOST_WIDTH", 3)
    rounded = tuple(each.round(4) for each in sound[3])
    rows = demograft.episodes(table(tmp_path, [*sound, rounded, sound[3]]))
    assert [each["duplicate_of"] for each in rows] == [None] * 16 + [3, 3]


@given(
    lengths=st.lists(st.integers(1, 12), min_size=1, max_size=5),
    scale=st.sampled_from([0, 1, 1e30]),
)
def test_any_table_gets_a_quality_from_0_to_1(lengths, scale, tmp_path_factory):
    rng = np.random.default_rng(0)
    episodes = [(scale * rng.random((n, 2)), min(scale, 1) * rng.random((n, 1))) for n in lengths]
    rows = demograft.episodes(table(tmp_path_factory.mktemp("any"), episodes))
    assert [each["length"] for each in rows] == lengths
    assert all(0 <= each["quality"] <= 1 for each in rows)
    json.dumps(rows, allow_nan=False)


def test_one_episode_has_nothing_to_agree_with(sound, tmp_path):
    demograft.score(table(tmp_path / "demos", sound[:1]), method="agreement", out=tmp_path / "s")
    assert "no other episode" in scores_know_nothing(tmp_path / "s")


def test_the_listing_agrees_with_the_rows(mixed):
    stored = pd.read_parquet(mixed)
    rows = json.loads(CliRunner().invoke(app, ["episodes", str(mixed), "--json"]).stdout)
    assert rows == demograft.episodes(mixed)
    assert [each["return"] for each in rows] == [each["length"] for each in rows]
    assert [each["length"] for each in rows] == stored.groupby("episode_id").size().tolist()
    assert [(each["success"], each["success_step"]) for each in rows] == [
        (True, 60),
        (False, None),
    ] * 5
    at_bounds = np.abs(matrix(stored["action"][stored["episode_id"] == 8])) >= 0.998
    assert rows[8]["saturated_share"] == pytest.approx(at_bounds.mean(), abs=1e-5)
    last = CliRunner().invoke(app, ["episodes", str(mixed)]).stdout.splitlines()[-1]
    assert last.endswith("made demo_19  it repeats episode 2")


@pytest.mark.parametrize(
    ("flags", "kept"),
    [
        ("--min-quality 0.5", [*range(8)]),
        ("--successful", [0, 2, 4, 6, 8]),
        ("--successful --best 4", [0, 2, 4, 6]),
        ("--drop 1 3,5 DEMO_17 --drop 0", [2, 4, 6, 8, 9]),
    ],
)
def test_a_selection_keeps_its_rows_as_they_are_and_notes_the_rest(flags, kept, mixed, tmp_path):
    done = CliRunner().invoke(app, ["select", str(mixed), "--out", str(tmp_path), *flags.split()])
    assert f"{len(kept)} of 10 episodes" in done.stdout
    before = pd.read_parquet(mixed)
    due = before[before["episode_id"].isin(kept)].reset_index(drop=True)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path), due)
    dropped = json.loads((tmp_path / "_selection.json").read_text())["dropped"]
    assert sorted([each["episode_id"] for each in dropped] + kept) == [*range(10)]
    assert all(each["reason"] for each in dropped)


def test_trimming_keeps_transitions_and_scores_in_line(sound, tmp_path, monkeypatch):
    monkeypatch.setattr("demograft.curation.excerpt.BATCH_ROWS", 50)
    size = len(sound[0][0])
    padded = tuple(each[np.arange(-9, size + 7).clip(0, size - 1)] for each in sound[0])
    episodes = [padded, *sound[1:5]]
    success = [(np.arange(len(each[0])) >= 40) & (n == 1) for n, each in enumerate(episodes)]
    demos, out = table(tmp_path / "demos", episodes, success=success), tmp_path / "out"
    assert demograft.episodes(demos)[0]["idle_share"] == pytest.approx(17 / (size + 16), abs=1e-5)
    before = pd.read_parquet(demos)
    before.assign(confidence=before["source_row"] / len(before)).to_parquet(own := tmp_path / "own")
    demograft.score(demos, method="agreement", out=(ours := tmp_path / "ours"))

    notes = demograft.select(demos, out=out, scores=own, trim_idle=True, until_success=True, drop=3)
    after = pd.read_parquet(out)
    assert notes["trimmed"][0] == {"episode_id": 0, "rows_before": 9, "rows_after": 8}
    assert after.groupby("episode_id").size()[[0, 1]].tolist() == [size - 1, 41]
    assert (after["step"] == after.groupby("episode_id").cumcount()).all()
    ends = after[after["truncated"]]
    assert ends["episode_id"].tolist() == [0, 1, 2, 4]
    following = before["observation"][ends["source_row"][:2] + 1]
    np.testing.assert_array_equal(matrix(ends["final_observation"]), matrix(following))

    demograft.select(out, out=tmp_path / "again", drop=[np.int64(2)])
    for folder in (out, tmp_path / "again"):
        rows = pd.read_parquet(folder)["source_row"]
        for scores in (own, ours):
            due = pd.read_parquet(scores)["confidence"][rows]
            np.testing.assert_allclose(read_scores(scores, Table(folder)), due, rtol=1e-6)
    np.testing.assert_array_equal(
        *(read_scores(s, Table(out)) for s in (own, out / "_scores.parquet"))
    )
    with pytest.raises(DemograftError, match="does not score the rows"):
        read_scores(out / "_scores.parquet", Table(tmp_path / "again"))


def test_the_same_sound_episodes_are_held_out_whatever_the_filters(mixed, tmp_path):
    ids = {}
    for name, more in {"all": {}, "best": {"best": 1, "until_success": True}}.items():
        demograft.select(mixed, out=tmp_path / name, held_out=0.9, **more)
        ids[name] = set(pd.read_parquet(tmp_path / name)["episode_id"])
    first, second = (pd.read_parquet(tmp_path / name / "_held_out") for name in ids)
    pd.testing.assert_frame_equal(first, second)
    held = set(first["episode_id"])
    assert len(held) == 7
    assert 2 in held
    assert ids["all"] == set(range(9)) - held  # 9 repeats 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"drop": [12]}, "there is no episode '12'"),
        ({"drop": [1.5]}, "drop"),
        ({"min_quality": 1}, "no episode is left .10 as its quality is below 1"),
        ({"best": 0}, "best: input should be greater"),
        ({"bets": 2}, "Did you mean best"),
        ({"scores": "absent"}, "no such file"),
    ],
)
def test_a_mistake_in_a_selection_is_named_and_loses_nothing(settings, message, mixed, tmp_path):
    demograft.select(mixed, out=tmp_path / "out")
    before = contents(tmp_path)
    with pytest.raises(DemograftError, match=message):
        demograft.select(mixed, out=tmp_path / "out", **settings)
    assert contents(tmp_path) == before


def test_select_needs_another_folder_and_a_table_that_knows_success(sound, tmp_path):
    demos = table(tmp_path / "demos", sound[:3])
    with pytest.raises(DemograftError, match="is the table that is selected from"):
        demograft.select(demos, out=demos, best=1)
    with pytest.raises(DemograftError, match="does not say which rows succeed"):
        demograft.select(demos, out=tmp_path / "out", successful=True)


@pytest.mark.parametrize(
    "text",
    [
        "episode_id,rating\n1,0.25\n8,1\n",
        "My ratings\r\n\r\nEpisode;Note;Rating\r\n1;a, b;0,25\r\n;;\r\n2;;\r\n8;;GOOD\r\n",
        "\ufeffdemo\tlabel\ndemo_11\t25%\nDemo_18\tyes",
        "episode_id,quality,rating\n1.0,0.9,0.25\n8.0,0.1,1\n",
    ],
)
def test_ratings_are_read_as_people_type_them(text, mixed, tmp_path):
    (tmp_path / "r.csv").write_bytes(text.encode())
    due = column(demograft.episodes(mixed), "quality")
    due[[1, 8]] = 0.25, 1
    rows = demograft.episodes(mixed, scores=tmp_path / "r.csv")
    np.testing.assert_array_equal(column(rows, "quality"), due)
    assert rows[1]["reasons"] == ["its scores are low"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("episode,rating\n1,4\n", "line 2 has the rating 4. Give a number from 0 to 1"),
        ("episode,rating\n1,fine\n", "line 2 has the rating 'fine'"),
        ("episode,rating\n1,1\n1,0\n", "line 3 rates episode 1 again"),
        ("episode,rating\n10,1\n", "no episode '10'"),
        ("episode,rating\n,1\n", "line 2 names no episode"),
        ("episode,rating\n1,0,5\n", "line 2 has 3 cells"),
        ("episode,rating\n", "rates no episode"),
        ("1,0.5\n", "Head its columns episode_id and rating"),
    ],
)
def test_unclear_ratings_are_refused(text, message, mixed, tmp_path):
    (tmp_path / "r.csv").write_text(text)
    with pytest.raises(DemograftError, match=message):
        demograft.episodes(mixed, scores=tmp_path / "r.csv")


def test_ratings_load_as_labels_and_labels_of_rows_still_do(sound, tmp_path):
    rows = flat([{"observation": seen, "action": acted} for seen, acted in sound[:3]])
    np.savez(file := tmp_path / "rows.npz", **rows)
    (labels := tmp_path / "labels.csv").write_text("episode,confidence\n0,1\n2,0.5\n")
    report = demograft.load(file, env=None, confidence=labels, out=tmp_path / "demos")
    found = pd.read_parquet(tmp_path / "demos")["confidence"]
    np.testing.assert_array_equal(found, np.array([1, np.nan, 0.5])[rows["episode"]])
    assert report["labelled_rows"] == found.count()

    by_row = np.arange(len(found)) % 2
    pd.DataFrame({"episode": rows["episode"], "confidence": by_row}).to_csv(labels, index=False)
    demograft.load(file, env=None, confidence=labels, out=tmp_path / "demos")
    np.testing.assert_array_equal(pd.read_parquet(tmp_path / "demos")["confidence"], by_row)


def test_spoiled_copies_of_the_human_door_demonstrations_are_found(public, tmp_path):
    stored = pickle.loads((public / "dapg/door-v0_demos.pickle").read_bytes())
    door, rng = (
        [(each["observations"], each["actions"]) for each in stored],
        np.random.default_rng(1),
    )
    spoiled = [spoil(FIRST_KINDS[n % 4], door[n], door[n - 1], rng) for n in range(20)]
    quality = column(demograft.episodes(table(tmp_path, door + spoiled)), "quality")
    assert (quality[:25, None] > quality[25:]).mean() >= 0.95


def test_of_two_sound_episodes_one_can_be_held_out(public, tmp_path):
    demograft.load(public / "robomimic/lift_low_dim.hdf5", out=tmp_path / "demos")
    notes = demograft.select(
        tmp_path / "demos", out=tmp_path / "out", held_out=0.2, min_quality=0.5
    )
    assert notes["reasons"] == {"it is held out": 1}


def test_the_noisy_cheetah_episodes_rank_by_their_returns(public, tmp_path):
    demograft.load(sorted(public.glob("vild/*N1000_*")), env=None, out=tmp_path)
    rows = demograft.episodes(tmp_path)
    assert spearmanr(column(rows, "quality"), column(rows, "return")).statistic >= 0.9


@pytest.fixture(scope="module")
def holed(sound, tmp_path_factory):
    """Episodes 0, 1, 3, 4 and 9, which rest at first. 3 was replayed, and 4 had no rewards."""
    episodes = []
    for number, (seen, acted) in zip((0, 1, 3, 4, 9), sound):
        seen, acted = np.vstack([seen[[0] * number], seen]), np.vstack([0 * acted[:number], acted])
        steps, own = np.arange(len(seen)), 1 if number == 3 else np.nan
        rows = {"episode_id": number, "reward": 2.0, "recorded_reward": 5.0 * own}
        rows |= {"observation_simulated": number == 3, "final_observation_simulated": False}
        rows |= {"reward_simulated": number in (3, 4), "seed": str(2**70 + number)}
        episodes.append(
            {name: np.full(len(seen), each) for name, each in rows.items()}
            | {"observation": seen, "action": acted, "recorded_observation": seen + own}
            | {"timestamp": steps / 10, "success": np.where(steps >= 60, 1, np.nan)}
        )
    return made_table(tmp_path_factory.mktemp("holed") / "demos", episodes)


def test_episodes_lists_the_recorded_return_beside_one_that_replaced_it(holed):
    rows = demograft.episodes(holed)
    assert column(rows, "episode_id").tolist() == [0, 1, 3, 4, 9]
    assert (column(rows, "return") == 2 * column(rows, "length")).all()
    due = [None, None, 5 * rows[2]["length"], None, None]
    assert column(rows, "recorded_return").tolist() == due
    lines = CliRunner().invoke(app, ["episodes", str(holed)]).stdout.splitlines()
    assert lines[0].split()[2:4] == ["return", "recorded"]
    assert lines[3].split()[3] == f"{due[2]:.1f}"


def test_ids_with_holes_keep_their_meaning(holed, tmp_path):
    notes = demograft.select(holed, out=tmp_path / "out", drop=[4])
    assert column(notes["dropped"], "episode_id").tolist() == [4]
    rows = pd.read_parquet(holed)
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "out"), rows.query("episode_id != 4").reset_index(drop=True)
    )
    with pytest.raises(DemograftError, match="there is no episode '2'"):
        demograft.select(holed, out=tmp_path / "other", drop=[2])
    (ratings := tmp_path / "ratings.csv").write_text("episode_id,rating\n9,0.25\n3,0.5\n")
    assert column(demograft.episodes(holed, scores=ratings), "quality")[[2, 4]].tolist() == [
        0.5,
        0.25,
    ]
    for method in ("agreement", "rewards"):
        demograft.score(holed, out=tmp_path / method, method=method)
        scores = pd.read_parquet(tmp_path / method)
        assert scores["episode_id"].equals(rows["episode_id"])
        kept = read_scores(tmp_path / method, Table(tmp_path / "out"))
        np.testing.assert_array_equal(kept, scores.query("episode_id != 4")["confidence"])


def test_a_trimmed_episode_keeps_what_was_recorded_of_it(holed, tmp_path):
    demograft.select(holed, out=tmp_path / "out", until_success=True, trim_idle=True)
    before, after = (
        pd.read_parquet(holed).set_index(["episode_id", "step"]),
        pd.read_parquet(tmp_path / "out"),
    )
    assert after["timestamp"].equals(after["original_step"] / 10)
    ends = after[after["truncated"]].set_index("episode_id")
    assert ends["recorded_final_observation"].dropna().index.tolist() == [3]
    assert ends.query("final_observation_simulated").index.tolist() == [3]
    for name in ("observation", "recorded_observation"):
        final = ends.loc[3, name.replace("observation", "final_observation")]
        np.testing.assert_array_equal(final, before.loc[(3, 61), name])
    # A reset with its seed gives the start that was cut off, and so the seed goes too.
    assert after.dropna(subset="seed").groupby("episode_id")["seed"].first().to_dict() == {
        0: str(2**70)
    }
