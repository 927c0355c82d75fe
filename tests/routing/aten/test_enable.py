"""`enable`, `disable` and `report`, with PyTorch."""

import copy
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import ape
from ape.routing import report, verdict
from tests.support.errors import refused
from tests.support.process import run_python
from tests.support.pytorch import agree, ape_torch, doubles, enabled, leaves, network, outcomes, taken, torch


def test_disable_restores_the_kernels():
    """Those that the compiler has seen too."""
    code = """
        import gc, torch, ape.torch

        def tables():
            names = ("mm", "addmm.out", "bmm", "_convolution", "convolution", "convolution_backward")
            return [torch._C._dispatch_dump_table(f"aten::{name}") for name in names]

        def gradient():
            torch.compiler.reset()
            x = torch.ones(2, 2, requires_grad=True)
            loss = torch.compile(lambda x: torch.conv2d((x @ x)[None], x[None, None]), backend="aot_eager")(x).sum()
            return torch.autograd.grad(loss, x)[0].sum().item()

        before = tables()
        ape.enable()
        with ape.torch.precision():
            print(tables() == before, gradient())
        gc.collect()
        ape.disable()
        print(tables() == before, gradient())
    """
    assert run_python(code).split() == ["False", "24.0", "True", "24.0"]


def test_disable_restores_the_bits(device):
    x, images = torch.randn(40, 40, device=device), torch.randn(2, 8, 9, 9, device=device)

    def results():
        return x @ x, torch.conv2d(images, images[..., :3, :3])

    before = results()
    ape.enable("fp16x2")
    ape.enable("fp16x2")
    assert not any(map(torch.equal, results(), before))
    ape.disable()
    assert all(map(torch.equal, results(), before))
    assert taken() == 2
    ape.disable()


def test_enable_again_changes_the_algo_and_keeps_the_counts(device, algos):
    x = torch.ones(3, 3, device=device)
    for algo in ("fp32f", ape.Algo.FP32B):
        ape.enable(algo)
        x @ x
    with ape_torch.precision("tf32"):
        x @ x
    with refused(ValueError, "Unknown `algo`"):
        ape.enable("fast")
    x @ x
    assert (algos, taken()) == (["fp32f", "fp32b", "tf32", "fp32b"], 4)
    ape.disable()
    ape.enable()
    assert (ape.report().rows, ape.report().share) == ((), 0)


def test_every_thread_is_routed(device):
    inputs = torch.randn(8, 2, 20, 20, device=device)
    with enabled("fp32f"), ThreadPoolExecutor(4) as pool:
        agree(list(pool.map(lambda x: x[0] @ x[1], inputs)), [x[0] @ x[1] for x in inputs.double()])
    assert taken() == 8


def test_enable_before_the_import_and_without_the_compiler():
    code = """
        import ape
        finders = list(sys.meta_path)
        ape.enable("fp32f")
        assert "torch" not in sys.modules
        import torch
        torch.ones(3, 3) @ torch.ones(3, 3)
        print(ape.report().share, "torch._dynamo" in sys.modules, type(torch.__loader__).__name__)
        ape.disable()
        print([x for x in sys.meta_path if x not in finders and type(x).__module__.startswith("ape")])
    """
    assert run_python(code).split() == ["1.0", "False", "SourceFileLoader", "[]"]


def test_auto_sees_nothing_on_the_cpu():
    """In a process of its own, since a reentrant checkpoint keeps attention's kernels in place for good."""
    code = """
        import torch, ape
        x, heads = torch.ones(8, 8), torch.ones(1, 2, 16, 8, requires_grad=True)
        for algo in "auto", "fp32f":
            ape.enable(algo)
            x @ x, torch.conv2d(heads, heads)
            torch.nn.functional.scaled_dot_product_attention(heads, heads, heads).sum().backward()
            print(bool(ape.report().rows))
    """
    assert run_python(code).split() == ["False", "True"]


@pytest.mark.gpu
def test_the_report_says_why():
    x, volume = torch.ones(8, 8, device="cuda"), torch.ones(1, 2, 4, 4, 4, device="cuda")
    heads = torch.ones(1, 2, 16, 8, device="cuda", requires_grad=True)
    with enabled("auto"):
        x @ x
        x.half() @ x.half()
        torch.conv3d(volume, volume)
        torch.nn.functional.scaled_dot_product_attention(heads, heads, heads).sum().backward()
    expected = {
        ("attention gradients", verdict.TOO_SMALL, 1, 40960),
        ("attention", verdict.TOO_SMALL, 1, 16384),
        ("sgemm", verdict.TOO_SMALL, 1, 1024),
        ("gemm", verdict.NARROW_TYPE, 1, 1024),
        ("conv3d", verdict.TOO_SMALL, 1, 256),
    }
    assert {row[:4] for row in ape.report().rows} == expected


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64], ids=str)
def test_integer_products_are_exact(device, dtype):
    limits = torch.iinfo(dtype)
    a, b = torch.randint(limits.min, limits.max, (2, 2, 37, 37), dtype=dtype)

    def results(a, b):
        added = torch.addmm(a[0, 0], a[0], b[0], beta=3, alpha=2), a.clone().baddbmm_(a, b)
        return [a @ b, a[0] @ b[0], a[0] @ b[0, 0], a[0, 0] @ b[0, 0], a[0, :, :0] @ b[0, :0], *added]

    expected = results(a, b)
    with enabled("int16"):
        torch.testing.assert_close([x.cpu() for x in results(a.to(device), b.to(device))], expected, rtol=0, atol=0)
    assert taken() == len(expected)


