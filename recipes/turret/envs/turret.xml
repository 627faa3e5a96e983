<mujoco model="turret">
  <compiler angle="radian"/>
  <option timestep="0.025" integrator="implicitfast" gravity="0 0 0">
    <flag contact="disable"/>
  </option>
  <!-- userdata: the shots fired, and whether one has hit -->
  <size nuserdata="2"/>
  <worldbody>
    <light pos="0 0 6"/>
    <geom type="plane" pos="0 2 -0.3" size="5 3 0.1" rgba="0.8 0.8 0.8 1"/>
    <body name="cart">
      <joint name="rail" type="slide" axis="1 0 0" range="-3.5 3.5"/>
      <geom type="box" pos="0 0 -0.2" size="0.3 0.2 0.1" mass="4" rgba="0.2 0.4 0.7 1"/>
      <body name="barrel">
        <joint name="yaw" axis="0 0 -1" range="-0.3 0.3" armature="0.02"/>
        <joint name="pitch" axis="1 0 0" range="-0.1 0.7" armature="0.02"/>
        <geom type="capsule" fromto="0 0 0 0 0.5 0" size="0.05" mass="0.3" rgba="0.2 0.2 0.2 1"/>
      </body>
    </body>
    <body name="target" pos="0 4 0">
      <joint name="target_x" type="slide" axis="1 0 0"/>
      <joint name="target_z" type="slide" axis="0 0 1"/>
      <geom name="target" size="0.2" rgba="0.8 0.3 0.1 1"/>
    </body>
  </worldbody>
  <actuator>
    <velocity joint="rail" kv="40" ctrlrange="-2 2"/>
    <velocity joint="yaw" kv="3" ctrlrange="-1.5 1.5"/>
    <velocity joint="pitch" kv="3" ctrlrange="-1.5 0.8"/>
  </actuator>
</mujoco>
