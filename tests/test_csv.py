import numpy as np
import pandas as pd
import pytest
import writers
from helpers import flat, loaded, matrix

import demograft
from demograft import DemograftError

HEADER = "episode,obs_0,obs_1,obs_2,action_0,reward,terminated,confidence"
ROWS = [
    "a,0.5,0.25,1.5,-1.25,-3.5,false,0.75",
    "a,0.75,0.5,1.25,2,-4,true,",
    "b,1,0,0.125,0.5,-5,false,1",
]
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"


def from_text(text, folder, env="Pendulum-v1", **options):
    (folder / "rows.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return loaded(folder / "rows.csv", folder / "out", env, **options)


def test_the_clean_file(tmp_path):
    table = from_text(CLEAN, tmp_path)
    assert matrix(table["observation"]).tolist() == [
        [0.5, 0.25, 1.5],
        [0.75, 0.5, 1.25],
        [1, 0, 0.125],
    ]
    assert matrix(table["action"]).tolist() == [[-1.25], [2], [0.5]]
    assert table[["episode_id", "reward", "terminated", "truncated"]].values.tolist() == [
        [0, -3.5, False, False], [0, -4, True, False], [1, -5, False, True],
    ]  # fmt: skip
    np.testing.assert_array_equal(table["confidence"], [0.75, np.nan, 1])


SAME = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "Excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "capitals": CLEAN.upper(),
    "a mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR alone": CLEAN.replace("\n", "\r"),
    "a title of numbers and one naming columns": "2026,12\nObservations, actions\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,,,\n"),
    "everything quoted": "\n".join(
        '"' + line.replace(",", '","') + '"' for line in [HEADER, *ROWS]
    ),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "an empty last cell left out": CLEAN.replace("true,", "true"),
    "the header again": "\n".join([HEADER, *ROWS[:2], HEADER, ROWS[2]]),
    "typed names": CLEAN.replace("obs_", "Obs ").replace("action_0", "action"),
    "columns from 1": CLEAN.replace("obs_2", "obs[3]")
    .replace("obs_1", "obs[2]")
    .replace("obs_0", "obs[1]"),
    "flags as numbers": CLEAN.replace("false", "0.0").replace("true", "1"),
    "a typeset minus": CLEAN.replace("-", "−"),
    "a spreadsheet's missing value": CLEAN.replace("true,", "true,#N/A"),
    "episodes named with #": CLEAN.replace("\na,", "\n#a,").replace("\nb,", "\n# b,"),
    "a missing value first": "\n".join(
        ",".join([*line.split(",")[:-3:-1], *line.split(",")[:-2]])
        for line in CLEAN.replace("true,", "true,#N/A").splitlines()
    ),
    "a comment": CLEAN + "# recorded on Tuesday\n",
}


