"""Small scenes that several tests share."""

from pliant.softbody import Box, Mesh, Scene, Sphere


def cube(side=0.04, size=0.02, *, low=(0, 0, 0), material=None, **world):
    scene = Scene(**world)
    scene.solid("cube", Box(low, [each + side for each in low]), size=size, **(material or {}))
    return scene


def beam(size=0.015, material=None, **world):
    scene = Scene(**world)
    scene.solid("beam", Box((0, 0, 0), (0.09, 0.03, 0.03)), size=size, **(material or {}))
    scene.pin(Box((0, 0, 0), (0, 0.03, 0.03)))
    return scene


def limb(root="free", joint="revolute", limits=None, youngs=2e4, **world):
    """Two bones in a bar along x."""
    scene = Scene(**world)
    scene.solid("limb", Box((0, 0, 0), (0.1, 0.02, 0.04)), size=0.02, youngs=youngs)
    scene.bone("upper", Box((0, 0, 0), (0.04, 0.02, 0.02)), joint=root)
    pivot = None if joint == "prismatic" else (0.05, 0.01, 0.01)
    axis = {"revolute": (0, 1, 0), "prismatic": (1, 0, 0), "ball": None}[joint]
    lower = Box((0.06, 0, 0), (0.1, 0.02, 0.02))
    scene.bone("lower", lower, parent="upper", joint=joint, pivot=pivot, axis=axis, limits=limits)
    strength = 3.0 if joint == "prismatic" else 0.03
    scene.torque("elbow", bone="lower", axis=(0, 1, 0.5) if joint == "ball" else None, strength=strength)
    return scene


def ball_on_cloth(**world):
    scene = Scene(**world)
    scene.cloth("sheet", Mesh.sheet((-0.1, -0.1, 0), (0.2, 0, 0), (0, 0.2, 0), 0.04), youngs=1e6)
    scene.pin(Box((-0.1, -0.1, 0), (0.1, 0.1, 0)) - Box((-0.09, -0.09, -1), (0.09, 0.09, 1)), body="sheet")
    scene.solid("ball", Sphere((0.013, 0.007, 0.0315), 0.03), size=0.02, density=300)
    return scene


def tendon_arm(by, strength, length=0.09, size=0.015, tendon=None, **world):
    """A beam along x. Positive commands pull a tendon near its top, and negative ones one near its bottom."""
    scene = Scene(**world)
    scene.solid("arm", Box((0, 0, 0), (length, 0.03, 0.03)), size=size, youngs=1e5, damping=0.02)
    scene.pin(Box((0, -1, -1), (0, 1, 1)))
    for height, reverse in ((0.026, False), (0.004, True)):
        path = [(0, 0.015, height), (length, 0.015, height)]
        scene.tendon("motor", path=path, by=by, strength=strength, reverse=reverse, **(tendon or {}))
    return scene


def finger(reinforcement=0.0, size=0.012, material=None, **world):
    """A beam along x with a hollow chamber near its top, so that pressure bends it down."""
    scene = Scene(**world)
    scene.solid("finger", Box((0, 0, 0), (0.08, 0.024, 0.03)), size=size, damping=0.02, **(material or {}))
    scene.pin(Box((0, -1, -1), (0, 1, 1)))
    scene.chamber("air", Box((0.008, 0.005, 0.013), (0.072, 0.019, 0.025)), reinforcement=reinforcement)
    return scene
