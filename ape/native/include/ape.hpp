// The interface of the original APE library, over the C functions. ape.h includes this file for C++.
#ifndef APE_HPP
#define APE_HPP

#include "ape.h"

extern "C++" {  // in case ape.h is included inside extern "C"

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <stdexcept>
#include <string>

// This is global, as its argument's type is, so that a call finds it with or without `ape::`.
inline std::string getApeAlgoName(apeAlgo_t algo) {
  static const char *const names[] = {"AUTO", "AUTO_STRICT", "CUBLAS", "FP32F", "FP32B", "FP32T", "INT16", "FP64R"};
  return algo >= APE_ALGO_AUTO && algo <= APE_ALGO_FP64R ? names[algo - APE_ALGO_AUTO] : "UNKNOWN";
}

namespace ape {

enum ApeTrans { APE_TRANS_N = APE_OP_N, APE_TRANS_T = APE_OP_T };

// These are ape.h's own, so that `using namespace ape` makes none of them ambiguous.
using ApeAlgo = ::apeAlgo_t;
using ::APE_ALGO_AUTO;
using ::APE_ALGO_AUTO_STRICT;
using ::APE_ALGO_CUBLAS;
using ::APE_ALGO_FP32B;
using ::APE_ALGO_FP32F;
using ::APE_ALGO_FP32T;
using ::APE_ALGO_FP64R;
using ::APE_ALGO_INT16;
using ::getApeAlgoName;

// What every function here throws. what() is the text of apeGetLastError.
class ApeError : public std::runtime_error {
public:
  ApeError(apeStatus_t code, const char *text) : std::runtime_error(text), status(code) {}
  apeStatus_t status;
};

// The stream that calls go on. It owns nothing, so it may be copied, and threads may share one.
struct APEHandler {
  apeStream_t stream = nullptr;
};

namespace ape_detail {

using Handle = std::unique_ptr<apeContext, apeStatus_t (*)(apeHandle_t)>;

inline void check(apeStatus_t status) {
  if (status != APE_STATUS_SUCCESS) throw ApeError(status, apeGetLastError());
}

inline apeHandle_t create() {
  apeHandle_t handle = nullptr;
  check(apeCreate(&handle));
  return handle;
}

// Each call has a handle of its own, since it brings its own algo. One more is never destroyed, because the last
// handle to go would take the pool's workspace with it.
inline Handle open(APEHandler handler, ApeAlgo algo) {
  static const apeHandle_t kept = create();
  static_cast<void>(kept);
  Handle handle(create(), apeDestroy);
  check(apeSetStream(handle.get(), handler.stream));
  check(apeSetAlgo(handle.get(), algo));
  return handle;
}

inline apeOperation_t operation(ApeTrans trans) { return static_cast<apeOperation_t>(trans); }

}  // namespace ape_detail

// apeInit throws if there is no GPU. It ignores the size of the buffer, since each call takes the workspace it needs.
inline void apeInit(size_t = 0) { ape_detail::open(APEHandler(), APE_ALGO_AUTO); }

inline void apeInit(APEHandler &handler, size_t = 0, apeStream_t stream = nullptr) {
  apeInit();
  handler.stream = stream;
}

// This is a template so that the 0 of apeInit(0) cannot be a null pointer.
template <class Handler> void apeInit(Handler *handler, size_t size = 0, apeStream_t stream = nullptr) {
  apeInit(*handler, size, stream);
}

inline void apeGemmFP32(APEHandler handler, ApeTrans transa, ApeTrans transb, int64_t m, int64_t n, int64_t k,
                        const float *alpha, const float *A, int64_t lda, const float *B, int64_t ldb, const float *beta,
                        float *C, int64_t ldc, ApeAlgo algo = APE_ALGO_AUTO) {
  using namespace ape_detail;
  const Handle handle = open(handler, algo);
  check(apeSgemm(handle.get(), operation(transa), operation(transb), m, n, k, alpha, A, lda, B, ldb, beta, C, ldc));
}

inline void apeGemmFP64(APEHandler handler, ApeTrans transa, ApeTrans transb, int64_t m, int64_t n, int64_t k,
                        const double *alpha, const double *A, int64_t lda, const double *B, int64_t ldb,
                        const double *beta, double *C, int64_t ldc, ApeAlgo algo = APE_ALGO_AUTO) {
  using namespace ape_detail;
  const Handle handle = open(handler, algo);
  check(apeDgemm(handle.get(), operation(transa), operation(transb), m, n, k, alpha, A, lda, B, ldb, beta, C, ldc));
}

// As in the original, alpha has the type of A and B, and beta that of C.
inline void apeGemmINT16(APEHandler handler, ApeTrans transa, ApeTrans transb, int64_t m, int64_t n, int64_t k,
                         const int16_t *alpha, const int16_t *A, int64_t lda, const int16_t *B, int64_t ldb,
                         const int32_t *beta, int32_t *C, int64_t ldc, ApeAlgo algo = APE_ALGO_AUTO) {
  using namespace ape_detail;
  const Handle handle = open(handler, algo);
  const int32_t wide = alpha ? *alpha : 0;
  check(apeGemmInt16(handle.get(), operation(transa), operation(transb), m, n, k, alpha ? &wide : nullptr, A, lda, B,
                     ldb, beta, C, ldc));
}

// The same three on the default stream.
inline void apeGemmFP32(ApeTrans transa, ApeTrans transb, int64_t m, int64_t n, int64_t k, const float *alpha,
                        const float *A, int64_t lda, const float *B, int64_t ldb, const float *beta, float *C,
                        int64_t ldc, ApeAlgo algo = APE_ALGO_AUTO) {
  apeGemmFP32(APEHandler(), transa, transb, m, n, k, alpha, A, lda, B, ldb, beta, C, ldc, algo);
}

inline void apeGemmFP64(ApeTrans transa, ApeTrans transb, int64_t m, int64_t n, int64_t k, const double *alpha,
                        const double *A, int64_t lda, const double *B, int64_t ldb, const double *beta, double *C,
                        int64_t ldc, ApeAlgo algo = APE_ALGO_AUTO) {
  apeGemmFP64(APEHandler(), transa, transb, m, n, k, alpha, A, lda, B, ldb, beta, C, ldc, algo);
}

inline void apeGemmINT16(ApeTrans transa, ApeTrans transb, int64_t m, int64_t n, int64_t k, const int16_t *alpha,
                         const int16_t *A, int64_t lda, const int16_t *B, int64_t ldb, const int32_t *beta, int32_t *C,
                         int64_t ldc, ApeAlgo algo = APE_ALGO_AUTO) {
  apeGemmINT16(APEHandler(), transa, transb, m, n, k, alpha, A, lda, B, ldb, beta, C, ldc, algo);
}

}  // namespace ape
}

#endif
