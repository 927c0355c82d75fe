// A product with BLAS's arguments, from its checks to its launches.
#pragma once

#include "vendor.h"

typedef struct {
  i64 type;  // of A and B, as a cudaDataType
  Shape shape;
  const void *alpha, *a, *b, *beta;
  void *c;
} Product;

typedef struct {
  double real, imaginary;
} Complex;

// Read `alpha` or `beta`.
Complex scalar_at(const void *scalar, i64 type);

// Check the arguments in the reference BLAS's order, and then what it takes for granted.
Status check_product(const Product *product, apeAlgo_t algo);

// Queue a product that has passed those checks.
Status multiply(const Product *product, apeAlgo_t algo, Stream stream);
