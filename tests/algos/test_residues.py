"""The moduli and their tables, checked with the kernels' own arithmetic."""

import itertools
import math

import numpy as np
import pytest

from ape.algos.residues import residue_recipe

SCHEMES = [residue_recipe(is_complex, k).scheme for is_complex in (False, True) for k in (1, 10**6)]
each_scheme = pytest.mark.parametrize("scheme", SCHEMES, ids=lambda x: f"{len(x.terms)} products")


def residue(bits, p):
    """As `residue` in residues.cuh. The product of two float32 values is exact in float64."""
    value = np.asarray(bits, np.uint32).view(np.float32).astype(float)
    return (bits - p * np.rint(value * float(np.float32(1) / np.float32(p))).astype(np.int64)).astype(np.int8)


def weighted(words, powers):
    digits = np.ascontiguousarray(words).view(np.uint8).reshape(len(words), -1)
    return (digits * np.array(powers, "<u4").view(np.uint8).astype(int)).sum(1)


@each_scheme
def test_the_moduli_are_coprime_and_a_scaled_row_fits_64_bits(scheme):
    assert all(math.gcd(p, q) == 1 for p, q in itertools.combinations(scheme.moduli, 2))
    assert 2**58 < scheme.root < 2**62.9


@each_scheme
def test_every_weighted_sum_reduces_to_a_congruent_byte(scheme):
    for modulus in scheme.table:
        most = 8 * 255 * modulus.p
        bits = np.arange(min(modulus.offsets) - most * (scheme.parts - 1), max(modulus.offsets) + scheme.parts * most)
        assert bits[0] >= 0x4B000000
        assert ((residue(bits, modulus.p) - (bits - 0x4B000000 + 2**23)) % modulus.p == 0).all()


@each_scheme
def test_the_powers_and_offsets_give_a_values_residues(scheme):
    x, y = np.random.default_rng(0).integers(-(2**63), 2**63, (2, 100)) * [[1], [scheme.parts - 1]]
    biased, sums = [z.view(np.uint64) ^ np.uint64(2**63) for z in (x, y)], (x >> 32).astype(np.int32)
    for modulus, root in zip(scheme.table, scheme.roots, strict=True):
        p, (real, imaginary) = modulus.p, map(weighted, biased, modulus.powers)
        for sign, offset in zip((1, -1), modulus.offsets, strict=True):
            assert ((residue(real + sign * imaginary + offset, p) - (x % p + sign * root * (y % p))) % p == 0).all()
        of_sums = weighted(sums.view(np.uint32) ^ np.uint32(2**31), modulus.powers[0][:1]) + modulus.sum_offset
        assert ((residue(of_sums, p).astype(int) - sums) % p == 0).all()


@each_scheme
def test_sums_of_limbs_never_round(scheme):
    for weights in scheme.weights:
        sums = 128 * scheme.parts * np.abs(weights).sum(0)
        turns = sums[0] / scheme.product_limbs[0] + 1
        columns = zip(*weights, scheme.product_limbs, strict=True)
        grids = np.array([float(x & -x) for x in (math.gcd(*map(int, limbs)) for limbs in columns)])
        assert (sums + turns * np.abs(scheme.product_limbs) < grids * 2**53).all()


@each_scheme
def test_two_limbs_are_as_close_as_the_kernel_assumes(scheme):
    """Each step of the second limb's sum rounds by 2^-53 of its size, and so did each weight and the bias's sum."""
    for weights in scheme.weights:
        sums = 128 * scheme.parts * np.abs(weights).sum(0)
        largest = sums[1] + (sums[0] / scheme.product_limbs[0] + 1) * abs(scheme.product_limbs[1])
        assert (2 * len(weights) + 4) * largest * 2.0**-53 < scheme.product * 2.0**-76
