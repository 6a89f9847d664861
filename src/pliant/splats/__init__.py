"""Gaussian splats: their files, drawing them, reconstructing them and moving them with a twin."""
