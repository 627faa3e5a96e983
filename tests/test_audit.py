"""Each fault is planted in episodes that Gymnasium made, so the right answer is known."""

import numpy as np
import pandas as pd
import pytest
import writers
from helpers import flat, loaded, make_episodes, matrix, warnings_of

import demograft
from demograft import DemograftError
from demograft.demonstrations.repairs import ends

CHEETAH = "HalfCheetah-v5"


@pytest.fixture(scope="module")
def cheetah():
    return make_episodes(CHEETAH, 3, 40)


def audited(path, env="Hopper-v5"):
    return demograft.audit(path, env=env)


def shifted(episodes, shift, names=("action",)):
    return [
        each | {name: np.roll(each[name], shift, axis=0) for name in names} for each in episodes
    ]


def test_a_sound_file_has_no_warning(hopper_episodes, tmp_path):
    report = audited(writers.d4rl_with_infos(hopper_episodes, tmp_path / "file"))
    assert (report["ordering"], report["episodes"], report["action_shift"]) == ("consecutive", 6, 0)
    assert report["replay_error"] < 1e-6
    assert report["files"][0]["reward_error"] < 1e-6
    assert not warnings_of(report)


@pytest.mark.parametrize("order", ["drawn", "sorted", "each three times"])
def test_unordered_rows_become_counted_one_step_episodes(order, hopper_episodes, tmp_path):
    rows = flat(hopper_episodes)
    size = len(rows["action"])
    picks = {
        "drawn": np.random.default_rng(0).integers(size, size=3 * size),
        "sorted": np.argsort(rows["observation"][:, 5]),
        "each three times": np.repeat(np.arange(size), 3),
    }[order]
    np.save(tmp_path / "rows.npy", np.hstack([rows["observation"], rows["action"]])[picks])
    np.save(tmp_path / "labels.npy", np.where(picks % 2, np.nan, picks / size))
    report = audited(tmp_path / "rows.npy")
    assert (report["ordering"], report["rows"], report["distinct_rows"]) == (
        "unordered",
        len(picks),
        len(set(picks)),
    )

    table = loaded(tmp_path / "rows.npy", tmp_path / "out", confidence=tmp_path / "labels.npy")
    original = picks[table["source_row"]]
    assert list(original) == list(dict.fromkeys(picks))
    np.testing.assert_array_equal(table["count"], np.bincount(picks)[original])
    np.testing.assert_allclose(
        table["confidence"], np.where(original % 2, np.nan, original / size), rtol=1e-6
    )
    np.testing.assert_array_equal(table["terminated"], rows["terminated"][original])
    np.testing.assert_array_equal(table["truncated"], ~table["terminated"])
    np.testing.assert_allclose(table["reward"], rows["reward"][original], atol=1e-4)
    np.testing.assert_allclose(
        matrix(table["final_observation"]), rows["next_observation"][original], atol=1e-3
    )
    assert table[["reward_simulated", "final_observation_simulated"]].all(axis=None)
    assert not table["step"].any()


@pytest.mark.parametrize("with_next", [False, True])
def test_a_shuffled_file_that_marks_episodes_is_found_out(with_next, hopper_episodes, tmp_path):
    rows = flat(hopper_episodes)
    order = np.random.default_rng(0).permutation(len(rows["action"]))
    names = [*writers.D4RL.values(), *["next_observation"] * with_next]
    report = audited(writers.npz(tmp_path / "file", **{name: rows[name][order] for name in names}))
    assert report["ordering"] == "unordered"
    assert "The file marks episodes" in warnings_of(report)


@pytest.mark.parametrize("shift", [-1, 1, 2])
@pytest.mark.parametrize("names", [("action",), ("action", "reward")])
def test_shifted_actions_stop_load_until_they_are_realigned(shift, names, cheetah, tmp_path):
    path = writers.vild(shifted(cheetah, shift, names), tmp_path / "file")
    assert audited(path, CHEETAH)["action_shift"] == shift
    with pytest.raises(DemograftError, match=f"--shift-actions {shift} "):
        loaded(path, tmp_path / "out", CHEETAH)
    assert len(loaded(path, tmp_path / "out", CHEETAH, shift_actions=0)) == 120

    table = loaded(path, tmp_path / "out", CHEETAH, shift_actions=shift)
    kept = slice(None, -shift) if shift > 0 else slice(-shift, None)
    right = flat([{name: values[kept] for name, values in each.items()} for each in cheetah])
    for name in ("observation", "action"):
        np.testing.assert_array_equal(matrix(table[name]), np.float32(right[name]))
    np.testing.assert_array_equal(table["reward"], np.float32(right["reward"]))
    np.testing.assert_array_equal(table["episode_id"], right["episode"])
    np.testing.assert_allclose(
        matrix(table["final_observation"]), right["next_observation"][table["truncated"]], atol=1e-4
    )


