/* Stands in for the little of cuBLAS that cntklite calls, with its documented rules. */
#include "emulator.h"

namespace {

enum Status { SUCCESS = 0, NOT_INITIALIZED = 1, INVALID_VALUE = 7, EXECUTION_FAILED = 13 };
constexpr int TF32_MATH = 3;

struct Handle {
    CUstream stream = nullptr;
    bool has_workspace = false, rounds_to_tf32 = false;
};

/* TF32 keeps 10 of a float's 23 bits of fraction. */
float factor(float x, bool rounds_to_tf32)
{
    unsigned bits = __builtin_bit_cast(unsigned, x);
    return rounds_to_tf32 ? __builtin_bit_cast(float, (bits + (1u << 12)) & ~0u << 13) : x;
}

double factor(double x, bool) { return x; }

template <class Real> struct Matrix {
    Real *data;
    long rows, columns, leading;
    bool is_transposed; /* then it is stored as columns x rows */

    Real &at(long row, long column) const
    {
        return data[is_transposed ? column + row * leading : row + column * leading];
    }

    bool is_valid() const
    {
        size_t bytes = (&at(rows - 1, columns - 1) + 1 - data) * sizeof(Real);
        return leading >= (is_transposed ? columns : rows) && is_device_memory((CUdeviceptr)data, bytes);
    }
};

template <class Real>
Status gemm(const Handle &handle, Real alpha, Matrix<const Real> a, Matrix<const Real> b, Real beta, Matrix<Real> c)
{
    std::lock_guard<std::recursive_mutex> lock(driver_mutex);
    if (readiness())
        return EXECUTION_FAILED;
    if (!a.is_valid() || !b.is_valid() || !c.is_valid())
        return INVALID_VALUE;
    if (!handle.has_workspace && forbid_during_capture())
        return EXECUTION_FAILED;
    auto multiply = [=, rounds = handle.rounds_to_tf32] {
        for (long column = 0; column < c.columns; column++)
            for (long row = 0; row < c.rows; row++) {
                Real sum = 0;
                for (long term = 0; term < a.columns; term++)
                    sum += factor(a.at(row, term), rounds) * factor(b.at(term, column), rounds);
                c.at(row, column) = alpha * sum + (beta != 0 ? beta * c.at(row, column) : 0);
            }
    };
    return enqueue(handle.stream, multiply) ? EXECUTION_FAILED : SUCCESS;
}

} // namespace

#define GEMM(name, Real) \
    Status name(Handle *handle, int transpose_a, int transpose_b, int m, int n, int k, const Real *alpha, \
                const Real *a, int lda, const Real *b, int ldb, const Real *beta, Real *c, int ldc) \
    { \
        return gemm<Real>(*handle, *alpha, {a, m, k, lda, transpose_a != 0}, {b, k, n, ldb, transpose_b != 0}, *beta, \
                          {c, m, n, ldc, false}); \
    }

extern "C" {

GEMM(cublasSgemm_v2, float)
GEMM(cublasDgemm_v2, double)

Status cublasCreate_v2(Handle **handle)
{
    *handle = new Handle;
    return readiness() ? NOT_INITIALIZED : SUCCESS;
}

Status cublasDestroy_v2(Handle *handle)
{
    delete handle;
    return SUCCESS;
}

Status cublasSetStream_v2(Handle *handle, CUstream stream)
{
    handle->stream = stream;
    handle->has_workspace = false;
    return SUCCESS;
}

Status cublasSetWorkspace_v2(Handle *handle, CUdeviceptr start, size_t bytes)
{
    handle->has_workspace = start % 256 == 0 && is_device_memory(start, bytes);
    return handle->has_workspace ? SUCCESS : INVALID_VALUE;
}

Status cublasSetMathMode(Handle *handle, int mode)
{
    handle->rounds_to_tf32 = mode == TF32_MATH;
    return SUCCESS;
}
}
