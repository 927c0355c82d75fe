"""The gate keeps the calls that ape leaves out of Python, and nothing else about them changes."""

import contextlib
import gc
import importlib.util
import os
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

import ape
from ape.native import build
from tests.support.process import run_python
from tests.support.pytorch import ape_torch, taken, torch

pytestmark = pytest.mark.skipif(not build.IS_SUPPORTED, reason="the gate is part of the library")

from torch.multiprocessing.reductions import StorageWeakRef  # noqa: E402

from ape.dispatch import interposition  # noqa: E402
from ape.routing import aten as adapter  # noqa: E402
from ape.routing import router, verdict  # noqa: E402
from ape.routing.aten import convolutions, gate  # noqa: E402
from ape.routing.aten.replacing import Replacement  # noqa: E402

aten = torch.ops.aten


@pytest.fixture(autouse=True)
def on_the_cpu_too(monkeypatch):
    gc.collect()  # so that no earlier test's block is alive
    ape.disable()
    monkeypatch.setattr(adapter, "_UNDER_AUTO", adapter._BACKENDS)


@pytest.fixture
def entries(monkeypatch):
    """Calls a function, and returns how often that entered the Python kernels of convolutions."""
    seen, algo_for = [], convolutions.algo_for
    monkeypatch.setattr(convolutions, "algo_for", lambda dtype: seen.append(dtype) or algo_for(dtype))

    def count(function):
        seen.clear()
        function()
        return len(seen)

    return count


class Layer:
    """A small convolution, whose arguments may be changed one at a time."""

    def __init__(self, device, x=(2, 4, 8, 8), weight=(4, 4, 3, 3), dtype=None, last=False, bias=True, **options):
        self.x, self.weight = (torch.randn(shape, device=device, dtype=dtype) for shape in (x, weight))
        self.x = self.x.contiguous(memory_format=torch.channels_last) if last else self.x
        self.bias = torch.randn(4, device=device, dtype=dtype) if bias else None
        usual = {"stride": [1], "padding": [0], "dilation": [1], "transposed": False, "extra": [0], "groups": 1}
        self.options = list((usual | options).values())
        self.y = None

    def forward(self):
        return aten.convolution(self.x, self.weight, self.bias, *self.options)

    def backward(self, wanted=(True, True, True)):
        sizes = None if self.bias is None else self.bias.shape
        return aten.convolution_backward(self.y, self.x, self.weight, sizes, *self.options, wanted)

    def both(self):
        self.y = self.forward()
        return self.y, *self.backward((True, True, self.bias is not None))


VARIANTS = {
    "size": {"x": (2, 4, 8, 9)},
    "empty": {"x": (0, 4, 8, 8)},
    "weight": {"weight": (4, 4, 1, 3)},
    "float64": {"dtype": torch.float64},
    "channels last": {"last": True},
    "stride": {"stride": [2, 1]},
    "padding": {"padding": [0, 1]},
    "dilation": {"dilation": [2]},
    "transposed": {"transposed": True},
    "output padding": {"transposed": True, "stride": [2], "extra": [1, 0]},
    "groups": {"weight": (4, 2, 3, 3), "groups": 2},
    "signal": {"x": (2, 4, 8), "weight": (4, 4, 3)},
    "volume": {
        "x": (2, 4, 5, 5, 5),
        "weight": (4, 4, 3, 3, 3),
        **{name: [value] * 3 for name, value in {"stride": 1, "padding": 1, "dilation": 1, "extra": 0}.items()},
    },
}


def same(ours, theirs):
    for x, y in zip(ours, theirs, strict=True):
        assert x is y is None or (torch.equal(x, y) and x.stride() == y.stride() and x.dtype == y.dtype)


def error_of(function, kind=Exception):
    with pytest.raises(kind) as caught:
        function()
    return caught.type, str(caught.value)


@pytest.fixture
def repeatable(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)


@pytest.mark.parametrize("change", VARIANTS.values(), ids=VARIANTS)
def test_each_layer_enters_python_once_and_keeps_its_bits(device, entries, repeatable, change):
    layer = Layer(device, **change)
    expected = layer.both()
    ape.enable()
    Layer(device).both()
    assert entries(lambda: same(layer.both(), expected)) == 2
    assert entries(lambda: same(layer.both(), expected)) == 0


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("wanted", [(True, False, False), (False, True, False), (False, False, True)])
def test_only_the_wanted_gradients_come_back(device, entries, repeatable, wanted, bias):
    layer = Layer(device, bias=bias)
    layer.both()
    expected = layer.backward(wanted)
    ape.enable()
    layer.both()
    assert [entries(lambda: same(layer.backward(wanted), expected)) for _ in range(2)] == [1, 0]


