"""The twin, its file, fitting and scoring."""