def test_one_shift_is_not_applied_to_a_file_that_needs_none(cheetah, tmp_path):
    files = [
        writers.vild(shifted(cheetah, 1), tmp_path / "late"),
        writers.vild(cheetah, tmp_path / "sound"),
    ]
    with pytest.raises(DemograftError, match=r"--shift-actions late=1$"):
        loaded(files, tmp_path / "out", CHEETAH, shift_actions=1)
    table = loaded(files, tmp_path / "out", CHEETAH, shift_actions={"late": 1})
    assert table["source_file"].value_counts().to_dict() == {"late": 117, "sound": 120}


@pytest.mark.parametrize("searched_whole", [10, 100_000])
def test_time_outs_that_the_file_does_not_mark_are_found(
    searched_whole, hopper_episodes, tmp_path, monkeypatch
):
    monkeypatch.setattr(ends, "SEARCHED_WHOLE", searched_whole)
    rows = flat(hopper_episodes)
    path = writers.npz(
        tmp_path / "file", **{name: rows[name] for name in ("observation", "action", "terminated")}
    )
    assert f"does not mark: {rows['truncated'][:-1].sum()}" in warnings_of(audited(path))
    table = loaded(path, tmp_path / "out")
    np.testing.assert_array_equal(table["truncated"], rows["truncated"])
    np.testing.assert_array_equal(table["episode_id"], rows["episode"])


def test_time_outs_marked_as_terminal_are_reported(hopper_episodes, tmp_path):
    count = flat(hopper_episodes)["truncated"].sum()
    assert f"does not terminate: {count}" in warnings_of(
        audited(writers.pickled(hopper_episodes, tmp_path / "file"))
    )


def test_a_stored_velocity_wins_over_a_clipped_one(tmp_path):
    episodes, env = make_episodes("Walker2d-v5", 4, 30), "Walker2d-v5"
    rows = flat(episodes)
    clipped = (np.abs(rows["qvel"]) > 10).any(axis=1)
    assert 0 < clipped.sum() < len(clipped)
    bare, stored = (
        writers.d4rl(episodes, tmp_path / "bare"),
        writers.d4rl_with_infos(episodes, tmp_path / "stored"),
    )
    assert (
        audited(bare, env)["clipped_rows"] == audited(stored, env)["clipped_rows"] == clipped.sum()
    )
    np.testing.assert_array_equal(loaded(bare, tmp_path / "out", env)["state_exact"], ~clipped)
    table = loaded(stored, tmp_path / "out", env)
    np.testing.assert_array_equal(matrix(table["qvel"]), rows["qvel"])
    assert table["state_exact"].all()


@pytest.mark.parametrize("lag", [-1, 1, 3])
def test_stored_states_that_are_rows_out_are_realigned(lag, tmp_path):
    rows = flat(episodes := make_episodes("Walker2d-v5", 3, 30))
    infos = {f"infos/{name}": np.roll(rows[name], lag, axis=0) for name in ("qpos", "qvel")}
    path = writers.d4rl(episodes, tmp_path / "file", **infos)
    report = demograft.load(path, env="Walker2d-v5", out=tmp_path / "out")
    moved = len(rows["action"]) - 3 * abs(lag)
    assert report["files"][0]["repairs"] == [{"name": "realign_states", "count": moved}]
    table = pd.read_parquet(tmp_path / "out")
    exact = table["state_exact"].to_numpy()
    assert exact.sum() >= moved > (np.abs(rows["qvel"]) < 10).all(axis=1).sum()
    np.testing.assert_array_equal(matrix(table["qvel"])[exact], rows["qvel"][exact])


def test_stored_states_that_disagree_are_not_used(cheetah, tmp_path):
    rows = flat(cheetah)
    infos = {f"infos/{name}": 0 * rows[name] + rows[name].mean(0) for name in ("qpos", "qvel")}
    path = writers.d4rl(cheetah, tmp_path / "file", **infos)
    assert "120 of 120 rows (100%) have a stored state that disagrees" in warnings_of(
        audited(path, CHEETAH)
    )
    np.testing.assert_array_equal(
        matrix(loaded(path, tmp_path / "out", CHEETAH)["qvel"]), rows["qvel"]
    )


def test_the_last_step_of_a_fall_is_simulated_with_the_velocities_that_were_clipped(tmp_path):
    episodes = make_episodes("Walker2d-v5", 6, 60)
    assert any((np.abs(each["qvel"][-1]) > 11).any() for each in episodes)
    table = loaded(writers.vild(episodes, tmp_path / "file"), tmp_path / "out", "Walker2d-v5")
    finals = [each["next_observation"][-1] for each in episodes]
    np.testing.assert_allclose(matrix(table["final_observation"]), finals, atol=1e-4)
    np.testing.assert_array_equal(table["terminated"], flat(episodes)["terminated"])