def test_training_and_second_derivatives(device, entries, repeatable):
    x, weight, bias = (torch.randn(shape, device=device).requires_grad_() for shape in [(2, 4, 8, 8), (4, 4, 3, 3), 4])

    def step():
        first = torch.autograd.grad(torch.conv2d(x, weight, bias).square().sum(), (x, weight), create_graph=True)
        return *first, *torch.autograd.grad(sum(y.square().sum() for y in first), (x, weight, bias))

    expected = step()
    ape.enable()
    same(step(), expected)
    assert entries(lambda: same(step(), expected)) == 0


def test_the_report_is_that_of_the_python_kernels(device):
    def rows(prepare):
        ape.disable()
        ape.enable()
        prepare()
        for _ in range(3):
            for layer in layers:
                layer.both(), layer.backward((False, True, True))
        return ape.report().rows

    layers = [Layer(device, **change) for change in VARIANTS.values()]
    expected = rows(gate.close)
    assert set(rows(lambda: None)) == set(ape.report().rows) == set(expected)
    layers[0].both()
    ape.disable()
    ape.enable()
    assert ape.report().rows == ()


def test_verdicts_are_bounded_and_no_count_is_lost(device):
    x, weight = torch.ones(3 * gate.CAPACITY, device=device), torch.ones(1, 1, 1, device=device)
    ape.enable()
    for stride in range(2 * gate.CAPACITY):
        for _ in range(2):
            torch.conv1d(x.as_strided((1, 1, 1), (stride, 1, 1)), weight)
    assert len(gate._counters) <= gate.CAPACITY
    assert [row.calls for row in ape.report().rows] == [4 * gate.CAPACITY]


@pytest.mark.parametrize("flag", ["new", "new, for all", "old", "cudnn", "mkldnn"])
def test_a_flag_is_read_at_each_call(device, flag):
    """It runs apart, because PyTorch refuses a mixture of its old flags and its new ones."""
    if flag == "old" and device == "cpu":
        pytest.skip("the old flag is cuDNN's alone")
    owner = "cudnn" if device == "cuda" else "mkldnn"
    change = {
        "new": f"backends.{owner}.conv.fp32_precision = {'ieee' if device == 'cuda' else 'bf16'!r}",
        "new, for all": f"backends.{owner}.conv.fp32_precision = 'none'; backends.fp32_precision = 'ieee'",
        "old": "backends.cudnn.allow_tf32 = False",
    }.get(flag, f"backends.{flag}.enabled = False")
    code = f"""
        import torch, ape
        from torch import backends
        from ape.routing import aten
        from ape.routing.aten import convolutions
        aten._UNDER_AUTO = aten._BACKENDS
        seen, algo_for = [], convolutions.algo_for
        convolutions.algo_for = lambda dtype: seen.append(dtype) or algo_for(dtype)
        x = torch.ones(1, 1, 4, 4, device={device!r}, requires_grad=True)
        def step():
            seen.clear()
            torch.conv2d(x, x).sum().backward()
            print(len(seen))
        ape.enable()
        step(), step()
        {change}
        step(), step()
    """
    assert run_python(code).split() == ["2", "0", "2", "0"]


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="this build of PyTorch has no CUDA")
@pytest.mark.parametrize("change", ["allow_tf32 = False", "conv.fp32_precision = 'ieee'"])
def test_a_gradient_follows_cudnns_flag(change):
    """CUDA's kernel accepts tensors on the CPU, so this needs no GPU."""
    code = f"""
        import torch, ape
        from ape.routing import verdict
        from ape.routing.aten import convolutions
        convolutions._Pass.verdict = lambda call, *_: verdict.Verdict(str(call.may_round))
        x, keys = torch.ones(1, 1, 1, 1), torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
        ape.enable()
        kernel = torch.library.get_kernel("aten::convolution_backward", "CUDA")
        def repeat(times):
            for _ in range(times):
                kernel.call_boxed(keys, x, x, x, None, [1], [0], [1], False, [0], 1, [True, False, False])
        repeat(3)
        torch.backends.cudnn.{change}
        repeat(1)
        convolutions.algo_for = None
        repeat(4)
        print(sorted((row.reason, row.calls) for row in ape.report().rows))
    """
    assert run_python(code) == "[('False', 5), ('True', 3)]\n"


