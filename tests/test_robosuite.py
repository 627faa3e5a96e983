"""The robosuite adapter, held against plain robosuite."""

import copy
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest

from benchmarks import plain_robosuite as plain
from benchmarks.robosuite_speed import TARGETS, compare
from demograft.base.errors import DemograftError
from demograft.simulation.robosuite import arguments
from demograft.simulation.tasks import make_task, task_of
from demograft.simulation.variants import Variant

needs_robosuite = pytest.mark.simulator("robosuite")
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def lift():
    return make_task("robosuite:Lift")


@pytest.fixture(autouse=True)
def _quiet_import(request):
    """A plain import would leave MUJOCO_GL set for the tests that follow."""
    if request.node.get_closest_marker("simulator"):
        arguments.imported()


def actions_for(task, count, seed=0):
    drawn = np.random.default_rng(seed).uniform(-1, 1, (count, task.spec.action_size))
    return drawn.astype(np.float32)


def outcomes(instance, actions):
    steps = [instance.step(action) for action in actions]
    return np.array([[*each.observation, each.reward, each.success] for each in steps])


@slow
@needs_robosuite
@pytest.mark.parametrize("name", TARGETS)
def test_steps_agree_with_robosuite_while_touching_and_grasping(name):
    found = compare(name, {"reward_shaping": True, "hard_reset": name == "Lift"}, steps=62)
    assert found.differences.max() < 1e-6
    assert found.grasping if name in ("Lift", "PickPlaceCan", "Stack") else found.touching


@slow
@needs_robosuite
@pytest.mark.parametrize(
    ("name", "env_args", "is_fast"),
    [
        ("Lift", {"type": "OSC_POSE", "control_delta": False, "uncouple_pos_ori": False}, True),
        ("Lift", {"type": "OSC_POSE", "impedance_mode": "variable_kp"}, True),
        ("Lift", {"type": "OSC_POSITION", "kp": 60, "damping": 0.5}, True),
        ("Lift", {"type": "OSC_POSE", "interpolation": "linear"}, False),
        ("Lift", {"type": "JOINT_POSITION"}, False),
        ("Lift", {"robots": "PandaOmron"}, False),
        ("PickPlaceSingle", {}, True),
        ("TwoArmHandover", {"env_configuration": "single-arm-opposed"}, True),
        ("Wipe", {}, False),
    ],
)
def test_a_busy_copy_that_is_restored_takes_robosuites_own_steps(name, env_args, is_fast):
    env_args = {"controller_configs": env_args} if "type" in env_args else env_args
    task = make_task(f"robosuite:{name}", env_args)
    first, second, actions = task.instance(), task.instance(), actions_for(task, 4)
    assert second.env.unwrapped.is_fast == is_fast
    first.env.unwrapped.is_fast = False
    first.reset(1)
    second.reset(2)
    for action in actions:
        second.step(-action)
        second.branch(first.save(), 0)
        assert outcomes(second, [action]) == pytest.approx(outcomes(first, [action]), abs=1e-9)


@slow
@needs_robosuite
@pytest.mark.parametrize("name", ["Lift", "TwoArmHandover", "TwoArmPegInHole"])
def test_a_reset_gives_the_model_that_robosuite_draws_and_compiles(name):
    task = make_task(f"robosuite:{name}")
    env, theirs = task.instance().env.unwrapped, task.instance().env.unwrapped.suite
    theirs.hard_reset = True
    env.reset(seed=3)
    plain.reset(theirs, 3)
    assert env.data.qpos == pytest.approx(theirs.sim.data.qpos, abs=1e-12)
    for field in ("geom_size", "geom_friction", "geom_rbound", "body_mass", "body_inertia",
                  "body_ipos", "body_invweight0", "bvh_aabb", "bvh_nodeid"):  # fmt: skip
        assert np.allclose(getattr(env.model, field), getattr(theirs.sim.model, field)), field


@needs_robosuite
def test_a_copy_is_small_and_its_pictures_model_is_numbered_alike(lift):
    env = lift.instance().env.unwrapped
    env.reset(seed=1)
    whole, cube = env.visual_model(), env.model.geom("cube_g0_vis")
    assert env.model.nbuffer < 5e6 < whole.nbuffer
    assert (whole.ngeom, whole.geom("cube_g0_vis").id) == (env.model.ngeom, cube.id)
    assert (whole.geom_size[cube.id] == cube.size).all()


