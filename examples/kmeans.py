"""Five steps of Lloyd's k-means: a million points of 512 dimensions, drawn around 4096 centres, into 4096 clusters."""

import torch
from torch import Tensor

from examples.comparison import Agreement, Application, main

STEPS = 5
CHUNK = 2**17  # points assigned at a time


def inputs(small: bool) -> tuple[Tensor, Tensor]:
    points, dimensions, clusters = (2000, 32, 16) if small else (2**20, 512, 4096)
    centres = torch.randn(clusters, dimensions)
    data = centres[torch.randint(clusters, (points,))] + torch.randn(points, dimensions)
    return data, data[:clusters].clone()


def kmeans(points: Tensor, centroids: Tensor) -> tuple[Tensor, Tensor]:
    for _ in range(STEPS):
        norms, doubled = centroids.square().sum(1), -2 * centroids.T
        labels = torch.cat([torch.addmm(norms, chunk, doubled).argmin(1) for chunk in points.split(CHUNK)])
        counts = labels.bincount(minlength=len(centroids))[:, None]
        sums = torch.zeros_like(centroids).index_add_(0, labels, points)
        centroids = torch.where(counts > 0, sums / counts, centroids)
    return labels, centroids


def agreement(ours: tuple[Tensor, Tensor], native: tuple[Tensor, Tensor], points: Tensor, _: Tensor) -> Agreement:
    """Compare the clusterings. A point midway between two centroids may go to either, and then moves both a little."""
    inertias = [
        float((points - centroids[labels]).square().sum(dtype=torch.float64)) for labels, centroids in (ours, native)
    ]
    gap, same = abs(inertias[0] / inertias[1] - 1), float((ours[0] == native[0]).double().mean())
    return gap < 1e-4 and same > 0.999, f"{same:.3%} the same labels; inertia within {gap:.1e}"


APPLICATION = Application("k-means", inputs, kmeans, agreement)

if __name__ == "__main__":
    main(APPLICATION, __doc__)
