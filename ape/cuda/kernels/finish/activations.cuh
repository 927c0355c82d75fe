// The activations and their derivatives, for float or double. ape/epilogue/activations.py is their twin.
#pragma once
#include "common/common.cuh"

enum Activation { NO_ACTIVATION, RELU, GELU, GELU_TANH };

// Beyond this, either GELU is 0 or z to FP32's precision and far below. Clamping keeps infinities out of the formulas.
template <class Real> DEVICE Real clamped(Real z) { return z < -30 ? -30 : z > 30 ? 30 : z; }

// The normal distribution's mass beyond x >= 0.
DEVICE double normal_tail(double x) { return erfc(x * 0.70710678118654752) / 2; }

// In FP32, the tail's logarithm to base 2 is a minimax polynomial, fitted so that the tail itself is off by under 4e-8.
DEVICE float normal_tail(float x) {
  constexpr float TERMS_DOWNWARD[] = {2.92063856e-5f,  -1.44516517e-4f, -2.2211816e-4f, 7.15535185e-3f,
                                      -5.25469929e-2f, -0.459195489f,   -1.15110623f,   -1};
  float power = -1.86406635e-6f;
  UNROLLED for (float term : TERMS_DOWNWARD)
    power = fmaf(power, x, term);
  return fast_exp2(power);
}

// (1 + tanh(u)) / 2, for the u of GELU's tanh form.
template <class Real> DEVICE Real tanh_gate(Real z) {
  return 1 / (1 + exp(z * fma(z * z, Real(-0.07135481627260025), Real(-1.5957691216057308))));
}

template <Activation KIND, class Real> DEVICE Real activated(Real z) {
  const Real positive = z < 0 ? 0 : z, size = fmin(fabs(z), Real(30));
  if (KIND == RELU) return positive;
  if (KIND == GELU) return fma(-size, normal_tail(size), positive);
  return z < -30 ? 0 : z * tanh_gate(clamped(z));
}

template <Activation KIND, class Real> DEVICE Real slope(Real z) {
  if (KIND == RELU) return z > 0 ? 1 : z <= 0 ? 0 : z;
  const Real x = clamped(z);
  if (KIND == GELU) {
    const Real tail = normal_tail(fabs(x));
    return fma(x * Real(0.3989422804014327), exp(x * x * Real(-0.5)), x < 0 ? tail : 1 - tail);
  }
  const Real gate = tanh_gate(x);
  return fma(x * gate * (1 - gate), fma(x * x, Real(0.21406444881780073), Real(1.5957691216057308)), gate);
}

template <Activation KIND_> struct Kind {
  static constexpr Activation KIND = KIND_;
};

// Calls visit(kind), unless there is no activation.
template <class Visit> DEVICE void with_activation(int activation, Visit visit) {
  if (activation == RELU) visit(Kind<RELU>());
  if (activation == GELU) visit(Kind<GELU>());
  if (activation == GELU_TANH) visit(Kind<GELU_TANH>());
}
