<?xml version="1.0"?>
<!-- A plain six-axis arm with a parallel gripper, so that a task runs before you give it your own robot. -->
<robot name="default_arm">
  <material name="shell"><color rgba="0.88 0.88 0.86 1"/></material>
  <material name="joint"><color rgba="0.25 0.3 0.38 1"/></material>
  <material name="pad"><color rgba="0.12 0.12 0.13 1"/></material>
  <link name="base">
    <visual><origin xyz="0 0 0.05" rpy="0 0 0"/><geometry><cylinder radius="0.06" length="0.1"/></geometry><material name="joint"/></visual>
  </link>
  <link name="shoulder">
    <visual><origin xyz="0 0 0.05" rpy="0 0 0"/><geometry><cylinder radius="0.045" length="0.1"/></geometry><material name="shell"/></visual>
    <visual><origin xyz="0 0 0.12" rpy="1.5708 0 0"/><geometry><cylinder radius="0.048" length="0.11"/></geometry><material name="joint"/></visual>
  </link>
  <link name="upper_arm">
    <visual><origin xyz="0 0 0.2" rpy="0 0 0"/><geometry><cylinder radius="0.035" length="0.4"/></geometry><material name="shell"/></visual>
    <visual><origin xyz="0 0 0.4" rpy="1.5708 0 0"/><geometry><cylinder radius="0.04" length="0.09"/></geometry><material name="joint"/></visual>
  </link>
  <link name="forearm">
    <visual><origin xyz="0 0 0.1" rpy="0 0 0"/><geometry><cylinder radius="0.03" length="0.2"/></geometry><material name="shell"/></visual>
  </link>
  <link name="wrist">
    <visual><origin xyz="0 0 0.1" rpy="0 0 0"/><geometry><cylinder radius="0.026" length="0.2"/></geometry><material name="shell"/></visual>
    <visual><origin xyz="0 0 0.2" rpy="1.5708 0 0"/><geometry><cylinder radius="0.032" length="0.07"/></geometry><material name="joint"/></visual>
  </link>
  <link name="flange">
    <visual><origin xyz="0 0 0.035" rpy="0 0 0"/><geometry><cylinder radius="0.024" length="0.07"/></geometry><material name="shell"/></visual>
  </link>
  <link name="hand">
    <visual><origin xyz="0 0 0.015" rpy="0 0 0"/><geometry><box size="0.04 0.11 0.03"/></geometry><material name="joint"/></visual>
  </link>
  <link name="left_finger">
    <visual><origin xyz="0 0.004 0.035" rpy="0 0 0"/><geometry><box size="0.02 0.008 0.07"/></geometry><material name="pad"/></visual>
  </link>
  <link name="right_finger">
    <visual><origin xyz="0 -0.004 0.035" rpy="0 0 0"/><geometry><box size="0.02 0.008 0.07"/></geometry><material name="pad"/></visual>
  </link>
  <link name="tcp"/>
  <joint name="pan" type="revolute">
    <parent link="base"/><child link="shoulder"/><origin xyz="0 0 0.1"/>
    <axis xyz="0 0 1"/><limit lower="-3.1" upper="3.1" velocity="3" effort="50"/>
  </joint>
  <joint name="lift" type="revolute">
    <parent link="shoulder"/><child link="upper_arm"/><origin xyz="0 0 0.12"/>
    <axis xyz="0 1 0"/><limit lower="-1.9" upper="1.9" velocity="3" effort="50"/>
  </joint>
  <joint name="elbow" type="revolute">
    <parent link="upper_arm"/><child link="forearm"/><origin xyz="0 0 0.4"/>
    <axis xyz="0 1 0"/><limit lower="0" upper="2.7" velocity="3" effort="50"/>
  </joint>
  <joint name="forearm_roll" type="revolute">
    <parent link="forearm"/><child link="wrist"/><origin xyz="0 0 0.2"/>
    <axis xyz="0 0 1"/><limit lower="-3.1" upper="3.1" velocity="4" effort="50"/>
  </joint>
  <joint name="wrist_pitch" type="revolute">
    <parent link="wrist"/><child link="flange"/><origin xyz="0 0 0.2"/>
    <axis xyz="0 1 0"/><limit lower="-2.1" upper="2.1" velocity="4" effort="50"/>
  </joint>
  <joint name="wrist_roll" type="revolute">
    <parent link="flange"/><child link="hand"/><origin xyz="0 0 0.07"/>
    <axis xyz="0 0 1"/><limit lower="-6.2" upper="6.2" velocity="4" effort="50"/>
  </joint>
  <joint name="finger" type="prismatic">
    <parent link="hand"/><child link="left_finger"/><origin xyz="0 0 0.03"/>
    <axis xyz="0 1 0"/><limit lower="0" upper="0.045" velocity="0.1" effort="50"/>
  </joint>
  <joint name="other_finger" type="prismatic">
    <parent link="hand"/><child link="right_finger"/><origin xyz="0 0 0.03"/>
    <axis xyz="0 -1 0"/><limit lower="0" upper="0.045" velocity="0.1" effort="50"/><mimic joint="finger"/>
  </joint>
  <joint name="tcp" type="fixed">
    <parent link="hand"/><child link="tcp"/><origin xyz="0 0 0.1"/>
  </joint>
</robot>
