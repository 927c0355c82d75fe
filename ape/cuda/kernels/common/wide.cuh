// Two's-complement integers of several 64-bit words, lowest first. Arithmetic wraps.
#pragma once
#include "common/common.cuh"

template <int WORDS> struct Wide {
  u64 words[WORDS];

  static DEVICE Wide of(u64 bits, bool is_signed = true) {
    Wide result;
    UNROLLED for (int i = 0; i < WORDS; ++i)
      result.words[i] = i == 0 ? bits : is_signed ? (i64)bits >> 63 : 0;
    return result;
  }

  template <int OTHER> static DEVICE Wide of(const Wide<OTHER> &x) {
    Wide result;
    UNROLLED for (int i = 0; i < WORDS; ++i)
      result.words[i] = i < OTHER ? x.words[i % OTHER] : (i64)x.words[OTHER - 1] >> 63;
    return result;
  }

  // Adds `word` times 2^(64 * at).
  DEVICE void add_at(int at, u64 word) {
    UNROLLED for (int i = at; i < WORDS; ++i) {
      words[i] += word;
      word = words[i] < word;
    }
  }

  DEVICE Wide operator+(const Wide &other) const {
    Wide sum = *this;
    UNROLLED for (int i = 0; i < WORDS; ++i)
      sum.add_at(i, other.words[i]);
    return sum;
  }

  DEVICE Wide operator*(const Wide &other) const {
    Wide product = {};
    UNROLLED for (int i = 0; i < WORDS; ++i) {
      UNROLLED for (int j = 0; i + j < WORDS; ++j) {
        product.add_at(i + j, words[i] * other.words[j]);
        product.add_at(i + j + 1, __umul64hi(words[i], other.words[j]));
      }
    }
    return product;
  }

  DEVICE bool operator==(const Wide &other) const {
    bool same = true;
    UNROLLED for (int i = 0; i < WORDS; ++i)
      same &= words[i] == other.words[i];
    return same;
  }

  DEVICE bool is_negative() const { return (i64)words[WORDS - 1] < 0; }
};
