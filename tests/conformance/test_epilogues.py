"""Bias, activations, their derivatives and residuals, on every path that stores a float."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import ape
from ape.cuda.engines.hopper import packed_tiles
from ape.problem import Override
from tests.support import data, integers, narrow
from tests.support.errors import refused
from tests.support.kits import CUPY, TORCH_CUDA, using
from tests.support.narrow import (
    ACTIVATIONS,
    ALIGNED,
    BF16,
    FP16,
    FP32,
    OPS,
    RAGGED,
    Carrier,
    assert_right,
    cases,
    check,
    check_views,
    epilogue,
    framed,
    operands,
)
from tests.support.paths import unpooled
from tests.support.targets import (
    CUBLAS,
    DEFAULT,
    HALF_PACKED,
    HOPPER,
    NUMPY,
    STREAMED,
    VENDOR,
    on,
    on_every_engine,
    on_every_kernel,
    on_gpu_engines,
    on_gpu_kernels,
    streamed,
    streaming,
    under,
)

SLICED = replace(HOPPER, name="sliced", override=Override(kernel="packed", slices=3))
ARRAYS = ("bias", "grad_at", "residual")

everywhere = on(NUMPY, CUBLAS, HOPPER, STREAMED, HALF_PACKED, VENDOR, DEFAULT)
every_activation = cases("activation", ACTIVATIONS)


def every_epilogue(shape, dtype=FP32):
    for activation, backward in itertools.product(ACTIVATIONS, (False, True)):
        yield epilogue(*shape, activation, backward=backward, dtype=dtype)


@everywhere
@under("auto", "native")
@cases("op", OPS)
def test_float32(target, algo, op):
    for options in every_epilogue(RAGGED):
        check_views(target, *operands(FP32, FP32), OPS[op], out_dtype=FP32, algo=algo, **options)


@on(
    NUMPY,
    *(
        replace(HOPPER, name=f"{x.rows}x{x.columns}", override=Override("packed", tile=(x.rows, x.columns)))
        for x in packed_tiles.TILES
    ),
)
def test_whole_tiles_are_finished_from_registers(target):
    shape = (515, 390, 40)
    for options in every_epilogue(shape):
        check(target, *operands(FP32, FP32, shape), **options)


@on_every_engine
@cases(
    ("left", "right", "result", "algo"),
    [(FP32, FP32, FP32, algo) for algo in ("auto_strict", "fp32f", "fp32b", "fp32t", "fp16x2", "tf32")]
    + [(half, half, result, algo) for half in (FP16, BF16) for result in (half, FP32) for algo in ("auto", "native")]
    + [
        (FP32, FP32, "tf32", "tf32"),
        (BF16, FP32, FP32, "auto"),
        (FP32, FP16, FP32, "auto"),
        (BF16, FP32, FP32, "native"),
    ],
)
def test_every_type_and_scheme(target, left, right, result, algo):
    for options, inputs in zip(every_epilogue(RAGGED, left), itertools.cycle(OPS.values())):
        check_views(target, *operands(left, right), inputs, out_dtype=result, algo=algo, **options)
    check(target, *operands(left, right, ALIGNED), out_dtype=result, algo=algo, **epilogue(*ALIGNED, dtype=left))


@everywhere
@cases("names", ["alpha", "bias", "activation", "residual", "activation grad_at", "bias residual"])
def test_each_option_alone(target, names):
    options = epilogue(*RAGGED, backward=True)
    check(target, *operands(FP32, FP32), **{name: options[name] for name in names.split()})


@on_every_kernel
@cases("shape", [(40, 40, 30), (8, 300, 30), (300, 8, 30)])
def test_the_arrays_broadcast(target, shape):
    (a, b), (m, n, _) = operands(FP32, FP32, shape), shape
    shapes = [(), (1,), (n,), (1, n), (m, 1), (m, n)]
    for turn in range(len(shapes)):
        arrays = {name: np.asarray(data.normal(*shapes[turn - i], seed=i)) for i, name in enumerate(ARRAYS)}
        check(target, a, b, activation="gelu", **arrays)


@on_every_kernel
@cases(
    "layouts",
    [
        ("column_major", "row_major"),
        ("row_major", "column_major"),
        ("offset_by_one", "padded"),
        ("padded", "offset_by_one"),
        ("strided", "padded_columns"),
        ("padded_columns", "reversed"),
    ],
)
def test_views_of_the_result_and_the_arrays(target, layouts):
    for shape, dtype in (((72, 136, 40), FP32), ((67, 45, 40), FP16)):
        options = epilogue(*shape, backward=True, dtype=dtype) | {"bias": narrow.draw(dtype, *shape[:2])}
        check_views(target, *operands(FP32, FP32, shape), OPS["NN"], *layouts, out_dtype=FP32, **options)


@on_every_kernel
def test_the_arrays_have_any_type(target):
    (a, b), types = operands(FP32, FP32, (35, 21, 20)), [FP32, FP16, BF16, *integers.TYPES]
    for name, dtype in itertools.product(ARRAYS, types):
        check(target, a, b, activation="relu", **{name: narrow.draw(dtype, 35, 21)})


@everywhere
@every_activation
def test_an_activation_over_its_whole_range(target, activation):
    ends = [0, 1e-30, 20, 100, 1e13, 1e20, 1e38]
    x = data.floats([*np.linspace(-12, 12, 385), *ends, *np.negative(ends)])[:, None]
    one = np.ones((1, 1), FP32)
    check(target, x, one, activation=activation)
    check(target, np.ones_like(x), one, activation=activation, grad_at=x)


@everywhere
@every_activation
def test_activations_of_infinities_and_nan(target, activation):
    x, one = data.floats([[-np.inf], [np.inf], [np.nan], [0]]), np.ones((1, 1), FP32)
    for a, bias in ((x, None), (np.zeros_like(x), x)):
        result = narrow.matmul(target, a, one, bias=bias, activation=activation)
        np.testing.assert_array_equal(result.ravel(), [0, np.inf, np.nan, 0])


@everywhere
def test_the_derivative_of_relu_at_zero_is_zero(target):
    a, b, x = np.full((1, 1), 3, FP32), np.ones((1, 4), FP32), data.floats([0, -0.0, 1e-30, -1e-30])
    assert narrow.matmul(target, a, b, activation="relu", grad_at=x).tolist() == [[0, 0, 3, 0]]


@on_every_kernel
def test_a_few_repaired_entries(target):
    a, b = data.needles(*RAGGED, rows=[0, 130], columns=[0, 40, 76])
    for options in every_epilogue(RAGGED):
        check(target, a, b, **options)
    assert narrow.explain(target, a, b, **epilogue(*RAGGED)).repaired == narrow.explain(target, a, b).repaired
    assert narrow.explain(target, a, b, algo="fp32f", **epilogue(*RAGGED)).repaired == 6


@on_every_kernel
@cases("kind", ["special", "opposite_scales", "hidden_failures"])
@cases("name", ["residual", "grad_at"])
def test_many_repaired_entries_in_place(target, kind, name):
    (a, b), options = operands(FP32, FP32, kind=kind), epilogue(*RAGGED, backward=name == "grad_at")
    check_in_place(target, a, b, name, options)


def check_in_place(target, a, b, name, options, layout="padded"):
    carrier, out = Carrier(target), framed(target, options[name], layout)
    target.call(ape.matmul, carrier.put(a), carrier.put(b), out=out.view, **carrier.put_all(options) | {name: out.view})
    assert_right(out.read(), a, b, **options)


@on(HOPPER)
@pytest.mark.usefixtures("second_pass")
def test_the_switch_to_the_fallback_applies_the_residual_once(target):
    shape = (2304, 2304, 256)
    check_in_place(
        target, *operands(FP32, FP32, shape, "hidden_failures"), "residual", {"residual": data.normal(*shape[:2])}
    )


@on(NUMPY, CUBLAS, HOPPER, DEFAULT)
@under("auto", "native")
@cases("dtype", [FP16, BF16, FP32])
def test_out_may_be_one_of_the_arrays(target, algo, dtype):
    options = epilogue(*RAGGED, backward=True, dtype=dtype) | {"bias": narrow.draw(dtype, *RAGGED[:2]), "algo": algo}
    for name, layout in zip(ARRAYS, ("column_major", "padded", "row_major"), strict=True):
        check_in_place(target, *operands(dtype, dtype, kind="special"), name, options, layout)


@on_every_kernel
@under("auto", "native")
@cases("name", ARRAYS)
def test_out_may_overlap_one_of_the_arrays(target, algo, name):
    (a, b), before = operands(FP32, FP32, (150, 150, 20)), data.normal(151, 150)
    for part in (lambda x: x[1:], lambda x: x[:150].T, lambda x: x[0], lambda x: x[:150, :1]):
        memory, options = target.put(before), {"activation": "gelu", "algo": algo}
        target.call(ape.matmul, target.put(a), target.put(b), out=memory[:150], **options, **{name: part(memory)})
        after = target.get(memory)
        assert_right(after[:150], a, b, **options, **{name: part(before)})
        np.testing.assert_array_equal(after[150], before[150])


@on(NUMPY, CUBLAS, SLICED, *streaming(cluster_size=3, planes=1), *streaming(cluster_size=2, planes=3))
@cases("shape", [(67, 19, 2051), (19, 67, 2051)])
def test_k_in_parts(target, shape):
    a, b = data.needles(*shape, rows=[0, 18], columns=[3])
    check(target, a, b, **epilogue(*shape, backward=True))
    check_in_place(target, *operands(FP32, FP32, shape), "residual", epilogue(*shape))


@on(NUMPY, CUBLAS, SLICED)
@cases("dtype", [FP16, BF16])
def test_k_in_parts_rounds_once(target, dtype):
    shape = (67, 19, 2051)
    a, b = (np.rint(x).astype(dtype) for x in operands(FP32, FP32, shape))
    residual = np.rint(300 * data.normal(67, 19)).astype(dtype)
    expected = narrow.reference(a, b, alpha=37, residual=residual)[0].astype(dtype)
    result = narrow.matmul(target, a, b, alpha=37, residual=residual)
    np.testing.assert_array_equal(result.astype(FP32), expected.astype(FP32))


@on_every_engine
@cases(("left", "right"), [(FP32, FP32), (BF16, FP32)])
def test_panels(target, left, right):
    shape = (701, 603, 200) if target.on_gpu else (111, 93, 20)
    (a, b), options = operands(left, right, shape, "special"), epilogue(*shape, "gelu_tanh", backward=True)
    ape.set_workspace_limit(100 << 20)  # under which cuBLAS gets little scratch
    ape.set_workspace_limit(narrow.explain(target, a, b, **options).workspace // 2)
    assert "panels" in narrow.explain(target, a, b, **options).reason
    check(target, a, b, **options)
    check_in_place(target, a, b, "residual", options | {"bias": data.normal(shape[0], 1)})


@everywhere
@under("auto", "native")
@cases(
    ("first", "second", "shapes"),
    [
        ((3, 17, 40), (3, 40, 24), [(3, 1, 24), (17, 24), (3, 17, 24)]),
        ((3, 17, 40), (40, 24), [(24,), (3, 17, 24), (17, 24)]),
        ((3, 17, 40), (40, 24), [(3, 1, 24), (17, 1), (3, 1, 1)]),
        ((2, 1, 9, 33), (3, 33, 5), [(3, 1, 5), (2, 1, 9, 5), (2, 3, 9, 5)]),
        ((40,), (40, 9), [(9,), (9,), (1,)]),
        ((9, 40), (40,), [(9,), (1,), (9,)]),
        ((9, 9, 40), (40,), [(9,), (9, 1), (9, 9)]),
        ((40,), (9, 40, 9), [(9,), (9, 1), (9, 9)]),
    ],
)
def test_batches_and_vectors(target, algo, first, second, shapes):
    a, b = data.normal(*first), data.normal(*second, seed=1)
    if a.ndim > 1:
        a.flat[-1] = np.inf
    arrays = {name: data.normal(*shape, seed=i) for i, (name, shape) in enumerate(zip(ARRAYS, shapes, strict=True))}
    check(target, a, b, algo=algo, activation="gelu", **arrays)


@everywhere
@under("auto", "native")
@cases("dtype", [FP32, BF16])
def test_with_nothing_to_multiply(target, algo, dtype):
    for backward in (False, True):
        options = epilogue(35, 21, 0, backward=backward) | {"algo": algo}
        check(target, *operands(dtype, dtype, (35, 21, 0)), **options)
        check(target, *operands(dtype, dtype, (35, 21, 9), "all_nan"), **options | {"alpha": 0})
    check(target, *operands(dtype, dtype, (0, 21, 9)), algo=algo, **epilogue(0, 21, 9))


@on_every_kernel
def test_one_plan_serves_new_arrays_and_a_new_alpha(target):
    for seed, alpha in enumerate((0.25, 1, -3, 0, 0.5)):
        check(target, *operands(FP32, FP32), **epilogue(*RAGGED, seed=seed) | {"alpha": alpha})


@on_gpu_kernels
@under("auto", "native")
def test_host_arrays_on_a_gpu(target, algo):
    (a, b), options = operands(FP32, FP32), epilogue(*RAGGED, backward=True) | {"algo": algo}
    options["grad_at"] = options["grad_at"].astype(BF16)[::-1]
    out = np.asfortranarray(options["residual"])
    assert_right(target.call(ape.matmul, a, b, **options), a, b, **options)
    assert target.call(ape.matmul, a, b, out=out, **options | {"residual": out}) is out
    assert_right(out, a, b, **options)


@on_gpu_kernels
@using(CUPY, TORCH_CUDA)
@cases(("dtype", "algo"), [(FP32, "auto"), (FP16, "auto"), (FP16, "native"), (FP32, "fp16x2")])
def test_a_graph_replays_on_new_values(target, kit, dtype, algo):
    def arguments(kind, seed):
        a, b = operands(dtype, dtype, kind=kind, seed=seed)
        return {"a": a, "b": b, "algo": algo} | epilogue(*RAGGED, backward=True, dtype=dtype, seed=seed)

    def product():
        return target.call(ape.matmul, held["a"], held["b"], **{x: held[x] for x in held.keys() - {"a", "b"}})

    with kit.side_stream():
        held = {name: kit.put(x) if isinstance(x, np.ndarray) else x for name, x in arguments("normal", 0).items()}
        product()
        result, replay = kit.capture(product)
        for new in (arguments("special", 100), arguments("normal", 200)):
            for name in ("a", "b", *ARRAYS):
                held[name][...] = kit.put(new[name])
            replay()
            assert_right(kit.get(result), **new)


@on_every_engine
def test_explain_writes_nothing(target):
    (a, b), before = operands(FP32, FP32), data.normal(*RAGGED[:2])
    out = target.put(before)
    explanation = target.call(ape.explain, target.put(a), target.put(b), out=out, activation="gelu", residual=out)
    assert explanation.engine == target.engine
    np.testing.assert_array_equal(target.get(out), before)


class TestRefusals:
    @on_every_engine
    @pytest.mark.parametrize(
        ("error", "pattern", "options"),
        [
            (ValueError, "activation", {"activation": "swish"}),
            (ValueError, "grad_at", {"grad_at": np.ones((4, 5), FP32)}),
            *(
                (ValueError, name, {name: np.ones(shape, FP32), "activation": "relu"})
                for name in ARRAYS
                for shape in ((4,), (5, 4), (2, 4, 5))
            ),
            *(
                (TypeError, name, {name: x, "activation": "relu"})
                for name in ARRAYS
                for x in (np.ones(5), np.ones(5, np.complex64), [1.0] * 5)
            ),
        ],
    )
    def test_a_wrong_option_writes_nothing(self, target, error, pattern, options):
        a, b, out = map(target.put, (*operands(FP32, FP32, (4, 5, 6)), np.zeros((4, 5), FP32)))
        with refused(error, pattern):
            target.call(ape.matmul, a, b, out=out, **Carrier(target).put_all(options))
        assert not target.get(out).any()

    @on(NUMPY, CUBLAS)
    def test_float64_takes_alpha_alone(self, target):
        a, b = np.ones((4, 6)), np.ones((6, 5))
        np.testing.assert_array_equal(narrow.matmul(target, a, b, alpha=0.5), np.full((4, 5), 3.0), strict=True)
        for options in ({"activation": "relu"}, {"bias": np.ones(5, FP32)}, {"residual": np.ones(5)}):
            with refused(TypeError, "float64"):
                narrow.matmul(target, a, b, **options)

    @on_gpu_engines
    @cases("name", ARRAYS)
    def test_an_array_on_another_device(self, target, name):
        a = target.put(data.normal(4, 4))
        with refused(ValueError, name):
            target.call(ape.matmul, a, a, activation="relu", **{name: data.normal(4)})


@pytest.mark.ragged
@on(CUBLAS, HOPPER, SLICED, STREAMED, streamed(cluster_size=2, planes=3))
def test_ragged(target):
    with unpooled(target, 16):
        for shape, dtype in (((131, 37, 1203), FP32), ((37, 131, 1203), BF16)):
            check(target, *operands(FP32, FP32, shape, "special"), **epilogue(*shape, backward=True, dtype=dtype))