def test_actions_out_of_bounds_are_counted_and_clipped(tmp_path):
    episodes = make_episodes(CHEETAH, 2, 20, scale=1.2)
    actions, path = flat(episodes)["action"], writers.d4rl(episodes, tmp_path / "file")
    assert audited(path, CHEETAH)["out_of_bounds_rows"] == (np.abs(actions) > 1).any(axis=1).sum()
    np.testing.assert_array_equal(
        matrix(loaded(path, tmp_path / "out", CHEETAH)["action"]), actions.clip(-1, 1)
    )


def test_other_rewards_are_replaced_unless_accepted_and_missing_ones_are_filled(cheetah, tmp_path):
    true = flat(cheetah)["reward"]
    missing = np.arange(120) % 3 == 0
    path = writers.d4rl(cheetah, tmp_path / "file", rewards=np.where(missing, np.nan, true + 1))
    assert "they differ by a median of 1," in warnings_of(audited(path, CHEETAH))
    table = loaded(path, tmp_path / "out", CHEETAH)
    assert table["reward_simulated"].all()
    np.testing.assert_allclose(table["reward"], true, atol=1e-5)
    table = loaded(path, tmp_path / "out", CHEETAH, accept_mismatch=True)
    np.testing.assert_array_equal(table["reward_simulated"], missing)
    np.testing.assert_allclose(table["reward"], true + ~missing, atol=1e-5)


@pytest.mark.parametrize("made_on", ["Walker2d-v4", "Walker2d-v5"])
def test_the_version_that_fits_is_named(made_on, tmp_path):
    path = writers.d4rl_with_infos(make_episodes(made_on, 20, 60), tmp_path / "file")
    assert audited(path, "Walker2d-v5")["better_env"] == made_on


def test_another_task_of_the_same_width_is_warned_of(cheetah, tmp_path):
    report = audited(writers.d4rl_with_infos(cheetah, tmp_path / "file"), "Walker2d-v5")
    assert "too much for Walker2d-v5" in warnings_of(report)
    assert report["action_shift"] == 0


@pytest.mark.parametrize(
    ("old", "arguments", "new"),
    [
        ("Ant-v4", {"use_contact_forces": True}, "Ant-v4"),
        ("Ant-v4", {"use_contact_forces": True}, "Ant-v5"),
        ("Humanoid-v4", {}, "Humanoid-v5"),
    ],
)
def test_old_wide_rows_are_mapped(old, arguments, new, tmp_path):
    path = writers.d4rl(make_episodes(old, 1, 20, **arguments), tmp_path / "file")
    assert "as in other versions" in warnings_of(audited(path, new))
    expected = make_episodes(new, 1, 20)[0]["observation"]
    np.testing.assert_array_equal(
        matrix(loaded(path, tmp_path / "out", new)["observation"]), np.float32(expected)
    )


def test_an_all_zero_tail_is_warned_of_and_divides_nothing_by_zero(tmp_path):
    episodes = make_episodes("Ant-v4", 2, 20)
    path = writers.d4rl(
        episodes,
        tmp_path / "file",
        observations=np.pad(flat(episodes)["observation"], [(0, 0), (0, 84)]),
    )
    assert "contact forces never change" in warnings_of(audited(path, "Ant-v5"))
    assert "contact forces" not in warnings_of(audited(path, "Ant-v4"))
    loaded(path, tmp_path / "out", "Ant-v5")
    training = demograft.train(
        "bc", env="Ant-v5", demos=tmp_path / "out", out=tmp_path / "bc", steps=20, curve_episodes=1
    )
    assert np.isfinite(training["curve"][-1]["return"])


@pytest.mark.parametrize("shuffle", [False, True])
def test_no_flag_is_changed_without_a_word(shuffle, hopper_episodes, tmp_path):
    """The file has terminations and time-outs the wrong way round."""
    rows = flat(hopper_episodes)
    falls, cuts = rows["terminated"].sum(), rows["truncated"].sum()
    rows["terminated"], rows["truncated"] = rows["truncated"], rows["terminated"]
    size = len(rows.pop("episode"))
    order = np.random.default_rng(0).permutation(size) if shuffle else np.arange(size)
    path = writers.npz(tmp_path / "file", **{name: values[order] for name, values in rows.items()})
    warnings = warnings_of(demograft.load(path, env="Hopper-v5", out=tmp_path / "out"))
    assert f"where the task does not terminate: {cuts}" in warnings
    assert f"where the task does terminate: {falls}" in warnings


def test_a_time_outs_column_that_was_never_set_hides_no_reset(cheetah, tmp_path):
    path = writers.d4rl(cheetah, tmp_path / "file", timeouts=np.zeros(120, bool))
    assert "does not mark: 2" in warnings_of(audited(path, CHEETAH))
