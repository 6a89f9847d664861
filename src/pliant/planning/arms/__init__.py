"""Planning for a robot. The search moves bare tools, and its best moves are then turned into joint paths.

robot_tools     `RobotTools`: the robot as the planner's `Effectors`, and the twin as it feels the hands
grips           where and how two pads take a rope, a cloth or a solid
pad_paths       a move from the hands' home and back: approach, close, carry, open
joint_paths     inverse kinematics along that, timing, and collisions
reach           a cheap limit that keeps the search within the arms' reach
"""
