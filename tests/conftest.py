import gc
import logging
import os
from importlib.util import find_spec
from pathlib import Path

import mujoco
import pytest
from helpers import make_episodes, random_policy
from hypothesis import HealthCheck, settings

import demograft

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
for variable in (
    "DEMOGRAFT_WORKERS",
    "DEMOGRAFT_SCHEDULER",
    "DEMOGRAFT_TENSORBOARD",
    "PREFECT_API_URL",
):
    os.environ.pop(variable, None)

# Their reports would otherwise spend seconds on animations, which other files test.
WITHOUT_OPENGL = {
    "test_cluster", "test_no_reward", "test_pipeline", "test_project", "test_reproduce",
    "test_study", "test_upgrade", "test_wheel",
}  # fmt: skip
LONG = {
    "test_cluster", "test_flows", "test_interruptions", "test_pipeline", "test_reproduce",
    "test_wheel",
}  # fmt: skip
OLD_SIMULATORS, FIRST_TOO_NEW = {"robosuite", "gym_hil"}, (3, 9)


def simulators(item):
    return {name for mark in item.iter_markers("simulator") for name in mark.args}


def pytest_itemcollected(item):
    if simulators(item) & OLD_SIMULATORS:
        item.add_marker(pytest.mark.oldest)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """With CI set, a test is skipped only where the run on the oldest MuJoCo takes it."""
    version = tuple(map(int, mujoco.__version__.split(".")[:2]))
    if simulators(item) & OLD_SIMULATORS and version >= FIRST_TOO_NEW:
        pytest.skip("needs an older MuJoCo")
    if missing := [name for name in simulators(item) if find_spec(name) is None]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{missing[0]} is not installed")


def pytest_collection_modifyitems(items):
    """The long files go first, so that no process is left to finish one alone."""
    items.sort(key=lambda item: item.path.stem not in LONG)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Keeps unsolved runs and the notes of named environments out of the home folder."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def _without_waiting_for_the_disk():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: None)
        yield


@pytest.fixture(scope="module", autouse=True)
def _without_opengl(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.path.stem in WITHOUT_OPENGL:
            patch.setenv("MUJOCO_GL", "disable")
        yield


@pytest.fixture(scope="module", autouse=True)
def _quick_collections():
    """Closing a camera collects garbage, which would otherwise go through all that is imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _log_reaches_caplog():
    """A command or a stage that runs in this process keeps the log to its own handler."""
    yield
    logging.getLogger("demograft").propagate = True


@pytest.fixture(scope="session")
def public():
    """The folder of public files, which is not part of the repository."""
    if not os.environ.get("DEMOGRAFT_TEST_DATA"):
        pytest.skip("DEMOGRAFT_TEST_DATA is not set")
    return Path(os.environ["DEMOGRAFT_TEST_DATA"])


@pytest.fixture(scope="session")
def hopper_episodes():
    """Six episodes from Gymnasium itself: some fall, and some are cut off after 30 steps."""
    episodes = make_episodes("Hopper-v5", 6, 30, scale=0.5)
    assert {each["terminated"][-1] for each in episodes} == {True, False}
    return episodes


@pytest.fixture(scope="session")
def hopper(tmp_path_factory):
    """A folder with a Hopper `policy`, its `demos`, their `rollouts` and `scores`."""
    folder = tmp_path_factory.mktemp("hopper")
    policy = random_policy("Hopper-v5", folder / "policy")
    demograft.record(policy, env="Hopper-v5", episodes=4, stochastic=True, out=folder / "demos")
    return scored(folder, policy)


@pytest.fixture(scope="session")
def maze(tmp_path_factory):
    """The same for short episodes in the U maze, which a script demonstrates."""
    folder, env = tmp_path_factory.mktemp("maze"), "PointMaze_UMaze-v3"
    short = {"env": env, "env_args": {"max_episode_steps": 20}}
    demograft.record("scripted:0.3", **short, episodes=4, out=folder / "demos")
    return scored(folder, random_policy(env, folder / "policy"))


def scored(folder, policy):
    demograft.augment(
        folder / "demos", policy=policy, out=folder / "rollouts", rollouts=3, horizon=12
    )
    demograft.score(folder / "demos", augmentations=folder / "rollouts", out=folder / "scores")
    return folder


@pytest.fixture(scope="session")
def turret(tmp_path_factory):
    """A project of the turret recipe, whose module is imported by now."""
    demograft.init(folder := tmp_path_factory.mktemp("turret"), recipe="turret")
    return folder
