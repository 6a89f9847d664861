"""The three time steppers. Each states its equations in its own docstring.

| Solver | Method | Gradients | Model |
|---|---|---|---|
| `springs` | Mass-spring with beams, explicit | Hand-written discrete adjoint | `springs`, `residual` |
| `projective` | Implicit FEM by projective dynamics | Implicit function theorem | `softbody` |
"""
