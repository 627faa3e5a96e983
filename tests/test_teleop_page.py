"""The page of `teleop` in headless Chromium, on the puck."""

import os
import shutil

import gymnasium
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, matrix, random_policy
from selenium.webdriver import ActionChains, Keys

import demograft
from benchmarks.browser import PUCK_KEYS, Page, chromium, served, wait_for

pytestmark = pytest.mark.slow
PUCK = "puck:Puck-v0"
PAD = """const pad = {mapping: "standard", axes: arguments[0], buttons: []};
navigator.getGamepads = () => [null, pad];"""


@pytest.fixture(scope="module")
def driver():
    if not shutil.which("chromedriver"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromedriver is not installed")
    with chromium() as made:
        yield made


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    shutil.copytree(ROOT / "envs", (made := tmp_path_factory.mktemp("teleop")) / "envs")
    return made


def test_keys_give_a_successful_episode_that_outlives_its_tab_and_server(
    driver, folder, monkeypatch
):
    with served(folder, "--env", PUCK, "--out", "demos", "--size", 96) as server:
        page = Page(driver, server.address)
        page.type(PUCK_KEYS[:12] + "<<^^")
        page.rewind(12)
        page.says("Rewound to step 12 of")
        page.type(PUCK_KEYS[12:30])
        page = Page(driver, server.address)  # as when the tab is closed and opened again
        assert page.step == 30
        page.type(PUCK_KEYS[30:])
        page.says("It ends in success.")
        page.press(Keys.ENTER)
        page.says("Kept: episode 1 has 73 steps, and ends in success.")
        assert (page.step, page.seed) == (0, 1_000_001)
        assert page.text("command").startswith(
            f"demograft init demos-study --demos demos --env {PUCK} "
        )
        assert not driver.get_log("browser")
        server.process.kill()
        page.says("Kept episodes are on disk")

    rows = pd.read_parquet(folder / "demos")
    assert rows["success"].tolist() == rows["terminated"].tolist() == [False] * 72 + [True]
    assert (set(rows["driver"]), set(rows["seed"]), rows["state_exact"].all()) == (
        {"operator"},
        {"1000000"},
        True,
    )
    monkeypatch.syspath_prepend(ROOT / "envs")
    env = gymnasium.make(PUCK)
    env.reset(seed=1_000_000)
    for action, qpos in zip(matrix(rows["action"]), matrix(rows["qpos"]), strict=True):
        np.testing.assert_array_equal(env.unwrapped.data.qpos, qpos)
        *_, info = env.step(np.float32(action))
    assert info["success"]
    (audit,) = demograft.audit(folder / "demos", env=PUCK)["files"]
    assert not audit["mismatch"]


def test_a_policy_is_taken_over_by_mouse_and_gamepad_and_changed_keys(driver, folder, monkeypatch):
    monkeypatch.chdir(ROOT)
    policy, before = random_policy(PUCK, folder / "policy"), len([*folder.glob("demos/*.parquet")])
    with served(
        folder, "--env", PUCK, "--out", "demos", "--size", 96, "--policy", policy
    ) as server:
        page = Page(driver, server.address)
        page.says("The policy did badly in this scene.")
        driver.find_element("xpath", "//td/button[text()='→']").click()
        page.press("k")
        page.choose("speed", "25%")
        page.press("p")
        wait_for(lambda: page.step >= 3)
        page.rewind(3)
        page = Page(driver, server.address)  # which remembers the key
        page.type("k")
        page.press(">")  # which does nothing now

        canvas = page.element("picture")
        ActionChains(driver, 0).click_and_hold(canvas).move_by_offset(0, -200).perform()
        wait_for(lambda: page.step >= 7)
        ActionChains(driver, 0).release().perform()
        driver.execute_script(PAD, [-1, 0, 0, 0])
        wait_for(lambda reached=page.step: page.step >= reached + 2)
        driver.execute_script(PAD, [0, 0, 0, 0])

        first = driver.current_window_handle
        driver.switch_to.new_window("tab")
        second = Page(driver, server.address)
        second.says("Another tab is driving")
        other = driver.current_window_handle
        driver.switch_to.window(first)
        driver.close()
        driver.switch_to.window(other)
        wait_for(lambda: second.text("facts"))
        second.element("keep").click()
        second.says("Kept")
        assert f"demos: {before + 1} episode" in server.stop()

    rows = pd.read_parquet(folder / "demos").query(f"episode_id == {before}")
    assert set(rows["seed"]) == {str(1_000_000 + before)}
    assert rows["driver"].tolist() == ["policy"] * 3 + ["operator"] * (len(rows) - 3)
    seen, action = matrix(rows["observation"]), matrix(rows["action"])
    np.testing.assert_allclose(
        action[:3], demograft.load_policy(policy).predict(seen[:3])[0], atol=1e-5
    )
    np.testing.assert_allclose(action[[3, 6, -1]], [[0.8, 0], [0, 1], [-1, 0]], atol=0.02)
