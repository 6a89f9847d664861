"""Digital twins of deformable objects, fitted to recordings."""
