"""The cards' rates are those of their data sheets, and the estimates follow them."""

from dataclasses import replace

import numpy as np
import pytest

from ape.algos import NATIVE, Algo
from ape.arrays import Geometry
from ape.costs.cards import Card
from ape.cuda.lower.table import lower
from ape.planner.choice import CUBLAS, HOPPER
from ape.problem import Product
from tests.support.problems import problem, recipe

H200 = Card("NVIDIA H200", (9, 0), 132)


SLICE = Card("NVIDIA H200 MIG 1g.18gb", (9, 0), 16, bandwidth=6e11)


# With their dense rates for FP32, FP64, fp16 with FP32 sums, and int8, in TFLOP/s or TOP/s.
DATA_SHEETS = {
    Card("NVIDIA A100-SXM4-80GB", (8, 0), 108, 1.41e9, 2e12): (19.5, 19.5, 312, 624),
    Card("NVIDIA L4", (8, 9), 58, 2.04e9, 3e11): (30, 0.47, 121, 242),
    Card("NVIDIA L40S", (8, 9), 142, 2.52e9, 8.6e11): (92, 1.4, 362, 733),
    Card("NVIDIA GeForce RTX 3090", (8, 6), 82, 1.695e9, 9.4e11): (36, 0.56, 71, 284),
    Card("NVIDIA GeForce RTX 4090", (8, 9), 128, 2.52e9, 1e12): (83, 1.29, 165, 661),
    Card("NVIDIA GeForce RTX 5090", (12, 0), 170, 2.41e9, 1.8e12): (105, 1.64, 210, 838),
    Card("NVIDIA B200", (10, 0), 148, 1.965e9, 8e12): (75, 37, 2250, 4500),
    Card("NVIDIA B300", (10, 3), 148, 1.965e9, 8e12): (75, 1.25, 2250, 150),
}


H200_AT_ITS_CLOCK = (67, 67, 1070, 2141)


@pytest.mark.parametrize("card", DATA_SHEETS, ids=lambda x: x.name)
def test_the_rates_are_the_data_sheets(card):
    rates = np.multiply([card.rates.fp32, card.rates.fp64, card.rates.tensor, card.rates.int8], H200_AT_ITS_CLOCK)
    np.testing.assert_allclose(rates, DATA_SHEETS[card], rtol=0.08)


def test_the_rates_of_the_h100_and_the_h200_are_the_unit():
    assert set(H200.rates) == set(replace(H200, name="NVIDIA H100 80GB HBM3").rates) == {1}


@pytest.mark.parametrize("card", DATA_SHEETS, ids=lambda x: x.name)
@pytest.mark.parametrize("size", [(128, 4096, 4096), (8192, 8192, 8192)], ids=str)
def test_no_estimate_beats_the_data_sheet(card, size):
    (fp32, fp64, fp16, int8), single = DATA_SHEETS[card], problem(*size)
    a, b, out = (Geometry.dense(x.shape, np.dtype("float64"), 0) for x in (single.a, single.b, single.out))
    double = Product(a, b, None, out, Algo.AUTO)
    for product, way, rate in [
        (single, NATIVE, fp32),
        (replace(single, amplifies=True), NATIVE, fp64),
        (single, single.recipe, fp16 / 3),
        (double, NATIVE, fp64),
        (double, double.recipe, int8 / 16),
    ]:
        assert lower(product, way, card, CUBLAS).estimate.device > 2 * np.prod(size) / (1e12 * rate)


@pytest.mark.parametrize("shape", [(8192, 8192, 8192), (64, 8192, 8192), (10**6, 128, 128)], ids=str)
def test_on_a_slice_both_ways_take_longer_by_about_its_share(shape):
    def estimates(card):
        return [lower(problem(*shape), way, card, HOPPER).estimate.device for way in (recipe("auto"), NATIVE)]

    for on_the_slice, on_the_whole in zip(estimates(SLICE), estimates(H200), strict=True):
        assert 5 < on_the_slice / on_the_whole < 9