def test_a_pretrained_model_trains_to_the_same_losses(device):
    """On a GPU it has random weights, so that those tests need no model hub."""
    transformers = pytest.importorskip("transformers")
    if device == "cuda":
        model = transformers.BertModel(transformers.BertConfig(num_hidden_layers=6))
    elif os.environ.get("HF_HUB_OFFLINE"):
        pytest.skip("HF_HUB_OFFLINE is set")
    else:
        model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", dtype=torch.float32)
    tokens, labels = torch.arange(2000, 2032, device=device).view(4, 8), torch.arange(4, device=device)

    def losses():
        own = copy.deepcopy(model).to(device).eval()  # for no dropout
        optimizer = torch.optim.SGD(own.parameters(), 3e-3)
        for _ in range(3):
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(own(tokens).last_hidden_state.mean(1), labels)
            loss.backward()
            optimizer.step()
            yield loss.item()

    expected = list(losses())
    with enabled("fp32f"):
        assert list(losses()) == pytest.approx(expected, rel=1e-5)
    assert expected[-1] < 0.99 * expected[0]
    assert ape.report().share > 0.99


@pytest.mark.gpu
@pytest.mark.hopper
class TestAuto:
    @pytest.fixture(autouse=True)
    def _with_cuda(self, flags):
        if not torch.cuda.is_available():
            pytest.skip("this build of PyTorch has no CUDA")

    def test_only_what_pays_is_taken(self):
        a, b = torch.randn(2, 2048, 2048, device="cuda")
        images, depthwise = leaves("cuda", (32, 256, 28, 28), (256, 1, 3, 3))

        def left():
            y = torch.conv2d(images, depthwise, groups=256)
            return a[:64, :64] @ b[:64, :64], y, *torch.autograd.grad(y, (images, depthwise), y)

        before = left()
        with enabled("auto"):
            assert all(map(torch.equal, left(), before))
            assert ape.report().share == 0
            agree([a @ b], [a.double() @ b.double()])
        assert [(row.operation, row.calls) for row in ape.report().rows if not row.reason] == [("sgemm", 1)]

    def test_each_pass_has_its_own_verdict(self):
        inputs = leaves("cuda", (64, 128, 28, 28), (128, 128, 3, 3), (128,))

        def passes(inputs):
            y = torch.conv2d(*inputs, padding=1)
            return y, *torch.autograd.grad(y, inputs, y)

        with enabled("auto"):
            ours = passes(inputs)
        assert outcomes() == {"conv2d": None, "conv2d input gradient": None, "conv2d weight gradient": verdict.NO_GAIN}
        exact = passes(doubles(inputs))
        agree(ours[:2], exact[:2])
        for x, y in zip(ours[2:], exact[2:], strict=True):  # cuDNN's Winograd kernel is rougher
            assert (x - y).norm() < 1e-4 * y.norm()

    def test_a_flag_for_tf32_leaves_the_call(self, flags):
        a, images = torch.randn(2048, 2048, device="cuda"), torch.randn(256, 256, 14, 14, device="cuda")
        flags("tf32")
        with enabled("auto"):
            a @ a
            torch.conv2d(images, images[..., :3, :3])
        assert {row[:2] for row in ape.report().rows} == {(x, verdict.TF32_ALLOWED) for x in ("sgemm", "conv2d")}


def test_a_recurrent_layer_is_counted_where_the_interposer_cannot_see_it(device, flags):
    model, x = torch.nn.LSTM(8, 8, device=device), torch.randn(5, 2, 8, device=device)

    def gradients():
        return torch.autograd.grad(model(x)[0].sum(), list(model.parameters()))

    report.reset()
    with ape_torch.precision() if device == "cuda" else enabled("fp32f"):
        ours = gradients()
    assert all(map(torch.equal, ours, gradients()))
    assert sorted((row.flops for row in ape.report().rows), reverse=True) == [20480, 10240]


def test_a_model_in_inference_mode(device):
    model, x = network(device), torch.randn(5, 8, device=device)
    with enabled("fp32f"), torch.inference_mode():
        result = model(x)
    assert (result.is_inference(), taken()) == (True, 2)
    agree([result], [model.double()(x.double())])
