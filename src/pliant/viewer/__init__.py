"""An interactive twin in the browser, to drag and to play back. It needs the `viewer` extra.

server        `Viewer`: the viser server, its controls and its loop
session       the simulation under the pointer, independent of the browser
teleoperation `Teleoperation`: a task's robot under the pointer, as a policy
listening     starts and stops a server
object_view   the object's mesh and Gaussians in the scene
"""

from pliant.viewer.server import Viewer
from pliant.viewer.teleoperation import Teleoperation

__all__ = ["Teleoperation", "Viewer"]
