"""The loops of the Gaussian rasteriser, after Kerbl et al., "3D Gaussian Splatting" (2023).

skinning.py     each Gaussian -> its centre and covariance on a deformed mesh
projection.py   each Gaussian -> its footprint, an ellipse in the image (`laws.ewa`)
binning.py      each tile of the image -> the Gaussians that overlap it, nearest first
blending.py     front-to-back alpha compositing of each tile (`laws.alpha`)
"""
