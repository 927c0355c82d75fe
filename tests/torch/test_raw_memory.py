"""The functions outside `ape.torch` work on raw memory, which a tensor may lack and a tracer cannot see."""

import pytest

import ape
from tests.support.errors import refused
from tests.support.functions import ARGUMENTS, READERS
from tests.support.pytorch import agree, ape_torch, needs_torchscript, torch

make_fx = pytest.importorskip("torch.fx.experimental.proxy_tensor").make_fx

for_each_argument = pytest.mark.parametrize("call", ARGUMENTS.values(), ids=ARGUMENTS)


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def under_fake_tensors(function, x):
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
        return function(x)


TRACERS = {
    "make_fx": lambda function, x: make_fx(function)(x),
    "pre_dispatch": lambda function, x: make_fx(function, pre_dispatch=True)(x),
    "jit": pytest.param(lambda function, x: torch.jit.trace(function, x), marks=needs_torchscript),
    "export": lambda function, x: torch.export.export(Module(function), (x,)).module(),
}


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
@pytest.mark.parametrize(
    "trace",
    [*TRACERS.values(), under_fake_tensors, lambda function, x: torch.fx.symbolic_trace(function)],
    ids=[*TRACERS, "fake", "fx"],
)
def test_a_tracer_is_sent_to_ape_torch(device, trace):
    with refused(TypeError, r"`a` .*ape\.torch"):
        trace(lambda x: ape.matmul(x, x) + 1, torch.randn(8, 8, device=device))


@for_each_argument
def test_a_tracer_is_noticed_by_every_function(call):
    with refused(TypeError, r"traced.*ape\.torch"):
        make_fx(lambda x, y: call(x, y, lambda z: z))(*torch.randn(2, 8, 8))


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("trace", TRACERS.values(), ids=TRACERS)
def test_a_trace_of_ape_torch_replays_on_new_values(device, trace):
    old, new = torch.randn(2, 8, 8, device=device)
    agree([trace(lambda x: ape_torch.matmul(x, x) + 1, old)(new)], [new.double() @ new.double() + 1])


@needs_torchscript
@pytest.mark.filterwarnings("ignore:.*torch.jit.trace", "ignore::torch.jit.TracerWarning")
def test_torchscripts_tracer_keeps_a_function_of_the_users_own(device):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return ape.matmul(x, x)

    old, new = torch.randn(2, 8, 8, device=device)
    agree([torch.jit.trace(lambda x: Square.apply(x) + 1, old)(new)], [new.double() @ new.double() + 1])
    for mode in (torch.no_grad, torch.inference_mode):
        with mode(), refused(TypeError, "traced"):
            torch.jit.trace(lambda x: ape.matmul(x, x) + 1, old)


def test_a_mode_that_only_watches_is_no_tracer(device):
    x = torch.randn(8, 8, device=device)
    with pytest.importorskip("torch.utils.flop_counter").FlopCounterMode(display=False), torch.device(device):
        agree([ape.matmul(x, x)], [x.double() @ x.double()])


@pytest.mark.parametrize("call", READERS.values(), ids=READERS)
def test_compiled_code_calls_ape_as_it_is(device, call):
    def function(x, y):
        return call(x + 1, y, lambda z: z) * 2

    torch.compiler.reset()
    fast = torch.compile(function, backend="aot_eager")
    for x, y in torch.randn(2, 2, 8, 8, device=device):
        assert torch.equal(fast(x, y), function(x, y))


def test_the_compiler_sees_none_of_apes_own_work(device):
    def backend(graph, inputs):
        seen.extend(node.target.__name__ for node in graph.graph.nodes if node.op == "call_function")
        return graph

    seen, x = [], torch.randn(8, 8, device=device)
    torch.compiler.reset()
    result = torch.compile(lambda x: ape.matmul(x * 2, x, algo="fp32f") + 1, backend=backend)(x)
    assert torch.equal(result, ape.matmul(x * 2, x, algo="fp32f") + 1)
    assert seen == ["mul", "add"]


@for_each_argument
@pytest.mark.parametrize("kept", [0, 16 * 8 * 4 - 7 * 8 * 4 - 4], ids=["freed", "shrunk"])
def test_a_view_past_its_storage(device, call, kept):
    def shrunk(view):
        whole.untyped_storage().resize_(kept)
        return view

    whole = torch.ones(16, 8, device=device)
    with refused(ValueError, "storage of .* freed or shrunk"):
        call(torch.ones(8, 8, device=device), whole[8:], shrunk)


def test_a_view_past_its_storage_is_not_resolved_first(device):
    whole = torch.ones(16, 8, dtype=torch.complex64, device=device)
    view = whole[8:].conj()
    whole.untyped_storage().resize_(0)
    with refused(ValueError, "`a` reaches 1024 bytes into a storage of 0"):
        ape.matmul(view, torch.ones(8, 8, device=device))


def _collective(x):
    return pytest.importorskip("torch.distributed._functional_collectives").AsyncCollectiveTensor(x)


LAZY_STATES = {
    "zeros": (lambda x: torch._efficientzerotensor((2, *x.shape), device=x.device)[1], torch.zeros_like),
    "negated": (torch._neg_view, torch.neg),
    "copy_on_write": (torch._lazy_clone, torch.clone),
    "collective": (_collective, torch.clone),
}


@pytest.mark.parametrize("call", READERS.values(), ids=READERS)
@pytest.mark.parametrize(("lazily", "plainly"), LAZY_STATES.values(), ids=LAZY_STATES)
def test_a_lazy_state_that_has_a_value_is_honoured(device, call, lazily, plainly):
    x, y = torch.randint(-9, 9, (2, 8, 8), device=device).float()
    assert torch.equal(call(x, y, lazily), call(x, y, plainly))


def test_lazy_states_of_out(device):
    x, original = torch.randn(2, 8, 8, device=device)
    before = original.clone()
    clone = torch._lazy_clone(original)
    agree([ape.matmul(x, x, out=clone)], [x.double() @ x.double()])
    assert torch.equal(original, before)
    with refused(ValueError, "`out` is an immutable tensor of zeros"):
        ape.matmul(x, x, out=torch._efficientzerotensor((8, 8), device=device))
