"""Robots: their descriptions, kinematics and shapes, and how they follow commands.

kinematics, urdf, mjcf          the tree of joints, and its readers
link_meshes                     what the links look like, and what they touch with
grippers, gripper_detection     which links are a gripper, and its state in a joint log
arm                             `Arm`: a description, placed in the world
rig                             `Rig`: all arms of a scene as one tree, with inverse kinematics
tree                            forward kinematics and Jacobians of all links at once
hand, pads, capsules            the fingers' pads and the links, as the capsules that touch a twin
postures                        which of many solutions of inverse kinematics to take
home                            where the hands start, and whether they reach the object
overlaps                        capsules that are in one another
action_layout                   the numbers of an action, and the joint targets that they mean
looks                           the visual meshes, simplified
servo                           the lag between a command and the motion, and its fit
"""
