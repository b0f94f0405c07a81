"""Matrix products by cuBLAS, which like a Program stores matrices by columns."""

from collections.abc import Callable
from ctypes import byref, c_double, c_float, c_int, c_size_t, c_void_p
from functools import partial

from cntklite.backends.cuda.libraries import Signatures, find

WORKSPACE_BYTES = 32 << 20  # what NVIDIA recommends for Hopper, and more than older cards need
MAX_DIMENSION = 2**31 - 1
_DEFAULT_MATH, _TF32_MATH = 0, 3

_GEMM = [c_void_p, *[c_int] * 5, c_void_p, c_void_p, c_int, c_void_p, c_int, c_void_p, c_void_p, c_int]
# Without _v2 these names exist too, but are an older interface.
_FUNCTIONS: Signatures = {
    "cublasCreate_v2": [c_void_p],
    "cublasDestroy_v2": [c_void_p],
    "cublasSetStream_v2": [c_void_p, c_void_p],
    "cublasSetWorkspace_v2": [c_void_p, c_void_p, c_size_t],
    "cublasSetMathMode": [c_void_p, c_int],
    "cublasSgemm_v2": _GEMM,
    "cublasDgemm_v2": _GEMM,
}


class Cublas:
    """A cuBLAS handle that works on one stream. The device must be current."""

    def __init__(self, stream: int, allocate_workspace: Callable[[], int], cuda: int, *, tf32: bool) -> None:
        self._library = library = find("cublas", "cuBLAS", _FUNCTIONS, cuda)
        self._handle = c_void_p()
        library.cublasCreate_v2(byref(self._handle))
        library.cublasSetStream_v2(self._handle, stream)
        # After the stream, which resets it. Without a workspace of ours, cuBLAS would allocate during a capture.
        library.cublasSetWorkspace_v2(self._handle, allocate_workspace(), WORKSPACE_BYTES)
        library.cublasSetMathMode(self._handle, _TF32_MATH if tf32 else _DEFAULT_MATH)

    def product(
        self,
        precision: str,
        transposed: tuple[bool, bool],
        sizes: tuple[int, int, int],
        addresses: tuple[int, int, int],
    ) -> Callable[[], object]:
        """Returns a function that launches a matrix product.

        `sizes` are rows, columns and terms, and `addresses` left, right and result.
        """
        (rows, columns, terms), (left, right, result) = sizes, addresses
        gemm, real = (
            (self._library.cublasSgemm_v2, c_float)
            if precision == "float"
            else (self._library.cublasDgemm_v2, c_double)
        )
        factors = (left, terms if transposed[0] else rows, right, columns if transposed[1] else terms)
        return partial(gemm, self._handle, *transposed, *sizes, byref(real(1)), *factors, byref(real(0)), result, rows)

    def close(self) -> None:
        self._library.cublasDestroy_v2(self._handle)
