"""The decoder of `splat-graph` and its adjoint.

`pliant.models.splat_graph.decoder` has the equations, and the same rounds in PyTorch.
"""
