"""Kernels that compare a mesh with an image."""