@needs_robosuite
def test_a_variant_holds_for_an_object_whose_size_is_drawn(lift):
    simulator, ids = lift.simulator(1), np.arange(1)
    simulator.vary([Variant(mass=2, friction=0.5)])
    model = simulator._copies._instances[0].data.model
    for seed in (1, 2):
        simulator.reset(ids, [seed])
        simulator.step(ids, actions_for(lift, 1))
        cube = model.geom("cube_g0")
        assert model.body("cube_main").mass == pytest.approx(2 * 1000 * 8 * cube.size.prod())
        assert cube.friction[0] == 0.5


@needs_robosuite
def test_a_checkpoint_continues_to_the_same_bytes(lift):
    first, second, ids = lift.simulator(2), lift.simulator(2), np.arange(2)
    first.reset(ids, [1, 2])
    first.step(ids, actions_for(lift, 2))
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    one, other = (each.step(ids, actions_for(lift, 2, 1)).observation for each in (first, second))
    assert one.tobytes() == other.tobytes()


@needs_robosuite
def test_a_singular_arm_is_left_to_robosuites_controller(lift, monkeypatch):
    from demograft.simulation.robosuite import stepping

    found, solved, kernel = [], [], stepping.set_torques
    monkeypatch.setattr(stepping, "set_torques", lambda *k: solved.append(kernel(*k)) or solved[-1])
    for is_fast in (False, True):
        instance = lift.instance()
        instance.reset(0)
        instance.env.unwrapped.is_fast = is_fast
        instance.data.time, instance.data.qpos[:7] = 1.0, [0, 0, 0, -0.467, 0, 0, 0]
        found.append(outcomes(instance, actions_for(lift, 1)))
    assert not solved[0]
    assert found[1] == pytest.approx(found[0], abs=1e-6)


@needs_robosuite
@pytest.mark.parametrize("name", ["Lift", "Door"])
def test_a_recording_gives_back_its_episode_and_its_scene(name):
    from demograft.simulation.robosuite.recordings import read_episode

    task, states, due = make_task(f"robosuite:{name}"), [], []
    instance, actions = task.instance(), actions_for(task, 8)
    due.append(instance.reset(5))
    for action in actions:
        states.append(instance.env.unwrapped.suite.sim.get_state().flatten())
        due.append(instance.step(action).observation)
    root = ElementTree.fromstring(instance.env.unwrapped.suite.model.get_xml())
    instance.env.unwrapped.scene.write(root)
    found = read_episode(task, np.array(states), actions, ElementTree.tostring(root, "unicode"))
    assert found.observations == pytest.approx(np.array(due), abs=1e-6)
    assert found.drift.max() < 1e-9
    for broken in ("<mujoco", '<a><body name="table" pos="0 nan 0"/></a>'):
        with pytest.raises(DemograftError, match="model_file"):
            read_episode(task, np.array(states), actions, broken)


@needs_robosuite
def test_a_table_may_name_a_task_and_its_horizon_is_the_time_limit(lift, tmp_path):
    spec = lift.spec.model_copy(update={"env_args": {"horizon": 7, "has_renderer": True}})
    assert (task_of(spec, tmp_path).spec.step_limit, lift.spec.step_limit) == (7, 1000)


@slow
@needs_robosuite
def test_plain_robosuite_counts_the_episodes_that_succeed(monkeypatch):
    def predict(observation, step):
        step = step or 0
        move = 20 * observation[-3:] if step < 30 else [0, 0, 1]
        return np.r_[move, 0, 0, 0, 1 if step > 22 else -1], step + 1

    policy = SimpleNamespace(predict=predict, observation_space=None)
    monkeypatch.setattr(plain.demograft, "load_policy", lambda path: policy)
    rates = [plain.success_rate("", {"horizon": k, "hard_reset": False}, 1, 5000) for k in (3, 50)]
    assert rates == [0, 1]


@needs_robosuite
@pytest.mark.parametrize(
    ("env", "env_args", "words"),
    [
        ("lift", {}, "Choose from Door, Lift"),
        ("Lift", {"robots": "Pand"}, "argument robots"),
        ("Lift", {"robot": "Panda"}, "argument robot: is unknown"),
        ("Lift", {"horizon": 0}, "argument horizon"),
        ("Lift", {"control_freq": 1e-9}, "argument control_freq"),
        ("Lift", {"controller_configs": {"type": "OSC"}}, "argument controller_configs"),
    ],
)
def test_a_mistake_is_named(env, env_args, words):
    with pytest.raises(DemograftError, match=words):
        make_task(f"robosuite:{env}", env_args)


@pytest.mark.parametrize("value", ["osc.json", "/a/b", {"parts": [{"file": "../a"}]}, "os:system"])
def test_an_argument_names_no_path_or_module(value):
    with pytest.raises(DemograftError, match="only numbers and names"):
        arguments.plain_arguments({"controller_configs": value})
