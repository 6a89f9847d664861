"""A graph network on a hierarchy of clusters of Gaussians, after SoMA."""
