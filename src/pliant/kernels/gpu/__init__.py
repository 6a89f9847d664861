"""Warp kernels around the same laws as the CPU's. They need the `gpu` extra, and work in float32."""
