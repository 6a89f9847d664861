"""The `softbody` model: the simulator of `pliant.softbody` as a twin."""
