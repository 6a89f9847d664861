"""From shapes, meshes and scene files to the assemblies that `pliant.physics.soft` simulates."""
