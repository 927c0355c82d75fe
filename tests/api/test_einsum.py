"""`einsum` and `tensordot` against NumPy's."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ape
from ape.api.einsum.steps import steps_for
from ape.api.einsum.subscripts import of_einsum
from tests.support import data
from tests.support.contract import assert_contract
from tests.support.errors import refused
from tests.support.kits import CUPY, NUMPY_KIT, TORCH_CPU, TORCH_CUDA, Foreign, held, using
from tests.support.problems import dense
from tests.support.targets import DEFAULT, on, on_every_engine, under

every_kit = using(NUMPY_KIT, TORCH_CPU, CUPY, TORCH_CUDA)
DTYPES = "bool int8 uint8 int32 int64 float16 float32 float64 complex64 complex128"


def small_integers(shape, dtype="float32", seed=0):
    """Their sums are exact in any order."""
    real, imaginary = np.random.default_rng([seed, *shape]).integers(-2, 3, (2, *shape))
    return np.asarray(real + 1j * imaginary if "complex" in dtype else real).astype(dtype)


@st.composite
def contractions(draw):
    lengths = {label: draw(st.sampled_from([1, 2, 2, 3, 3, 4, 0] if label == "Z" else [2, 3, 4])) for label in "abcdeZ"}
    batch, terms, shapes = draw(st.sampled_from([(), (), (2,), (3, 2)])), [], []
    for _ in range(draw(st.integers(1, 4))):
        labels, ones = draw(st.text("abcdeZ", max_size=4)), draw(st.text("abcdeZ", max_size=1))
        shape, term = [1 if label in ones else lengths[label] for label in labels], labels
        if batch and draw(st.booleans()):
            at = draw(st.integers(0, len(labels)))
            term, shape[at:at] = f"{labels[:at]}...{labels[at:]}", batch[draw(st.integers(0, len(batch))) :]
        terms.append(term)
        shapes.append(tuple(shape))
    labels = draw(st.permutations([*sorted(set("".join(terms)) - {"."}), "..."]))
    output = "".join(x for x in labels if x == "..." or draw(st.booleans()))
    return ",".join(terms) + draw(st.sampled_from(["", f"->{output}", f" -> {output}"])), shapes


def stored(kit, x, draw):
    """With its axes in any order in memory, and perhaps with gaps."""
    if not x.ndim:
        return kit.put(x)
    order, step = draw(st.permutations(range(x.ndim))), draw(st.sampled_from([1, 1, 2]))
    y = kit.put(np.ascontiguousarray(x.transpose(order)).repeat(step, -1))[..., ::step]
    return getattr(y, "permute", y.transpose)(*map(int, np.argsort(order)))


def assert_equal(result, expected):
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(result, expected)


@every_kit
@settings(max_examples=250)
@given(case=contractions(), drawn=st.data())
def test_any_subscripts_types_and_strides(kit, case, drawn):
    subscripts, shapes = case
    dtypes = drawn.draw(st.lists(st.sampled_from(DTYPES.split()), min_size=1, max_size=2))
    arrays = [small_integers(shape, dtypes[i % len(dtypes)], i) for i, shape in enumerate(shapes)]
    dtype = np.result_type(*arrays)
    exact = np.einsum(subscripts, *(x.astype("float64" if dtype.kind == "f" else dtype) for x in arrays))
    expected = np.asarray(exact).astype(dtype)
    operands = [stored(kit, x, drawn.draw) for x in arrays]
    if drawn.draw(st.booleans()):
        result = stored(kit, np.ones_like(expected), drawn.draw)
        assert ape.einsum(subscripts, *operands, out=result) is result
    else:
        result = ape.einsum(subscripts, *operands)
    assert kit.owns(result) or isinstance(result, np.generic)
    assert_equal(kit.get(result), expected)
    for operand, x in zip(operands, arrays, strict=True):
        assert_equal(kit.get(operand), x)


@every_kit
@pytest.mark.parametrize(
    "dtypes",
    ["uint16", "uint32", "uint64", "uint8 uint16", "bool uint32", "uint16 uint64", "uint32 int8", "uint64 float32"],
)
@pytest.mark.parametrize("subscripts", ["i,j->ij", "ij,ij->ji", "ij,->i", "ii->", "ij->ji", "ij,jk,k", "iZ,Zj"])
def test_unsigned_types_in_every_kind_of_step(kit, dtypes, subscripts):
    def operand(at, term):
        dtype, shape = np.dtype(dtypes.split()[-at % len(dtypes.split())]), [0 if x == "Z" else 5 for x in term]
        top = np.iinfo(dtype).max if dtype.kind == "u" else 3
        return np.random.default_rng(at).integers(0, top, shape, np.uint64, endpoint=True).astype(dtype)

    arrays = [operand(*each) for each in enumerate(subscripts.partition("->")[0].split(","))]
    expected = np.asarray(np.einsum(subscripts, *arrays))
    for out in None, kit.put(np.ones_like(expected)):
        result = kit.get(ape.einsum(subscripts, *map(kit.put, arrays), out=out))
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(result, expected, rtol=1e-14, strict=True)
        else:
            assert_equal(result, expected)


def test_wide_unsigned_tensors_need_none_of_pytorchs_arithmetic():
    """On a GPU it lacks more of that than on a CPU."""
    torch = TORCH_CPU.torch

    class WithoutUnsigned(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            if function in (torch.multiply, torch.Tensor.sum, torch.Tensor.__setitem__):
                assert arguments[0].dtype != torch.uint16
            return function(*arguments, **options or {})

    a = np.full((2, 2), 65535, np.uint16)
    with WithoutUnsigned():
        assert_equal(ape.einsum("ij,kl->il", *[TORCH_CPU.put(a)] * 2).numpy(), np.einsum("ij,kl->il", a, a))
        assert_equal(ape.tensordot(*[TORCH_CPU.put(a)] * 2, 0).numpy(), np.tensordot(a, a, 0))
        assert_equal(ape.einsum("ij,kj", *[TORCH_CPU.put(a[:, :0])] * 2).numpy(), 0 * a)


@every_kit
@given(shapes=st.tuples(*[st.lists(st.integers(0, 3), max_size=3)] * 3), drawn=st.data())
def test_tensordot(kit, shapes, drawn):
    left, summed, right = shapes
    a, b = small_integers((*left, *summed)), small_integers((*summed, *right), seed=1)
    assert_equal(kit.get(ape.tensordot(kit.put(a), kit.put(b), len(summed))), np.tensordot(a, b, len(summed)))
    first, second = (drawn.draw(st.permutations(range(x.ndim))) for x in (a, b))
    a, b = a.transpose(first), b.transpose(second)
    axes = [first.index(len(left) + i) - a.ndim for i in range(len(summed))], [*map(second.index, range(len(summed)))]
    assert_equal(kit.get(ape.tensordot(kit.put(a), kit.put(b), axes)), np.tensordot(a, b, axes))


def test_the_other_forms_of_arguments():
    a, b = small_integers((5, 2, 3)), small_integers((3, 4))
    for arguments in (a, [..., 30, 1], b, [1, 2]), (a, [0, 1, 2], b, (2, 3), [3, 0]):
        assert_equal(ape.einsum(*arguments), np.einsum(*arguments))
    assert_equal(ape.tensordot(a, b, (2, 0)), a @ b)


@on_every_engine
@under("auto", "fp32f", "fp32b")
def test_one_product_keeps_the_contract(target, algo):
    a, b = data.operands("opposite_scales", 6 * 70, 45, 8 * 9)
    left = np.ascontiguousarray(a.reshape(6, 70, 8, 9).transpose(0, 2, 3, 1))
    result = target.run(ape.einsum, "aklb,lkn->abn", left, b.reshape(8, 9, 45).transpose(1, 0, 2), algo=algo)
    assert_contract(result.reshape(-1, 45), a, b, algo=algo)


@pytest.mark.parametrize(
    ("subscripts", "shapes", "kinds"),
    [
        ("ji,kj->ki", [(5, 4), (3, 5)], "product"),
        ("bqhd,bkhd->bhqk", [(2, 5, 3, 4), (2, 6, 3, 4)], "product"),
        ("iij,jk->ik", [(3, 3, 4), (4, 5)], "product"),
        ("nchw,oc->nohw", [(2, 3, 8, 8), (5, 3)], "product"),
        ("nchw,oc->nohw", [(2, 3, 2, 2), (5, 3)], "copy product"),
        ("ikl,lkj", [(2, 3, 4), (4, 3, 50)], "copy product"),
        ("ij,j->ij", [(2, 3), (3,)], "multiply"),
        ("ij,jk->k", [(2, 3), (3, 4)], "sum product"),
    ],
)
def test_it_copies_only_what_strides_cannot_express(subscripts, shapes, kinds):
    plan = steps_for(of_einsum(subscripts, shapes), {str(i): dense(*x) for i, x in enumerate(shapes)}, None)
    assert [step.kind for step in plan.steps] == kinds.split()


def test_the_order_keeps_the_intermediate_small():
    shapes = [(900, 2), (2, 900), (900, 2)]
    plan = steps_for(of_einsum("ij,jk,kl", shapes), {str(i): dense(*x) for i, x in enumerate(shapes)}, None)
    assert [step.result.geometry.shape for step in plan.steps] == [(2, 2), (900, 2)]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_floats_round_once(dtype):
    large, small = np.full((4096, 2), 256, dtype), np.full(2, 2.0**-12, dtype)
    assert_equal(np.asarray(ape.einsum("ij,j->", large, small)), np.asarray(512, dtype))


@every_kit
@pytest.mark.parametrize("subscripts", ["ij->ji", "ij,jk", "ij,ji->ij", "ij,jk,kl"])
def test_out_may_be_an_operand(kit, subscripts):
    a, count = small_integers((70, 70)), subscripts.count(",") + 1
    x = kit.put(a)
    ape.einsum(subscripts, *[x] * count, out=x)
    assert_equal(kit.get(x), np.einsum(subscripts, *[a] * count))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (TORCH_CPU, NUMPY_KIT),
        (NUMPY_KIT, TORCH_CPU),
        pytest.param(TORCH_CUDA, CUPY, marks=pytest.mark.gpu),
        pytest.param(CUPY, TORCH_CUDA, marks=pytest.mark.gpu),
    ],
)
def test_frameworks_mix(first, second):
    a, b = small_integers((3, 4)), small_integers((4, 5))
    result = ape.einsum("ij,jk,ij->ik", first.put(a), second.put(b), Foreign(second.put(a)))
    assert first.owns(result)
    assert_equal(first.get(result), (a * a) @ b)


def test_conjugated_tensors():
    a = small_integers((3, 3), "complex64")
    x, out = TORCH_CPU.put(a).conj(), TORCH_CPU.put(a).conj()
    ape.einsum("ij,ij,jk->ik", x, x, x, out=out)
    assert_equal(out.resolve_conj().numpy(), (a * a).conj() @ a.conj())


@on(DEFAULT)
@using(CUPY, TORCH_CUDA)
def test_the_host_does_not_wait(target, kit):
    a = small_integers((4, 5, 6))
    with kit.side_stream() as handle:
        x = kit.put(a)
        ape.einsum("ijk,ljk,lmk->im", x, x, x)
        with held(handle):
            result = ape.einsum("ijk,ljk,lmk->im", x, x, x)
    assert_equal(kit.get(result), np.einsum("ijk,ljk,lmk->im", a, a, a))


@pytest.mark.parametrize(
    ("subscripts", "shapes", "message"),
    [
        ("ij,jk", [(2, 3), (4, 5)], r"Axis 0 of `operands\[1\]` has length 4.* 3"),
        ("ii", [(1, 3)], "no diagonal"),
        ("ij", [(2, 3, 4)], "do not fit"),
        ("ijk...", [(2, 3)], "do not fit"),
        ("ij,jk", [(2, 3)], "for 2 operands, but there are 1"),
        ("", [], "for 1 operands, but there are 0"),
        ("i...->i", [(2, 3)], "need it too"),
        ("ij->ii", [(2, 2)], "more than once"),
        ("ij->k", [(2, 2)], "did not appear"),
        *((text, [(2, 2)], "terms of letters") for text in ("i1", "i..j", "ij-j", "ij->i->j", "...i...")),
    ],
)
def test_what_numpy_refuses(subscripts, shapes, message):
    arrays = [np.ones(shape, np.float32) for shape in shapes]
    with pytest.raises(ValueError):
        np.einsum(subscripts, *arrays)
    with refused(ValueError, message):
        ape.einsum(subscripts, *arrays)


def test_other_wrong_arguments():
    a = np.ones((2, 3), np.float32)
    for kind, message, call in [
        (TypeError, "`out` is float64", lambda: ape.einsum("ij->ij", a, out=a.astype(float))),
        (ValueError, "`out` has shape", lambda: ape.einsum("ij->ji", a, out=a.copy())),
        (TypeError, r"`operands\[0\]` is object", lambda: ape.einsum("ij", a.astype(object))),
        (TypeError, "a list of integers", lambda: ape.einsum(a, a)),
        (ValueError, "from 0 to 51", lambda: ape.einsum(a, [0, 52])),
        (ValueError, "Unknown `algo`", lambda: ape.einsum("ij", a, algo="fast")),
        (ValueError, "Axis 1 of `a` has length 3", lambda: ape.tensordot(a, a[:1], ([1], [0]))),
        (ValueError, "different axes of `a`", lambda: ape.tensordot(a, a, ([0, -2], [0, 1]))),
        (ValueError, "different axes of `b`", lambda: ape.tensordot(a, a, (0, 2))),
        (ValueError, "equally many", lambda: ape.tensordot(a, a, ([0], []))),
        (ValueError, "`axes` is 3", lambda: ape.tensordot(a, a, 3)),
        (TypeError, "`axes` must be an integer", lambda: ape.tensordot(a, a, 1.5)),
    ]:
        with refused(kind, message):
            call()
