"""What each of two local processes checks."""

import copy
import itertools
from datetime import timedelta
from functools import partial

import torch
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

import ape
from tests.support.pytorch import (
    agree,
    ape_torch,
    compiled,
    derivatives,
    doubles,
    enabled,
    leaves,
    network,
    network_of_convolutions,
    taken,
)


def exact_gradients(model, x):
    model = copy.deepcopy(model).double()
    return torch.autograd.grad(model(x.double()).square().mean(), list(model.parameters()))


def data_parallel(rank, model, x):
    exact, parallel = exact_gradients(model, x), DistributedDataParallel(model)
    with ape_torch.precision("fp32f"):
        parallel(x[rank]).square().mean().backward()
    agree([p.grad for p in model.parameters()], exact)
    assert not torch.equal(parallel(x), tf32(parallel, x))


def enabled_in_parallel(rank, device):
    from torch.distributed.fsdp import fully_shard

    for is_sharded in (False, True)[: 1 + (device == "cpu")]:
        model, x = network(device), torch.randn(2, 5, 8, device=device)
        exact = exact_gradients(model, x)
        wrap = partial(fully_shard, mesh=init_device_mesh("cpu", (2,))) if is_sharded else DistributedDataParallel
        parallel = wrap(model)
        with enabled("fp32f"):
            parallel(x[rank]).square().mean().backward()
        assert (taken(), ape.report().share) == (5, 1)
        agree([p.grad.full_tensor() if is_sharded else p.grad for p in model.parameters()], exact)


def tf32(function, *inputs):
    with ape_torch.precision("tf32"):
        return function(*inputs)


def tensor_parallel(mesh):
    model, x = network("cpu"), torch.randn(2, 5, 8)
    model[1].inplace = False
    exact = exact_gradients(model, x)
    parallelize_module(model, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    with ape_torch.precision("fp32f"):
        model(x).square().mean().backward()
    agree([p.grad.full_tensor() for p in model.parameters()], exact)
    assert not torch.equal(model(x), tf32(model, x))
    model.zero_grad()
    with enabled("tf32"):
        compiled(ape_torch.precision("fp32f")(lambda x: model(x).square().mean()))(x).backward()
    agree([p.grad.full_tensor() for p in model.parameters()], exact)


def every_placement(mesh):
    """Odd lengths, so that the shards are uneven."""
    inputs = leaves("cpu", (5, 7), (3, 7), (3,))
    exact = derivatives(torch.nn.functional.linear, doubles(inputs))[:4]
    for placements in itertools.product([Replicate(), Shard(0), Shard(1)], repeat=2):
        shards = [distribute_tensor(x, mesh, [p]) for x, p in zip(inputs, (*placements, Replicate()), strict=True)]
        result = ape_torch.linear(*shards, algo="fp32f").full_tensor()
        agree([result, *(x.full_tensor() for x in torch.autograd.grad(result.square().sum(), shards))], exact)


def shards_stay_where_they_are(mesh):
    a, b = torch.randn(4, 6, 8), torch.randn(4, 8, 10)
    for of_a, of_b, expected in [
        (Shard(0), Shard(0), Shard(0)),
        (Shard(1), Replicate(), Shard(1)),
        (Replicate(), Shard(2), Shard(2)),
        (Shard(2), Shard(1), Partial()),
    ]:
        result = ape_torch.matmul(distribute_tensor(a, mesh, [of_a]), distribute_tensor(b, mesh, [of_b]))
        assert result.placements == (expected,)
        agree([result.full_tensor()], [a.double() @ b.double()])


def convolutions(mesh):
    """Two strides give the same shapes, which a cache must not confuse. One image leaves a process with none."""
    for images, placement, stride in [
        (3, Shard(0), 3),
        (3, Shard(0), 4),
        (1, Shard(0), 2),
        (2, Shard(3), 2),
        (2, Shard(3), 3),
        (2, Shard(3), 4),
    ]:
        inputs, options = leaves("cpu", (images, 4, 6, 6), (6, 2, 3, 3), (6,)), (stride, 1, 1, 2)
        exact = derivatives(lambda *x, options=options: torch.conv2d(*x, *options), doubles(inputs))[:4]
        placements = (placement, Replicate(), Replicate())
        shards = [distribute_tensor(x, mesh, [p]) for x, p in zip(inputs, placements, strict=True)]
        result = ape_torch.conv2d(*shards, *options, algo="fp32f")
        assert images != 3 or result.placements == (Shard(0),)
        result = result.full_tensor()
        agree([result, *(x.full_tensor() for x in torch.autograd.grad(result.square().sum(), shards))], exact)


def a_cached_redistribution_keeps_no_algo(mesh):
    a = torch.randn(8, 8)
    shards = distribute_tensor(a, mesh, [Shard(0)])
    rough, fine = (ape_torch.matmul(shards, shards, algo=algo).full_tensor() for algo in ("tf32", ape.Algo.FP32B))
    agree([fine], [a.double() @ a.double()])
    assert not torch.equal(rough, fine)


def main(rank, store, device):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{store}", timedelta(seconds=120), world_size=2, rank=rank)
    enabled_in_parallel(rank, device)
    data_parallel(rank, network(device), torch.randn(2, 5, 8, device=device))
    data_parallel(rank, network_of_convolutions(device), torch.randn(2, 4, 8, 8, device=device))
    if device == "cpu":  # gloo lacks some of the collectives for CUDA tensors
        mesh = init_device_mesh("cpu", (2,))
        tensor_parallel(mesh)
        every_placement(mesh)
        shards_stay_where_they_are(mesh)
        convolutions(mesh)
        a_cached_redistribution_keeps_no_algo(mesh)
    distributed.barrier()
    distributed.destroy_process_group()
    print("agreed")
