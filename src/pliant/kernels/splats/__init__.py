"""The loops of the Gaussian rasteriser: project, sort into tiles, and blend."""