def test_a_verdict_is_not_kept_if_a_flag_changes_meanwhile(device, entries, monkeypatch):
    layer, attempt, is_enabled = Layer(device), convolutions.attempt, torch.backends.mkldnn.enabled
    ape.enable()
    with monkeypatch.context() as patch:

        def changing(*args):
            patch.setattr(torch.backends.mkldnn, "enabled", not is_enabled)
            return attempt(*args)

        patch.setattr(convolutions, "attempt", changing)
        layer.forward()
    assert entries(layer.forward) == 1


@pytest.mark.parametrize("change", ["algo", "limit", "disable"])
def test_verdicts_are_forgotten(device, entries, change):
    layer = Layer(device)
    ape.enable()
    layer.both()
    if change == "limit":
        ape.set_workspace_limit(ape.set_workspace_limit(1 << 20))
    elif change == "disable":
        ape.disable()
    if change != "limit":
        ape.enable("auto_strict" if change == "algo" else "auto")
    assert [entries(layer.both) for _ in range(2)] == [2, 0]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_judges_again(entries):
    layer = Layer("cpu")
    ape.enable()
    layer.forward()
    if not (child := os.fork()):
        try:
            torch.set_num_threads(1)
            os._exit(10 * entries(layer.forward) + entries(layer.forward))
        finally:
            os._exit(99)
    assert (os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), entries(layer.forward)) == (10, 0)


def test_a_named_algo_and_a_block_take_what_auto_left(device, entries):
    layer = Layer(device)
    ape.enable()
    layer.both()
    ape.enable("fp32b")
    assert (entries(layer.both), taken()) == (2, 3)
    ape.enable()
    assert [entries(layer.both) for _ in range(2)] == [2, 0]
    with ape_torch.precision("fp32b"):
        layer.both()
    assert taken() == 6


@pytest.fixture
def verdicts(monkeypatch):
    """The reason to leave each pass, by its role. The passes that it lacks are taken."""
    reasons = {}
    monkeypatch.setattr(convolutions._Pass, "verdict", lambda call, *_: verdict.Verdict(reasons.get(call.role)))
    router.CACHE.forget()
    yield reasons
    router.CACHE.forget()


@pytest.mark.parametrize(
    ("reasons", "entered", "took"),
    [
        ({}, 2, 3),
        ({"y": verdict.NO_GAIN, "x": verdict.NO_GAIN}, 1, 1),
        ({"y": verdict.NEW_SHAPE, "x": verdict.NO_GAIN, "weight": verdict.NEW_SHAPE}, 2, 0),
    ],
    ids=["taken", "one gradient is taken", "not judged yet"],
)
def test_what_is_not_left_for_good_reaches_python(device, entries, verdicts, flags, reasons, entered, took):
    layer = Layer(device)
    expected = layer.both()
    verdicts.update(reasons)
    ape.enable()
    layer.both()
    assert (entries(layer.both), taken()) == (entered, 2 * took)
    torch.testing.assert_close(layer.both(), expected, rtol=1e-4, atol=1e-3)


MISTAKES = {
    "channels": {"weight": (4, 3, 3, 3)},
    "no stride": {"stride": [0]},
    "no strides": {"stride": []},
    "many strides": {"stride": list(range(1, 41))},
    "negative padding": {"padding": [-1]},
    "no groups": {"groups": 0},
    "many axes": {"x": (1,) * 40, "weight": (1,) * 40},
    "a large window": {"weight": (4, 4, 9, 9)},
}


