"""An ordinary NumPy program. Integer arithmetic, which uses no BLAS, gives the exact answers."""

import numpy as np

random = np.random.default_rng(1)
a, b, x = (random.integers(-9, 9, shape) for shape in [(30, 20), (20, 50), 20])
for dtype in (np.float32, np.float64):
    af, bf, xf = (values.astype(dtype) for values in (a, b, x))
    np.testing.assert_array_equal(af @ bf, a @ b)
    np.testing.assert_array_equal(bf.T @ af.T, b.T @ a.T)
    np.testing.assert_array_equal(af.T @ af, a.T @ a)
    np.testing.assert_array_equal(bf @ bf.T, b @ b.T)
    np.testing.assert_array_equal(af @ xf, a @ x)
    np.testing.assert_array_equal(xf @ bf, x @ b)
    np.testing.assert_array_equal(xf[::2] @ xf[1::2], x[::2] @ x[1::2])

# LAPACK calls the Fortran names, on parts of one matrix.
square = random.normal(size=(80, 80))
np.testing.assert_allclose(square @ np.linalg.inv(square), np.eye(80), atol=1e-10)
u, s, vt = np.linalg.svd(square)
np.testing.assert_allclose((u * s) @ vt, square, atol=1e-10)
print("done")
