"""Compiled loops on plain arrays, and the element laws that they run.

| Part | Job |
|---|---|
| `springs/`, `projective/` | The inner loops of the two solvers of the same names in `pliant.solvers` |
| `splats/` | The Gaussian rasteriser |
| `gpu/` | Warp kernels around the laws of `springs/` and `splats/` |
| `algebra`, `lanes` | The operations that a law may use: on tensors, and on SIMD registers |
| `compiling`, `devices`, `torch_state` | Numba's cache and threads; CPU or GPU; PyTorch's setup |
| `grid`, `nearest`, `triangles` | Particle-grid transfers, nearest neighbours, and a triangle z-buffer |
| `vertices`, `visibility`, `planes`, `compositing` | The parts of a task's camera image |

Kernels allocate nothing and check no bounds: callers pass outputs and scratch space, and validate indices.
"""
