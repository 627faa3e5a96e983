"""The default study's task draws itself."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

PUCK = runpy.run_path(str(Path(__file__).parents[1] / "envs/puck.py"))


@pytest.mark.parametrize(("width", "height"), [(48, 48), (32, 32), (64, 40)])
@given(x=st.floats(-0.4, 0.4), y=st.floats(0.1, 0.4))
def test_a_picture_shows_the_puck_to_a_tenth_of_a_pixel(width, height, x, y):
    env = PUCK["PuckEnv"](render_mode="rgb_array", width=width, height=height)
    env.set_state(np.array([-0.4, -0.4, x, y]), np.zeros(4))
    picture = env.render()
    assert (picture.shape, picture.dtype) == ((height, width, 3), np.uint8)
    half = height // 2  # the finger is in the lower half
    change = PUCK["empty_table"](width, height)[:half, :, 2] - picture[:half, :, 2].astype(float)
    rows, columns = np.indices(change.shape) + 0.5
    seen = np.average(columns, weights=change), np.average(rows, weights=change)
    scale = min(width, height) / (2 * PUCK["VIEW"])
    assert seen == pytest.approx((width / 2 + x * scale, height / 2 - y * scale), abs=0.1)
