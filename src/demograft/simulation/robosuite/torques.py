"""Operational space control (Khatib, 1987) of one arm, compiled.

With the arm's mass matrix M and the hand's Jacobian J, the hand's inertia is Λ = (J M⁻¹ Jᵀ)⁻¹. The
torques are Jᵀ Λ a + b + (M − Jᵀ Λ J) p, where a is a spring's acceleration of the hand, b is
gravity and the Coriolis forces, and p draws the joints to a posture without moving the hand.
"""

import numpy as np
from numba import njit

POSTURE_STIFFNESS = 10.0  # robosuite's, which is critically damped
SINGULAR = 1e-7  # A pivot this small beside its diagonal entry would cost digits that matter.


@njit(cache=True)
def _solve(matrix: np.ndarray, rows: np.ndarray) -> bool:
    """Replace each of the `rows` by matrix⁻¹ row, through a Cholesky factor. False if singular."""
    size, lower = len(matrix), np.empty(matrix.shape)
    for i in range(size):
        for j in range(i + 1):
            rest = matrix[i, j]
            for k in range(j):
                rest -= lower[i, k] * lower[j, k]
            if i == j and not rest > SINGULAR * matrix[i, i]:
                return False
            lower[i, j] = np.sqrt(rest) if i == j else rest / lower[j, j]
    for row in rows:
        for i in range(size):
            for k in range(i):
                row[i] -= lower[i, k] * row[k]
            row[i] /= lower[i, i]
        for i in range(size - 1, -1, -1):
            for k in range(i + 1, size):
                row[i] -= lower[k, i] * row[k]
            row[i] /= lower[i, i]
    return True


@njit(cache=True)
def set_torques(
    indices: np.ndarray,  # (3, joints): the arm's places in qpos, qvel and ctrl
    goal: np.ndarray,  # (4, 3): the hand's orientation and then its position, in the world's frame
    gains: np.ndarray,  # (2, 6): stiffness and damping
    posture: np.ndarray,
    uncoupled: bool,  # whether forces and moments each have an inertia of their own
    jacobian: np.ndarray,  # (6, nv)
    inertia: np.ndarray,  # (nv, nv)
    orientation: np.ndarray,  # (3, 3)
    position: np.ndarray,
    qpos: np.ndarray,
    qvel: np.ndarray,
    bias: np.ndarray,
    ctrlrange: np.ndarray,
    ctrl: np.ndarray,
) -> bool:
    """Write the arm's torques to `ctrl`. False, and nothing written, if the arm is singular."""
    dofs, size = indices[1], indices.shape[1]
    mass, mobility, pull = np.empty((size, size)), np.empty((6, size)), np.empty(size)
    damping = 2 * np.sqrt(POSTURE_STIFFNESS)
    for i in range(size):
        pull[i] = POSTURE_STIFFNESS * (posture[i] - qpos[indices[0, i]]) - damping * qvel[dofs[i]]
        for j in range(size):
            mass[i, j] = inertia[dofs[i], dofs[j]]
        for axis in range(6):
            mobility[axis, i] = jacobian[axis, dofs[i]]
    if not _solve(mass, mobility):
        return False

    # The rows of `wrench` are a and J p, and become Λ a and Λ J p.
    inverse, wrench = np.zeros((6, 6)), np.zeros((2, 6))
    for axis in range(6):
        error, speed = 0.0, 0.0
        if axis < 3:
            error = goal[3, axis] - position[axis]
        else:  # half the sum of the cross products of the two frames' axes
            u, v = (axis + 1) % 3, (axis + 2) % 3
            for k in range(3):
                error += (orientation[u, k] * goal[v, k] - orientation[v, k] * goal[u, k]) / 2
        for i in range(size):
            speed += jacobian[axis, dofs[i]] * qvel[dofs[i]]
            wrench[1, axis] += jacobian[axis, dofs[i]] * pull[i]
            for other in range(6):
                inverse[axis, other] += jacobian[axis, dofs[i]] * mobility[other, i]
        wrench[0, axis] = gains[0, axis] * error - gains[1, axis] * speed
    if not _solve(inverse, wrench[1:]):
        return False
    for axis in range(3 if uncoupled else 0):
        for other in range(3, 6):
            inverse[axis, other] = inverse[other, axis] = 0.0
    _solve(inverse, wrench[:1])

    for i in range(size):
        torque, actuator = bias[dofs[i]], indices[2, i]
        for j in range(size):
            torque += mass[i, j] * pull[j]
        for axis in range(6):
            torque += jacobian[axis, dofs[i]] * (wrench[0, axis] - wrench[1, axis])
        ctrl[actuator] = min(max(torque, ctrlrange[actuator, 0]), ctrlrange[actuator, 1])
    return True
