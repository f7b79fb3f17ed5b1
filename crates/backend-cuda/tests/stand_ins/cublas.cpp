// The stand-in for libcublas, with its documented argument checks. Where cuBLAS is free to break polyblas's contract,
// this does.

#include <cublasLt.h>
#include <cublas_v2.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <vector>

#include "stand_in.h"

struct cublasContext {
    CUcontext context;
    CUstream stream;
    bool rounds_partial_sums;
};

namespace {

size_t size_of(cudaDataType type) { return type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : 2; }

bool is_on(const char* variable) { return getenv(variable) && atoi(getenv(variable)) != 0; }

// Whether the environment takes precision from factors of this type, unless the compute type is pedantic.
bool is_overridden(cudaDataType type) {
    if (type == CUDA_R_64F) return is_on("CUBLAS_EMULATE_DOUBLE_PRECISION");
    return type == CUDA_R_32F && (is_on("NVIDIA_TF32_OVERRIDE") || is_on("CUBLAS_EMULATE_SINGLE_PRECISION"));
}

// Rounds to nearest, keeping all but `dropped` bits of an f32.
float shortened(float value, int dropped) {
    const unsigned bits = std::bit_cast<unsigned>(value), half = 1u << (dropped - 1);
    return std::isnan(value) ? NAN
                             : std::bit_cast<float>((bits + half - 1 + (bits >> dropped & 1)) >> dropped << dropped);
}

// Elements in device memory. An access outside an allocation faults the context.
struct Array {
    const void* address;
    cudaDataType type;

    void* at(long long index) const {
        const size_t size = size_of(type);
        return stand_in::resolve(CUdeviceptr(address) + index * size, size, size);
    }

    double get(long long index) const {
        const void* element = at(index);
        if (!element) return NAN;
        if (type == CUDA_R_64F) return *static_cast<const double*>(element);
        if (type == CUDA_R_32F) return *static_cast<const float*>(element);
        if (type == CUDA_R_16F) return float(*static_cast<const _Float16*>(element));
        return std::bit_cast<float>(unsigned(*static_cast<const unsigned short*>(element)) << 16);
    }

    void set(long long index, double value) const {
        void* element = at(index);
        if (!element) return;
        if (type == CUDA_R_64F) *static_cast<double*>(element) = value;
        if (type == CUDA_R_32F) *static_cast<float*>(element) = float(value);
        if (type == CUDA_R_16F) *static_cast<_Float16*>(element) = _Float16(float(value));
        if (type == CUDA_R_16BF)
            *static_cast<unsigned short*>(element) = std::bit_cast<unsigned>(shortened(value, 16)) >> 16;
    }
};

struct Matrices {
    Array array;
    bool is_transposed;
    int ld;
    long long stride;

    long long index(long long batch, long long row, long long col) const {
        return batch * stride + (is_transposed ? row * ld + col : row + col * ld);
    }

    template <class Real> std::vector<Real> columns(int batch, size_t rows, size_t cols, bool as_tf32) const {
        std::vector<Real> dense(rows * cols);
        for (size_t at = 0; at < dense.size(); at++) {
            const Real value = array.get(index(batch, at % rows, at / rows));
            dense[at] = as_tf32 ? shortened(value, 13) : value;
        }
        return dense;
    }
};

struct Gemm {
    int m, n, k, batches;
    Matrices a, b, c;
    cublasComputeType_t compute;

    bool is_pedantic() const {
        return compute == CUBLAS_COMPUTE_32F_PEDANTIC || compute == CUBLAS_COMPUTE_64F_PEDANTIC;
    }
    bool is_double() const { return compute == CUBLAS_COMPUTE_64F || compute == CUBLAS_COMPUTE_64F_PEDANTIC; }

    template <class Real> void run(Real alpha, Real beta, bool splits) const {
        const bool as_tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32 || (is_overridden(a.array.type) && !is_pedantic());
        for (int batch = 0; batch < batches; batch++) {
            const auto left = a.columns<Real>(batch, m, k, as_tf32), right = b.columns<Real>(batch, k, n, as_tf32);
            const auto add = [&](int from, int to, Real beta) {
                for (size_t col = 0; col < size_t(n); col++) {
                    std::vector<Real> sums(m);
                    for (size_t p = from; p < size_t(to); p++) {
                        for (int row = 0; row < m; row++) sums[row] += left[row + p * m] * right[p + col * k];
                    }
                    for (int row = 0; row < m; row++) {
                        const long long at = c.index(batch, row, col);
                        c.array.set(at,
                                    beta == 0 ? alpha * sums[row] : alpha * sums[row] + beta * Real(c.array.get(at)));
                    }
                }
            };
            add(0, splits ? k / 2 : k, beta);
            if (splits) add(k / 2, k, 1);
        }
    }

