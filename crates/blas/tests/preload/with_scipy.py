"""SciPy's BLAS wrappers, for the routines that the library exports and for some that it does not."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import get_blas_funcs, solve

random = np.random.default_rng(1)
a, b, x, y = (random.integers(-9, 9, shape) for shape in [(90, 20), (20, 50), 20, 20])
for dtype in (np.float32, np.float64):

    def blas(name, *arguments, dtype=dtype):
        return get_blas_funcs(name, dtype=dtype)(*arguments)

    assert_array_equal(blas("gemm", 2, a, b), 2 * a @ b)
    assert_array_equal(blas("syrk", 2, a), np.triu(2 * a @ a.T))
    assert_array_equal(blas("gemv", 2, a, x), 2 * a @ x)
    assert_array_equal(blas("copy", x, y), x)
    assert_array_equal(blas("scal", 2, x), 2 * x)
    assert_array_equal(blas("axpy", x, y), x + y)
    assert_array_equal(blas("dot", x, y), x @ y)
    assert_array_equal(blas("ger", 2, x, y), 2 * np.outer(x, y))

square = random.normal(size=(20, 20))
assert_allclose(square @ solve(square, x), x, atol=1e-9)