@pytest.mark.parametrize("name", SAME)
def test_forms_that_mean_the_same(name, tmp_path):
    table, clean = from_text(SAME[name], tmp_path, None), from_text(CLEAN, tmp_path, None)
    spelt = {"capitals": [*"AAB"], "episodes named with #": ["#a", "#a", "# b"]}
    assert list(table.pop("source_episode")) == spelt.get(name, list(clean["source_episode"]))
    pd.testing.assert_frame_equal(table, clean.drop(columns="source_episode"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            CLEAN.replace("-3.5", '"-3,500"'),
            "line 2, column 'reward', has '-3,500', but .* one decimal mark",
        ),
        ("obs_0;obs_1;obs_2;action_0\n1;2;1,234;1\n", "decimal mark or a thousands separator"),
        (CLEAN.replace("-3.5", "-3,5"), "line 2 has 9 cells where 8 are due"),
        (CLEAN.replace("0.75\n", "75%\n"), "line 2, column 'confidence', has '75%'"),
        (CLEAN.replace("0.75\n", "75\n"), "confidence of line 2 is 75"),
        (CLEAN.replace("true", "wahr"), "line 3, column 'terminated', has 'wahr'"),
        (CLEAN.replace("true", "2"), "terminated flag of line 3 is 2"),
        (CLEAN.replace("0.25,", ","), "line 2 has an observation that is NaN, empty"),
        (CLEAN.replace("obs_1", "obs_3"), "lacks column 1 of obs"),
        (CLEAN.replace("obs_1", "OBS_0"), "'OBS_0' twice"),
        (CLEAN + ROWS[0], "episode a comes back at line 5"),
        (CLEAN.replace("\na,0.75", "\n,0.75"), "line 3 has no episode"),
        (CLEAN + "Total,,,,,-12.5,,\n", "line 5 has 'Total', so it is no step"),
        ("u,x,y,z\n1,2,3,4\n", "no name for the observation among \\['u', 'x'"),
        ("1,0,0,\n1,0,0,1\n0,1,0,1\n", "line 2 has 4 cells where 3 are due"),
        (HEADER + "\n", "holds no rows"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_forms_that_are_refused_with_their_cause(text, message, tmp_path):
    with pytest.raises(DemograftError, match=message):
        from_text(text, tmp_path)


def test_columns_are_mapped_by_prefix_or_by_list(tmp_path):
    text = CLEAN.replace("obs_0,obs_1,obs_2,action_0", "cos,sin,speed,torque_0")
    table = from_text(text, tmp_path, keys={"observation": "sin,cos,speed", "action": "torque"})
    assert matrix(table["observation"])[0].tolist() == [0.25, 0.5, 1.5]
    assert matrix(table["action"])[0].tolist() == [-1.25]


def test_a_misspelt_column_is_reported(tmp_path):
    (tmp_path / "rows.csv").write_text(CLEAN.replace("reward", "rewrad"))
    findings = demograft.audit(tmp_path / "rows.csv", env="Pendulum-v1")["files"][0]["findings"]
    assert findings[-1]["text"] == "Not read: 'rewrad'."


@pytest.mark.parametrize(
    "save",
    [
        np.savetxt,
        lambda path, rows: np.savetxt(path, rows, delimiter=",", header="Hopper"),
        lambda path, rows: pd.DataFrame(rows).to_csv(path, index=False),
    ],
)
def test_a_bare_matrix_is_observations_and_then_actions(save, hopper_episodes, tmp_path):
    rows = flat(hopper_episodes)
    save(tmp_path / "rows.txt", np.hstack([rows["observation"], rows["action"]]))
    table = loaded(tmp_path / "rows.txt", tmp_path / "out")
    np.testing.assert_array_equal(matrix(table["action"]), rows["action"])
    np.testing.assert_array_equal(table["episode_id"], rows["episode"])


@pytest.mark.parametrize(
    "text",
    [
        "0.5\nnan\n1\n",
        "0.5\n\n1\n",
        "\n0,5\nNA\n\n1\n\n",
        'Confidence\n0.5\n""\n1\n',
        ",confidence\n0,0.5\n1,\n2,1\n",
    ],
)
def test_partial_labels_from_a_text_file(text, tmp_path):
    (tmp_path / "labels").write_text(text)
    table = from_text(CLEAN, tmp_path, None, confidence=tmp_path / "labels")
    np.testing.assert_array_equal(table["confidence"], [0.5, np.nan, 1])


def test_too_few_labels_are_refused(tmp_path):
    labels = writers.npz(tmp_path / "labels", a=[1])
    with labels.open("wb") as file:
        np.save(file, [0.5, 1])
    with pytest.raises(DemograftError, match="has 2 labels, and the demonstrations have 3 rows"):
        from_text(CLEAN, tmp_path, confidence=labels)


def noted(hopper_episodes, notes):
    frame = writers.frame(hopper_episodes)
    header, *lines = frame.to_csv(index=False).splitlines()
    return "\n".join([f"note,{header}", *(f"{notes.get(n, '')},{x}" for n, x in enumerate(lines))])


@pytest.mark.parametrize("notes", [{4: '"slipped'}, {4: '"slipped', 9: 'to the left"'}])
def test_a_stray_quote_swallows_no_rows(notes, hopper_episodes, tmp_path):
    (tmp_path / "rows.csv").write_text(noted(hopper_episodes, notes))
    with pytest.raises(DemograftError, match=r"line 6 .*stray"):
        loaded(tmp_path / "rows.csv", tmp_path / "out")


def test_a_note_may_span_lines_and_the_last_line_needs_no_break(hopper_episodes, tmp_path):
    (tmp_path / "rows.csv").write_text(noted(hopper_episodes, {4: '"slipped,\nbadly"', 5: '3" up'}))
    table = loaded(tmp_path / "rows.csv", tmp_path / "out")
    np.testing.assert_array_equal(matrix(table["action"]), flat(hopper_episodes)["action"])


@pytest.mark.parametrize(("form", "lost"), [(None, 4), (None, 8), ("%.4f", 1), ("%.6e", 4)])
def test_a_file_cut_off_inside_its_last_number(form, lost, hopper_episodes, tmp_path):
    text = writers.frame(hopper_episodes).to_csv(float_format=form)
    (tmp_path / "rows.csv").write_text(text.rstrip()[:-lost])
    with pytest.raises(DemograftError, match="seems to be cut off"):
        loaded(tmp_path / "rows.csv", tmp_path / "out")