    // The rows of cublasGemmEx's table of types that are real and accumulate in 32 or 64 bits.
    bool has_supported_types() const {
        const cudaDataType input = a.array.type, output = c.array.type;
        if (input != b.array.type) return false;
        if (is_double()) return input == CUDA_R_64F && output == CUDA_R_64F;
        if (compute == CUBLAS_COMPUTE_32F_FAST_TF32) return input == CUDA_R_32F && output == CUDA_R_32F;
        const bool is_known = input == CUDA_R_32F || input == CUDA_R_16F || input == CUDA_R_16BF;
        return (compute == CUBLAS_COMPUTE_32F || is_pedantic()) && is_known &&
               (output == input || output == CUDA_R_32F);
    }

    cublasStatus_t queue(cublasHandle_t handle, const void* alpha, const void* beta, cublasGemmAlgo_t algorithm) const {
        REQUIRE(m >= 0 && n >= 0 && k >= 0 && batches >= 0 && alpha && beta, CUBLAS_STATUS_INVALID_VALUE);
        REQUIRE(a.ld >= std::max(1, a.is_transposed ? k : m), CUBLAS_STATUS_INVALID_VALUE);
        REQUIRE(b.ld >= std::max(1, b.is_transposed ? n : k), CUBLAS_STATUS_INVALID_VALUE);
        REQUIRE(c.ld >= std::max(1, m), CUBLAS_STATUS_INVALID_VALUE);
        REQUIRE(has_supported_types() && algorithm == CUBLAS_GEMM_DEFAULT, CUBLAS_STATUS_NOT_SUPPORTED);
        REQUIRE(a.array.type != CUDA_R_16BF || stand_in::current_capability() >= 80, CUBLAS_STATUS_ARCH_MISMATCH);
        // cuBLAS allows it, but it is slow.
        REQUIRE(!is_pedantic() || is_overridden(a.array.type), CUBLAS_STATUS_NOT_SUPPORTED);
        // The first is undocumented, and the second undefined.
        REQUIRE(a.stride >= 0 && b.stride >= 0 && c.stride >= 0, CUBLAS_STATUS_INVALID_VALUE);
        REQUIRE(batches < 2 || c.stride != 0, CUBLAS_STATUS_INVALID_VALUE);
        const bool splits = handle->rounds_partial_sums && size_of(c.array.type) == 2;
        const auto with = [&]<class Real>(const Real* alpha, const Real* beta) {
            stand_in::enqueue(handle->stream,
                              [*this, alpha = *alpha, beta = *beta, splits] { run(alpha, beta, splits); });
        };
        if (is_double()) {
            with(static_cast<const double*>(alpha), static_cast<const double*>(beta));
        } else {
            with(static_cast<const float*>(alpha), static_cast<const float*>(beta));
        }
        return CUBLAS_STATUS_SUCCESS;
    }
};

// As in BLAS, a negative increment starts from the far end. Offsets wrap at 32 bits.
template <class Real> struct Vector {
    const Real* address;
    int n, increment;

    Array array() const { return {address, sizeof(Real) == 8 ? CUDA_R_64F : CUDA_R_32F}; }
    int index(int at) const { return int((increment < 0 ? at - (n - 1LL) : at) * increment); }
    Real get(int at) const { return array().get(index(at)); }
    void set(int at, Real value) const { array().set(index(at), value); }
};

template <class Real> cublasStatus_t scal(cublasHandle_t handle, Real alpha, Vector<Real> x) {
    stand_in::enqueue(handle->stream, [=] {
        for (int at = 0; at < x.n && x.increment > 0; at++) x.set(at, alpha == 0 ? 0 : alpha * x.get(at));
    });
    return CUBLAS_STATUS_SUCCESS;
}

template <class Real> cublasStatus_t axpy(cublasHandle_t handle, Real alpha, Vector<Real> x, Vector<Real> y) {
    REQUIRE(x.increment != 0 && y.increment != 0, CUBLAS_STATUS_INVALID_VALUE);
    stand_in::enqueue(handle->stream, [=] {
        for (int at = 0; at < x.n; at++) y.set(at, alpha * x.get(at) + y.get(at));
    });
    return CUBLAS_STATUS_SUCCESS;
}

template <class Real> cublasStatus_t dot(cublasHandle_t handle, Vector<Real> x, Vector<Real> y, Real* result) {
    REQUIRE(x.increment != 0 && y.increment != 0, CUBLAS_STATUS_INVALID_VALUE);
    stand_in::enqueue(handle->stream, [=] {
        // Far fewer lanes than any GPU has.
        std::vector<Real> lanes(512);
        for (int at = 0; at < x.n; at++) lanes[at % lanes.size()] += x.get(at) * y.get(at);
        *result = 0;
        for (Real lane : lanes) *result += lane;
    });
    return cuStreamSynchronize(handle->stream) ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
}

}  // namespace