@pytest.mark.parametrize("mistake", MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_gets_pytorchs_error_and_leaks_nothing(device, mistake):
    layer = Layer(device, **mistake)
    layer.y = torch.ones(2, 4, 6, 6, device=device)
    expected = error_of(layer.forward), error_of(layer.backward)
    ape.enable()
    for _ in range(2):
        assert (error_of(layer.forward), error_of(layer.backward)) == expected
    storages = [StorageWeakRef(x.untyped_storage()) for x in (layer.x, layer.weight, layer.bias, layer.y)]
    del layer
    gc.collect()
    assert all(x.expired() for x in storages)


def test_odd_arguments_get_an_error(device):
    layer = Layer(device)
    layer.both()
    masks = [error_of(lambda n=n: layer.backward([True] * n)) for n in (1, 4)]
    ape.enable()
    layer.both()
    assert [error_of(lambda n=n: layer.backward([True] * n)) for n in (1, 4)] == masks
    error_of(Layer(device, padding=[-(2**63) + 8]).forward, RuntimeError)
    error_of(Layer(device, groups=-(2**63) + 8).forward, RuntimeError)


def test_running_out_of_memory(device):
    layer = Layer(device, padding=[1 << 20])
    kind, text = error_of(layer.forward)
    ape.enable()
    for _ in range(2):
        ours, words = error_of(layer.forward)
        assert (ours, words[:40]) == (kind, text[:40])


@pytest.mark.parametrize("kind", [KeyboardInterrupt, torch.OutOfMemoryError, ZeroDivisionError])
def test_an_exception_in_the_python_kernel_arrives_as_it_is(device, monkeypatch, kind):
    def fail(*_):
        raise kind("these very words")

    layer = Layer(device)
    layer.both()
    ape.enable()
    monkeypatch.setattr(convolutions, "attempt", fail)
    assert error_of(layer.forward, kind) == error_of(layer.backward, kind) == (kind, "these very words")
    storages = [StorageWeakRef(x.untyped_storage()) for x in (layer.x, layer.weight, layer.bias, layer.y)]
    del layer
    gc.collect()
    assert all(x.expired() for x in storages)


@pytest.mark.filterwarnings("ignore:(?s).*Overriding a previously registered kernel")
def test_the_interposer_is_paused_inside_a_left_call_and_no_longer(device):
    def unsqueeze(*args):  # which PyTorch calls for a signal
        depths.append(depth.value)
        if must_fail:
            raise ZeroDivisionError
        return found.call_boxed(*args)

    layer, depths, must_fail = Layer(device, **VARIANTS["signal"]), [], False
    depth, found = interposition._depth()().contents, torch.library.get_kernel("aten::unsqueeze", device.upper())
    ape.enable()
    with torch.library._scoped_library("aten", "IMPL") as other:
        other.impl("unsqueeze", unsqueeze, device.upper(), with_keyset=True)
        for _ in range(2):
            layer.both()
        assert (set(depths), depth.value) == ({1}, 0)
        must_fail = True
        error_of(layer.forward, ZeroDivisionError), error_of(layer.backward, ZeroDivisionError)
        assert (depths[-1], depth.value) == (1, 0)


def test_no_tensor_outlives_its_call(device):
    layer = Layer(device)
    ape.enable()
    tensors = [*layer.both(), *layer.both(), layer.x, layer.weight, layer.bias]
    storages = [StorageWeakRef(x.untyped_storage()) for x in tensors]
    del layer, tensors
    assert all(x.expired() for x in storages)


def test_the_profiler_sees_the_same_operators(device):
    def names():
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True) as profile:
            layer.both()
        return [(x.name, x.input_shapes) for x in profile.events() if "convolution" in x.name]

    layer = Layer(device)
    with warnings.catch_warnings(action="ignore"):
        expected = names()
        ape.enable()
        assert names() == names() == expected


def test_threads(device, repeatable):
    layers = [Layer(device, x=(2, 4, 8, 8 + i)) for i in range(4)]
    expected = [layer.both() for layer in layers]
    ape.enable()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: [same(layers[i % 4].both(), expected[i % 4]) for _ in range(25)], range(8)))
    assert [row.calls for row in ape.report().rows] == [200] * 3


def test_disable_leaves_nothing_registered():
    def tables():
        return [torch._C._dispatch_dump(f"aten::{name}") for name in ("_convolution", "convolution_backward", "mm")]

    before = tables()
    ape.enable()
    ape.enable("fp32b")
    ape.enable()
    ape.disable()
    assert tables() == before


@pytest.mark.filterwarnings("ignore:(?s).*Overriding a previously registered kernel")
@pytest.mark.parametrize("is_first", [True, False], ids=["under ape's", "over ape's"])
def test_another_librarys_kernel_sees_every_call(device, repeatable, is_first):
    layer, seen, key = Layer(device), [], device.upper()
    expected = layer.both()[1:]
    if not is_first:
        ape.enable()
        layer.backward()
    found = torch.library.get_kernel("aten::convolution_backward", key)
    with torch.library._scoped_library("aten", "IMPL") as other:
        other.impl("convolution_backward", lambda *x: seen.append(1) or found.call_boxed(*x), key, with_keyset=True)
        for step in (ape.enable, ape.enable, ape.disable, ape.enable):
            step()
            same(layer.backward(), expected)
            same(layer.backward(), expected)
        ape.enable("fp32b")
        layer.backward()
        assert (len(seen), taken()) == (8 + (not is_first), 2)


@contextlib.contextmanager
def gated(device, name, kernel):
    """Put a gate over this Python kernel."""
    under = Replacement(name, device.upper(), lambda _: kernel)
    under.register()
    try:
        if not under.is_alone():
            pytest.skip("this release overrides the kernel itself")
        gate.open_over([under])
        yield
    finally:
        gate.remove()
        under.remove()


