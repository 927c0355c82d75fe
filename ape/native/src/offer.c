#include "offer.h"

#include "cache.h"

// Planning keeps to a budget, in nanoseconds, by the rules of `Planning` in ape/routing/verdict.py. A failure costs as
// much as starting the planner, so that a broken installation is seldom tried again.
#define PLANNING_ALLOWANCE 2000000000
#define PLANNING_PRICE 1000000
#define FAILURE_PRICE 1000000000
#define PLANNING_PER_FLOP (0.02 / 5e13 * 1e9)

enum { PLANS_OF_A_ROUTINE = 4 };  // other than gemm, roughly

#define GRAPH_LIMIT ((i64)2 << 30)

// A failed allocation is slow, so after one, these many others that are as large are not tried.
enum { ALLOCATIONS_SKIPPED = 64 };

static _Atomic i64 credit = PLANNING_ALLOWANCE;
static atomic_bool has_failed;  // the last time that the planner was asked
static _Atomic i64 refused_bytes, skips_left;

void ape_renew_allowance(void) {
  credit = PLANNING_ALLOWANCE;
  skips_left = 0;
  has_failed = false;
}

static Reason plan_if_affordable(Context *context, const Key *key, Program **program) {
  const i64 price = PLANNING_PRICE * (key->form.routine ? PLANS_OF_A_ROUTINE : 1);
  if (is_automatic(key->algo) || has_failed) {
    if ((credit += (i64)(PLANNING_PER_FLOP * flops_of(&key->shape, key->type))) < price)
      return has_failed ? FAILED : NEW_SHAPE;
    credit -= price;
  }
  const Status status = plan_program(context, key, program);
  has_failed = status;
  if (status) credit -= FAILURE_PRICE;
  return !status ? TAKEN : status == APE_STATUS_OUT_OF_MEMORY ? NO_MEMORY : FAILED;
}

static Reason find_room(Workspace *workspace, i64 bytes) {
  if (skips_left > 0 && bytes >= refused_bytes) {
    skips_left--;
    return NO_MEMORY;
  }
  const Status status = take_workspace(workspace, bytes);
  if (status != APE_STATUS_OUT_OF_MEMORY) return status ? FAILED : TAKEN;
  refused_bytes = bytes;
  skips_left = workspace->is_captured ? 0 : ALLOCATIONS_SKIPPED;
  return NO_MEMORY;
}

static Reason run(const Program *program, const Product *product, Workspace *workspace, int counter) {
  const Reason reason = find_room(workspace, program->workspace);
  if (reason) return reason;
  const bool is_in_place = is_triangular(product->form) ? product->b == product->c
                                                        : product->addend == product->c && !is_zero(beta_of(product));
  if (run_product(program, product, workspace, counter_address(workspace->context, counter)))
    return is_in_place ? HALF_DONE : FAILED;
  credit += program->verdict.saved_nanoseconds;
  return TAKEN;
}

static Verdict judge_and_run(const Product *product, i64 algo, Workspace *workspace, int counter) {
  Key key = key_of(product, algo, workspace->is_captured);
  key.is_offered = true;
  Program *program = cached_program(workspace->context, &key);
  Verdict verdict = {.reason = program ? TAKEN : plan_if_affordable(workspace->context, &key, &program)};
  if (program) verdict = program->verdict;
  if (!verdict.reason) verdict.reason = run(program, product, workspace, counter);
  ape_release_program(program);
  return verdict;
}

// A stream of another context, such as a green one, cannot launch this context's kernels.
static bool belongs_to(const Context *context, Stream stream) {
  void *owner = context->raw;
  return !(stream && driver.cuStreamGetCtx(stream, &owner)) && owner == context->raw;
}

Verdict ape_offer(const Product *product, i64 algo, Stream stream, int counter) {
  Workspace workspace = {.stream = stream, .graph_limit = GRAPH_LIMIT};
  if (check_product(product, APE_ALGO_AUTO)) return (Verdict){.reason = ODD_ARGUMENTS};
  if (flops_of(&product->shape, product->type) == 0 || is_zero(alpha_of(product)))
    return (Verdict){.reason = TOO_SMALL};
  if (current_context(&workspace.context) || is_capturing(stream, &workspace.is_captured))
    return (Verdict){.reason = FAILED};
  const int mode = relax_capture();
  const Verdict verdict = belongs_to(workspace.context, stream) ? judge_and_run(product, algo, &workspace, counter)
                                                                : (Verdict){.reason = ODD_ARGUMENTS};
  restore_capture(mode);
  return verdict;
}