#define WITH_HANDLE        \
    BEGIN(cublasStatus_t); \
    REQUIRE(handle && handle->context == stand_in::current_context(), CUBLAS_STATUS_NOT_INITIALIZED)

#define ON_STREAM                                                                             \
    WITH_HANDLE;                                                                              \
    REQUIRE(stand_in::is_in_current_context(handle->stream), CUBLAS_STATUS_EXECUTION_FAILED); \
    if (stand_in::is_faulted()) return CUBLAS_STATUS_EXECUTION_FAILED

extern "C" const int stand_in_release;

// As in NVIDIA's, both give the version of whichever cuBLASLt it is bound to.
cublasStatus_t cublasGetProperty(libraryPropertyType which, int* value) { return cublasLtGetProperty(which, value); }
cublasStatus_t cublasGetVersion(cublasHandle_t, int* version) {
    return *version = int(cublasLtGetVersion()), CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
    BEGIN(cublasStatus_t);
    REQUIRE(stand_in::current_context(), CUBLAS_STATUS_NOT_INITIALIZED);
    const int release = stand_in_release;
    REQUIRE(size_t(release) == cublasLtGetVersion(), CUBLAS_STATUS_INTERNAL_ERROR);
    REQUIRE(release / 10000 <= stand_in::cuda_major, CUBLAS_STATUS_NOT_INITIALIZED);
    REQUIRE(release < 130000 || stand_in::current_capability() >= 75, CUBLAS_STATUS_ARCH_MISMATCH);
    *handle = new cublasContext{stand_in::current_context(), nullptr, true};
    return stand_in::count_handles(1), CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    WITH_HANDLE;
    return delete handle, stand_in::count_handles(-1), CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    WITH_HANDLE;
    return handle->stream = stream, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
    WITH_HANDLE;
    // Any other mode would change the precision of every call.
    REQUIRE((mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION) == CUBLAS_DEFAULT_MATH,
            CUBLAS_STATUS_INVALID_VALUE);
    return handle->rounds_partial_sums = mode == CUBLAS_DEFAULT_MATH, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n, int k,
                            const void* alpha, const void* a, cudaDataType a_type, int lda, const void* b,
                            cudaDataType b_type, int ldb, const void* beta, void* c, cudaDataType c_type, int ldc,
                            cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
    ON_STREAM;
    REQUIRE(op_a <= CUBLAS_OP_C && op_b <= CUBLAS_OP_C, CUBLAS_STATUS_INVALID_VALUE);
    const Matrices left{{a, a_type}, op_a != CUBLAS_OP_N, lda, 0}, right{{b, b_type}, op_b != CUBLAS_OP_N, ldb, 0};
    return Gemm{m, n, k, 1, left, right, {{c, c_type}, false, ldc, 0}, compute}.queue(handle, alpha, beta, algorithm);
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m,
                                          int n, int k, const void* alpha, const void* a, cudaDataType a_type, int lda,
                                          long long a_stride, const void* b, cudaDataType b_type, int ldb,
                                          long long b_stride, const void* beta, void* c, cudaDataType c_type, int ldc,
                                          long long c_stride, int batches, cublasComputeType_t compute,
                                          cublasGemmAlgo_t algorithm) {
    ON_STREAM;
    REQUIRE(op_a <= CUBLAS_OP_C && op_b <= CUBLAS_OP_C, CUBLAS_STATUS_INVALID_VALUE);
    const Matrices left{{a, a_type}, op_a != CUBLAS_OP_N, lda, a_stride},
        right{{b, b_type}, op_b != CUBLAS_OP_N, ldb, b_stride};
    const Gemm gemm{m, n, k, batches, left, right, {{c, c_type}, false, ldc, c_stride}, compute};
    return gemm.queue(handle, alpha, beta, algorithm);
}

#define LEVEL_1(Real, Scal, Axpy, Dot)                                                                                 \
    cublasStatus_t Scal(cublasHandle_t handle, int n, const Real* alpha, Real* x, int incx) {                          \
        ON_STREAM;                                                                                                     \
        return scal<Real>(handle, *alpha, {x, n, incx});                                                               \
    }                                                                                                                  \
    cublasStatus_t Axpy(cublasHandle_t handle, int n, const Real* alpha, const Real* x, int incx, Real* y, int incy) { \
        ON_STREAM;                                                                                                     \
        return axpy<Real>(handle, *alpha, {x, n, incx}, {y, n, incy});                                                 \
    }                                                                                                                  \
    cublasStatus_t Dot(cublasHandle_t handle, int n, const Real* x, int incx, const Real* y, int incy, Real* result) { \
        ON_STREAM;                                                                                                     \
        return dot<Real>(handle, {x, n, incx}, {y, n, incy}, result);                                                  \
    }

LEVEL_1(float, cublasSscal, cublasSaxpy, cublasSdot)
LEVEL_1(double, cublasDscal, cublasDaxpy, cublasDdot)
