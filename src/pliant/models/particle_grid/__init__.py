"""The `particle-grid` model: a learned velocity field on a sparse grid."""
