// From a product to its key, and to its table of operands.
#include <math.h>

#include "cache.h"

static double larger_part(Complex x) { return fabs(x.imaginary) > fabs(x.real) ? fabs(x.imaginary) : fabs(x.real); }

// Return as much as a plan needs to know of a scalar: 0, a power of two over an integer, or a float's side of 1.
static double bound(Complex x, i64 type) {
  if (is_zero(x)) return 0;
  const double size = larger_part(x);
  if (type != R_16I) return size < 1 ? 0.5 : size == 1 ? 1 : 2;
  double power = 1;
  while (power < size) power *= 2;
  return power;
}

// This is `Operands.of_scalars`.
static void set_scalars(Operands *operands, Complex alpha, Complex beta, i64 type) {
  const bool turns = alpha.imaginary != 0;
  const double size = !turns ? alpha.real : larger_part(alpha) != 0 ? larger_part(alpha) : NAN;
  operands->at[SLOT_ALPHA].real = alpha.real;
  operands->at[SLOT_BETA].real = beta.real;
  operands->at[SLOT_INTEGER_ALPHA].word = type == R_16I ? (i64)alpha.real : 0;
  operands->at[SLOT_INTEGER_BETA].word = type == R_16I ? (i64)beta.real : 0;
  operands->at[SLOT_ALPHA_IMAGINARY].real = alpha.imaginary;
  operands->at[SLOT_BETA_IMAGINARY].real = beta.imaginary;
  operands->at[SLOT_ALPHA_SIZE].real = size;
  operands->at[SLOT_TURN_REAL].real = turns ? alpha.real / size : 1;
  operands->at[SLOT_TURN_IMAGINARY].real = turns ? alpha.imaginary / size : 0;
}

Key key_of(const Product *x, i64 algo, bool is_captured) {
  const Complex alpha = alpha_of(x), beta = beta_of(x);
  // Substitution needs no pass over B if alpha is exactly 1.
  const bool scales = x->form.routine == TRSM && !is_zero(alpha) && (alpha.real != 1 || alpha.imaginary != 0);
  const double size = scales ? 2 : bound(alpha, x->type),
               adds = x->type == R_16I ? bound(beta, x->type) : !is_zero(beta);
  return (Key){x->type, x->shape,  algo,  is_captured,       0,        size,   alpha.imaginary != 0 ? size : 0,
               adds,    x->finish, false, x->is_by_pointers, x->is_3m, x->form};
}

Status run_product(const Program *program, const Product *x, Workspace *workspace, Address counter) {
  const Complex beta = beta_of(x);
  // The program of gemm is row-major, so it computes the transpose of C, as that of op(B) times that of op(A).
  const bool swaps = x->form.routine == GEMM;
  Operands operands = {{[SLOT_A] = {(Address)(swaps ? x->b : x->a)},
                        [SLOT_B] = {(Address)(swaps ? x->a : x->b)},
                        [SLOT_C] = {is_zero(beta) && !is_an_update(x->form) ? 0 : (Address)x->addend},
                        [SLOT_OUT] = {(Address)x->c},
                        [SLOT_WORKSPACE] = {workspace->address},
                        [SLOT_COUNTER] = {counter},
                        [SLOT_BIAS] = {(Address)x->bias}}};
  set_scalars(&operands, alpha_of(x), beta, x->type);
  const Status status = ape_run(program, &operands, workspace->stream), freeing = give_back_workspace(workspace);
  return status ? status : freeing;
}
