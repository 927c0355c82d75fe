"""Jobs from scientific libraries, on synthetic data. scikit-learn and GPyTorch come with the `programs` extra.

Each function prepares one job in a `Setting` and a type, and returns its run. Every run starts from the same state. The
data does not depend on the type, so that a run in float64 is the reference for one in float32.
"""

import copy
import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.setting import Setting
from benchmarks.workloads.science import gp_model
from benchmarks.workloads.soap import PERIOD, Soap

Run = Callable[[], tuple[Any, ...]]  # which returns the answers to compare, as arrays of PyTorch or JAX


def scikit_learn(at: Setting, dtype: torch.dtype) -> Run:
    """Fit PCA with 256 components, and ridge regression, to a tensor of 50000 embeddings with 2048 features.

    The solvers are those that scikit-learn chooses for such a tensor. They are named because it warns otherwise.
    """
    os.environ["SCIPY_ARRAY_API"] = "1"
    import sklearn
    from sklearn.decomposition import PCA
    from sklearn.linear_model import Ridge

    samples, features = at.size(50000, 200), at.size(2048, 32)
    latent = at.normal(samples, features) / torch.arange(1, features + 1, device=at.device).sqrt()
    x, y = (latent @ at.normal(features, features)).relu().to(dtype), latent[:, :10].sin().to(dtype)

    def run() -> tuple[Tensor, ...]:
        with sklearn.config_context(array_api_dispatch=True):
            pca = PCA(features // 8, svd_solver="randomized", power_iteration_normalizer="QR", random_state=0).fit(x)
            return pca.explained_variance_, Ridge(solver="svd").fit(x, y).predict(x)

    return run


def gaussian_process(at: Setting, dtype: torch.dtype) -> Run:
    """Train GPyTorch's exact GP on 10000 points for two steps, and predict means and variances at 2000 more.

    Its iterative approximations are off, so it solves by Cholesky. The program `exact_gp` leaves them on. The
    answers include the last gradient, since Adam's first steps hardly depend on its size.
    """
    import gpytorch

    x, new = (at.uniform(count, 8).to(dtype) for count in (at.size(10000, 48), at.size(2000, 16)))
    y = x.sum(1).sin() + 0.1 * at.normal(len(x))

    def run() -> tuple[Tensor, ...]:
        model = gp_model(x, y, gpytorch.kernels.MaternKernel(ard_num_dims=8)).to(at.device, dtype)
        optimiser = torch.optim.Adam(model.parameters(), lr=0.1)
        likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
        with gpytorch.settings.fast_computations(covar_root_decomposition=False, log_prob=False, solves=False):
            for _ in range(2):
                optimiser.zero_grad()
                (-likelihood(model(x), y)).backward()
                optimiser.step()
            with torch.no_grad():
                posterior = model.eval()(new)
                return posterior.mean, posterior.variance, model.kernel.base_kernel.raw_lengthscale.grad

    return run


def soap_training(at: Setting, dtype: torch.dtype) -> Run:
    """Train an MLP of four layers of 2048 on batches of 8192, for ten steps of SOAP with one refresh.

    The run continues from ten steps in float32, since a training computes its first eigenvectors only once. The answers
    are the losses, and the first layer's weights.
    """
    width, batch = at.size(2048, 16), at.size(8192, 64)
    inputs = at.normal(2 * PERIOD + 1, batch, width)
    targets = (inputs @ at.normal(width, width) / width**0.5).tanh()
    layers = [x for _ in range(4) for x in (nn.Linear(width, width, bias=False, device=at.device), nn.GELU())]
    model = nn.Sequential(*layers[:-1])

    def backward(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        model.zero_grad()
        (loss := nn.functional.mse_loss(model(x), y)).backward()
        return loss.detach()

    def train(model: nn.Module, states: nn.ModuleList, inputs: Tensor, targets: Tensor) -> Tensor:
        losses = []
        for x, y in zip(inputs, targets, strict=True):
            losses.append(backward(model, x, y))
            for weight, state in zip(model.parameters(), states, strict=True):
                state.update(weight.detach(), weight.grad)
        return torch.stack(losses)

    backward(model, inputs[-1], targets[-1])
    states = nn.ModuleList(Soap(weight.grad) for weight in model.parameters())
    train(model, states, inputs[:PERIOD], targets[:PERIOD])
    model, states, inputs, targets = (x.to(dtype) for x in (model, states, inputs[PERIOD:-1], targets[PERIOD:-1]))

    def run() -> tuple[Tensor, ...]:
        trained = copy.deepcopy(model)
        return train(trained, copy.deepcopy(states), inputs, targets), trained[0].weight.detach()

    return run


def tebd(at: Setting, dtype: torch.dtype) -> Run:
    """Apply twelve layers of random gates to an infinite chain of qubits by TEBD, truncating each bond to 512.

    The bond doubles with each layer, so the last three truncate. The tensors are right-canonical, and no Schmidt value
    is inverted. The answers are the last Schmidt values, and a qubit's density matrix.
    """
    bond, layers = at.size(512, 8), at.size(12, 6)
    gates = torch.linalg.qr(at.normal(layers, 4, 4, dtype=torch.complex128)).Q.to(dtype.to_complex())

    def run() -> tuple[Tensor, ...]:
        left = right = gates.new_tensor([1, 0]).reshape(1, 2, 1)
        schmidt = torch.ones(1, dtype=dtype, device=at.device)  # the values on the bond before `left`
        for gate in gates:
            pair = torch.einsum("apb,bqc,rspq->arsc", left, right, gate.reshape(2, 2, 2, 2))
            state = (schmidt[:, None, None, None] * pair).reshape(2 * len(pair), -1)
            _, values, vh = torch.linalg.svd(state, full_matrices=False)
            values, vh = values[:bond], vh[:bond]
            norm = values.norm()
            # The two change places, since the next layer acts on the other bond.
            left, right, schmidt = vh.reshape(len(vh), 2, -1), pair.flatten(2) @ vh.mH / norm, values / norm
        site = schmidt[:, None, None] * left
        return schmidt, torch.einsum("apb,aqb->pq", site, site.conj())

    return run


def least_squares(at: Setting, dtype: torch.dtype) -> Run:
    """Fit 2048 random features to 100000 samples of 16 functions, with `torch.linalg.lstsq`."""
    points, features = at.normal(at.size(100000, 200), 64), at.size(2048, 16)
    a, b = (points @ at.normal(64, features) / 8 + at.normal(features)).cos().to(dtype), points[:, :16].tanh().to(dtype)
    return lambda: (torch.linalg.lstsq(a, b).solution,)


def matrix_exp(at: Setting, dtype: torch.dtype) -> Run:
    """Exponentiate G - G^T, where G is 6144 x 6144 with N(0,1) entries. The result is a random rotation.

    PyTorch scales the matrix down by its 1-norm and then squares repeatedly, and each squaring can double the error so
    far. It turns TF32 off for this function, whatever its flags allow.
    """
    n = at.size(6144, 48)
    gaussian = at.normal(n, n)
    skew = (gaussian - gaussian.T).to(dtype)
    return lambda: (torch.linalg.matrix_exp(skew),)


def jax_ode(at: Setting, dtype: torch.dtype) -> Run:
    """Integrate x' = tanh(x) W - x with JAX's `odeint`, for 4096 randomly coupled neurons and 1024 initial states.

    The report counts a product that ape takes from JAX once for each compilation, so this job's share is rough.
    """
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax
    from jax.experimental.ode import odeint

    def slope(x: Any, _: Any, weights: Any) -> Any:
        return jax.numpy.tanh(x) @ weights - x

    def solve(start: Any, times: Any, weights: Any) -> Any:
        return odeint(slope, start, times, weights, rtol=1e-5, atol=1e-5)[-1]

    n, is_double, compiled = at.size(4096, 32), dtype == torch.float64, jax.jit(solve)
    tensors = at.normal(n // 4, n), torch.tensor([0.0, 10.0]), at.normal(n, n) * 1.5 / n**0.5
    with jax.enable_x64(is_double):
        arrays = jax.device_put([x.to("cpu", dtype).numpy() for x in tensors], jax.devices(at.device.type)[0])

    def run() -> tuple[Any, ...]:
        with jax.enable_x64(is_double), jax.default_matmul_precision("highest"):
            return (compiled(*arrays).block_until_ready(),)

    return run
