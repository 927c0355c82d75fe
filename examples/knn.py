"""Exact k-nearest neighbours by brute force: 8192 queries among a million random points of 768 dimensions."""

import torch
from torch import Tensor

from examples.comparison import Agreement, Application, main

NEIGHBOURS = 10
CHUNK = 2**17  # points compared with all the queries at a time


def inputs(small: bool) -> tuple[Tensor, Tensor]:
    queries, points, dimensions = (1024, 3000, 48) if small else (8192, 2**20, 768)
    return torch.randn(queries, dimensions), torch.randn(points, dimensions)


def nearest(queries: Tensor, points: Tensor) -> Tensor:
    """Each query's neighbours, by |p - q|^2 = |p|^2 - 2 p.q + |q|^2, whose last term does not change the order."""
    scores, indices = [], []
    for start in range(0, len(points), CHUNK):
        chunk = points[start : start + CHUNK]
        best = torch.addmm(chunk.square().sum(1), -2 * queries, chunk.T).topk(NEIGHBOURS, largest=False)
        scores.append(best.values)
        indices.append(start + best.indices)
    return torch.cat(indices, 1).gather(1, torch.cat(scores, 1).topk(NEIGHBOURS, largest=False).indices)


def agreement(ours: Tensor, native: Tensor, queries: Tensor, points: Tensor) -> Agreement:
    """Compare the neighbours' distances, since two may change places where they tie to FP32's precision."""
    distances = [(points[found].double() - queries[:, None]).norm(dim=2) for found in (ours, native)]
    gap, same = float((distances[0] / distances[1] - 1).abs().max()), float((ours == native).double().mean())
    return gap < 2e-6, f"{same:.3%} the same neighbours; distances within {gap:.1e}"


APPLICATION = Application("k-nearest neighbours", inputs, nearest, agreement)

if __name__ == "__main__":
    main(APPLICATION, __doc__)
