"""The `residual` model: `springs`, and a network that learns what they miss."""
