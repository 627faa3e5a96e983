<mujoco model="puck">
  <option timestep="0.02" integrator="implicitfast" gravity="0 0 0"/>
  <default>
    <geom condim="1" solref="0.04 1"/>
    <joint type="slide"/>
  </default>
  <worldbody>
    <light pos="0 0 3"/>
    <camera name="above" pos="0 0 1.5"/>
    <geom type="box" pos="0 0 -0.04" size="0.5 0.5 0.01" contype="0" conaffinity="0" rgba="0.85 0.85 0.8 1"/>
    <site name="gutter" type="box" pos="0 -0.25 -0.028" size="0.08 0.25 0.002" rgba="0.15 0.15 0.15 1"/>
    <site name="pocket" type="cylinder" pos="0.27 -0.25 -0.028" size="0.08 0.002" rgba="0.2 0.7 0.4 1"/>
    <body name="finger">
      <joint name="finger_x" axis="1 0 0" range="-0.5 0.5"/>
      <joint name="finger_y" axis="0 1 0" range="-0.5 0.5"/>
      <geom size="0.04" mass="0.5" rgba="0.2 0.4 0.7 1"/>
    </body>
    <body name="puck">
      <joint name="puck_x" axis="1 0 0" range="-0.45 0.45" damping="5"/>
      <joint name="puck_y" axis="0 1 0" range="-0.45 0.45" damping="5"/>
      <geom size="0.06" mass="0.1" rgba="0.8 0.3 0.1 1"/>
    </body>
  </worldbody>
  <actuator>
    <velocity joint="finger_x" kv="50" gear="2" ctrlrange="-1 1"/>
    <velocity joint="finger_y" kv="50" gear="2" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
