"""Programs from physics, statistics and search."""

from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.setting import Setting
from benchmarks.workloads.steps import Step, training


def forces(at: Setting) -> Step:
    """NequIP's interaction block, trained on forces: a double backward."""
    from e3nn import o3
    from e3nn.nn import FullyConnectedNet

    width, atoms = at.size(128, 4), at.size(1000, 12)
    hidden, harmonics = o3.Irreps(f"{width}x0e+{width}x1o+{width}x2e"), o3.Irreps.spherical_harmonics(2)
    pairs = [(i, j, a * b) for i, (_, a) in enumerate(hidden) for j, (_, b) in enumerate(harmonics)]
    paths = [(i, j, irrep) for i, j, irreps in pairs for irrep in irreps if irrep in hidden]
    middle = o3.Irreps([(width, irrep) for *_, irrep in paths])
    instructions = [(i, j, k, "uvu", True) for k, (i, j, _) in enumerate(paths)]
    product = o3.TensorProduct(hidden, harmonics, middle, instructions, shared_weights=False, internal_weights=False)
    before, after = o3.Linear(hidden, hidden), o3.Linear(middle, hidden)
    radial = FullyConnectedNet([8, 64, 64, product.weight_numel], nn.functional.silu)
    model = nn.ModuleList([before, radial, product, after]).to(at.device)
    features, places = at.normal(atoms, hidden.dim), at.normal(atoms, 3).requires_grad_()
    i = torch.arange(atoms, device=at.device).repeat_interleave(20)
    j = (i + torch.randint_like(i, 1, atoms)) % atoms

    def loss() -> Tensor:
        edges = places[i] - places[j]
        basis = torch.exp(-(edges.norm(dim=1, keepdim=True) - torch.arange(8, device=at.device) / 2).square())
        messages = product(before(features)[j], o3.spherical_harmonics(harmonics, edges, True), radial(basis))
        energy = after(messages.new_zeros(atoms, middle.dim).index_add(0, i, messages)).square().sum()
        return torch.autograd.grad(energy, places, create_graph=True)[0].square().mean()

    return training(model, loss)


def graphsage(at: Setting) -> Step:
    """GraphSAGE, training on a random graph of ogbn-arxiv's size."""
    from torch_geometric.nn import GraphSAGE

    nodes, model = at.size(169343, 100), GraphSAGE(128, 256, 3, 40).to(at.device)
    x, edges = at.normal(nodes, 128), torch.randint(nodes, (2, 7 * nodes), device=at.device)
    return training(model, lambda: model(x, edges).square().mean())


def gp_model(x: Tensor, y: Tensor, kernel: Any) -> Any:
    """Return GPyTorch's exact Gaussian process, with a constant mean and a multiple of this kernel."""
    import gpytorch

    class Model(gpytorch.models.ExactGP):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
            self.mean = gpytorch.means.ConstantMean()
            self.kernel = gpytorch.kernels.ScaleKernel(kernel)

        def forward(self, points: Tensor) -> gpytorch.distributions.MultivariateNormal:
            return gpytorch.distributions.MultivariateNormal(self.mean(points), self.kernel(points))

    return Model()


def exact_gp(at: Setting) -> Step:
    """The marginal likelihood of a Gaussian process on 16000 points."""
    import gpytorch

    x = at.normal(at.size(16000, 900), 8)
    y = x.sum(1).sin()
    model = gp_model(x, y, gpytorch.kernels.RBFKernel(ard_num_dims=8)).to(at.device)
    return training(model, lambda: -gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)(model(x), y))


def fno(at: Setting) -> Step:
    """Four layers of Li et al.'s Fourier neural operator, in two dimensions."""
    width, modes, side = at.size(128, 8), at.size(16, 4), at.size(128, 16)
    with at.device:
        model = nn.ModuleList(nn.Conv2d(width, width, 1) for _ in range(4))
        for layer in model:
            layer.modes = nn.Parameter(torch.randn(2, width, width, modes, modes, dtype=torch.complex64) / width)
    fields = at.normal(at.size(32, 2), width, side, side)

    def loss() -> Tensor:
        x = fields
        for layer in model:
            spectrum = torch.fft.rfft2(x)
            mixed = torch.zeros_like(spectrum)
            for rows, weight in zip((slice(modes), slice(-modes, None)), layer.modes, strict=True):
                mixed[:, :, rows, :modes] = torch.einsum("bixy,ioxy->boxy", spectrum[:, :, rows, :modes], weight)
            x = nn.functional.gelu(torch.fft.irfft2(mixed) + layer(x))
        return x.square().mean()

    return training(model, loss)


def nearest_neighbours(at: Setting) -> Step:
    queries, base = at.normal(at.size(4096, 32), 768), at.normal(at.size(200000, 200), 768)
    return lambda: torch.cdist(queries, base).topk(10, largest=False).values