def product(name, x):
    out = {"out": x.new_empty(0)} if name.endswith("out") else {}
    result = getattr(torch, name.removesuffix(".out"))(*[x if name.startswith("mm") else x[None]] * 2, **out)
    assert result is out.get("out", result)
    return result


@pytest.mark.parametrize("name", gate.PRODUCTS)
def test_only_integer_products_reach_python(device, name):
    def kernel(a, b, out=None):
        seen.append(a.dtype)
        return torch.empty_like(a) if out is None else out

    floats = [
        torch.randn(5, 5, device=device, dtype=x).T for x in (torch.half, torch.float, torch.double, torch.cfloat)
    ]
    expected, seen, integers = (
        [product(name, x) for x in floats],
        [],
        [getattr(torch, x) for x in verdict.INTEGER_NAMES],
    )
    wrong = error_of(lambda: product(name, floats[1][:2]))
    with gated(device, name, kernel):
        same([product(name, x) for x in floats], expected)
        assert error_of(lambda: product(name, floats[1][:2])) == wrong
        for dtype in integers:
            product(name, torch.empty(2, 2, device=device, dtype=dtype))
    assert seen == integers


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
@pytest.mark.parametrize("name", gate.PRODUCTS)
def test_a_product_that_fails_leaks_nothing(device, name, dtype):
    def kernel(*_, **__):
        raise KeyboardInterrupt

    held = [torch.ones(2, 3, device=device, dtype=dtype)]
    storage = StorageWeakRef(held[0].untyped_storage())
    with gated(device, name, kernel):
        error_of(lambda: product(name, held[0]), RuntimeError if dtype.is_floating_point else KeyboardInterrupt)
    held.clear()
    gc.collect()
    assert storage.expired()


def test_a_warning_from_pytorchs_kernel_arrives(device):
    x = torch.ones(2, 2, device=device)
    with gated(device, "mm.out", lambda *_, out: out), pytest.warns(UserWarning, match="was resized"):
        torch.mm(x, x, out=torch.ones(3, device=device))


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64])
def test_integer_products_work_under_auto(device, dtype):
    def products(x):
        return x[0] @ x[1], x @ x, torch.einsum("bij,bjk->bik", x, x), *(product(name, x[0]) for name in gate.PRODUCTS)

    x = torch.randint(-100, 100, (2, 9, 9), dtype=dtype)
    expected = products(x)
    ape.enable()
    same([y.cpu() for y in products(x.to(device))], expected)


SCRIPT = """
    import os, pathlib, warnings, torch, ape
    from torch.multiprocessing.reductions import StorageWeakRef
    from ape.arrays.torch_private import GateNames
    from ape.native import build
    from ape.routing import aten
    from ape.routing.aten import convolutions
    aten._UNDER_AUTO = aten._BACKENDS
    warnings.filterwarnings("ignore", ".*Products stay with cuBLAS")
    os.dup2(1, 2)
    torch.set_warn_always(True)
    {prepare}
    seen, algo_for = [], convolutions.algo_for
    convolutions.algo_for = lambda dtype: seen.append(dtype) or algo_for(dtype)
    ape.enable()
    x = torch.ones(1, 1, 2, 2)
    for _ in range(3):
        try:
            torch.conv2d(x, x, stride=(1, 0))
        except RuntimeError as error:
            assert "non-positive stride" in str(error)
    storage = StorageWeakRef(x.untyped_storage())
    del x
    print(len(seen), ape.report().rows[0].calls, storage.expired())
"""


@pytest.mark.parametrize(
    "prepare",
    ["build.LIBRARY = pathlib.Path('absent.so')", "GateNames.OPERATORS['mm'] = 'absent', 'absent'"],
    ids=["no library", "a missing symbol"],
)
def test_without_a_gate_the_python_kernels_serve_quietly(prepare):
    assert run_python(SCRIPT.format(prepare=prepare)) == "3 3 True\n"


@pytest.mark.parametrize("compiler", ["gcc", ""], ids=["gcc", "zig"])
def test_each_compilers_cleanups_run(tmp_path, monkeypatch, compiler):
    if not (compiler or importlib.util.find_spec("ziglang")):
        pytest.skip("ziglang is not installed")
    monkeypatch.setenv("CC", compiler)
    build.build(built := tmp_path / "libape.so")
    assert b"_Unwind_RaiseException" not in built.read_bytes()  # as it would be with an unwinder of its own
    assert run_python(SCRIPT.format(prepare=f"build.LIBRARY = pathlib.Path({str(built)!r})")) == "1 3 True\n"
