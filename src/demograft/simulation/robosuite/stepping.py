"""The substeps of one action: with robosuite's controllers, or with compiled torques for OSC.

Both leave out the observables, which robosuite updates after every substep.
"""

from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np

from demograft.simulation.robosuite.torques import set_torques


def substeps(env: Any) -> int:
    return int(env.control_timestep / env.model_timestep)


def own_step(env: Any, action: np.ndarray) -> None:
    model, data = env.sim.model._model, env.sim.data._data
    _prepare_controllers(env)
    for substep in range(substeps(env)):
        mujoco.mj_step1(model, data)
        env._pre_action(action, policy_step=substep == 0)
        mujoco.mj_step2(model, data)


def _prepare_controllers(env: Any) -> None:
    """A controller acts in an episode's first substep on what it read during the reset, when the
    fingers had not been placed. At any other time it reads the simulation anew."""
    model, data = env.sim.model._model, env.sim.data._data
    for robot in env.robots:
        for controller in robot.part_controllers.values():
            controller.new_update = True
        if data.time == 0:
            places = robot._ref_gripper_joint_pos_indexes.values()
            fingers, qpos = [each for own in places for each in own or ()], data.qpos.copy()
            data.qpos[fingers] = model.qpos0[fingers]
            for controller in robot.part_controllers.values():
                controller.update(force=True)
            data.qpos = qpos


def may_go_fast(env: Any) -> bool:
    """Whether it has only OSC arms on fixed bases and plain grippers, and its reward does not read
    the robot's record of forces, as Wipe's does."""
    known = {"FixedBaseRobot", "CompositeController"}
    known |= {"OperationalSpaceController", "SimpleGripController"}
    parts = [*env.robots, *(robot.composite_controller for robot in env.robots)]
    parts += [each for robot in env.robots for each in robot.part_controllers.values()]
    smoothed = any(getattr(each, "interpolator_pos", None) for each in parts)
    is_known = {type(each).__name__ for each in parts} <= known
    return is_known and not smoothed and not hasattr(env, "wiped_markers")


def fast_step(env: Any, action: np.ndarray) -> None:
    """The goals are robosuite's own, since it rounds them to float32 in ways that would show."""
    model, data = env.sim.model._model, env.sim.data._data
    is_first = data.time == 0
    _prepare_controllers(env)
    mujoco.mj_step1(model, data)
    if is_first:
        env._pre_action(action, policy_step=True)
    else:
        _set_goals(env, action)
    drivers = [_driver(robot, arm) for robot in env.robots for arm in robot.arms]
    for substep in range(substeps(env)):
        if substep:
            mujoco.mj_step1(model, data)
        if substep or not is_first:
            for drive in drivers:
                drive()
        mujoco.mj_step2(model, data)


def _set_goals(env: Any, action: np.ndarray) -> None:
    data, first = env.sim.data._data, 0
    for robot in env.robots:
        whole = robot.composite_controller
        for arm in robot.arms:  # A goal depends on nothing else that the controller would read.
            controller, site = whole.part_controllers[arm], robot.eef_site_id[arm]
            controller.ref_pos[:] = data.site_xpos[site]
            controller.ref_ori_mat[:] = data.site_xmat[site].reshape(3, 3)
            controller.new_update = False
        size = max(stop for _, stop in whole._action_split_indexes.values())
        whole.update_state()
        whole.set_goal(action[first : first + size])
        first += size
        for part in whole.part_controllers.keys() - set(robot.arms):
            _run_controller(robot, part)  # A gripper's command stays the same until the next step.


def _run_controller(robot: Any, part: str) -> None:
    controller = robot.part_controllers[part]
    controller.new_update = True
    command = controller.clip_torques(controller.run_controller())
    robot.sim.data.ctrl[robot._ref_actuators_indexes_dict[part]] = command


def _driver(robot: Any, arm: str) -> Callable[[], None]:
    """What sets the arm's torques in each substep, towards the goal that it has now."""
    model, data = robot.sim.model._model, robot.sim.data._data
    controller, site = robot.part_controllers[arm], robot.eef_site_id[arm]
    goal = np.empty((4, 3))
    goal[:3], goal[3] = controller.goal_ori, controller.goal_pos
    if controller.input_ref_frame == "base":
        mujoco.mju_mulMatMat(goal[:3], controller.origin_ori, goal[:3].copy())
        mujoco.mju_mulMatVec(goal[3], controller.origin_ori, goal[3].copy())
        goal[3] += controller.origin_pos
    jacobian, inertia = np.empty((6, model.nv)), np.empty((model.nv, model.nv))
    linear, angular, sparse_inertia = jacobian[:3], jacobian[3:], data.qM
    actuators = robot._ref_actuators_indexes_dict[arm]
    arguments = (
        np.array([controller.qpos_index, controller.qvel_index, actuators]),
        goal,
        np.array([controller.kp, controller.kd], np.float64),
        controller.initial_joint,
        bool(controller.uncoupling),
        jacobian,
        inertia,
        data.site_xmat[site].reshape(3, 3),
        data.site_xpos[site],
        data.qpos,
        data.qvel,
        data.qfrc_bias,
        model.actuator_ctrlrange,
        data.ctrl,
    )

    def drive() -> None:
        mujoco.mj_jacSite(model, data, linear, angular, site)
        mujoco.mj_fullM(model, inertia, sparse_inertia)
        if not set_torques(*arguments):
            _run_controller(robot, arm)  # which takes pseudo-inverses

    return drive
