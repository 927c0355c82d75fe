// The activations and their derivatives, for float or double. ../../epilogue/activations.py is their twin.
#pragma once
#include "common.cuh"

enum Activation { NO_ACTIVATION, RELU, GELU, GELU_TANH };

// Beyond this, either GELU is 0 or z to FP32's precision and far below. Clamping keeps infinities out of the formulas.
template <class Real> DEVICE Real clamped(Real z) { return z < -30 ? -30 : z > 30 ? 30 : z; }

template <class Real> DEVICE Real normal_cdf(Real z) { return erfc(z * Real(-0.70710678118654752)) * Real(0.5); }

// (1 + tanh(u)) / 2, for the u of GELU's tanh form.
template <class Real> DEVICE Real tanh_gate(Real z) {
  return 1 / (1 + exp(z * fma(z * z, Real(-0.07135481627260025), Real(-1.5957691216057308))));
}

template <Activation KIND, class Real> DEVICE Real activated(Real z) {
  if (KIND == RELU) return z < 0 ? 0 : z;
  const Real x = clamped(z), gate = KIND == GELU ? normal_cdf(x) : tanh_gate(x);
  return z < -30 ? 0 : z * gate;
}

template <Activation KIND, class Real> DEVICE Real slope(Real z) {
  if (KIND == RELU) return z > 0 ? 1 : z <= 0 ? 0 : z;
  const Real x = clamped(z);
  if (KIND == GELU) return fma(x * Real(0.3989422804014327), exp(x * x * Real(-0.5)), normal_cdf(x));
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
