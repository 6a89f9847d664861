"""Soft robots. Each module is a command that writes a video."""
