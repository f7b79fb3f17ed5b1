"""Calls each exported name once, on x = [2, 3] and an output that holds 5.

The elements of x are `step` apart, which for the 64-bit names does not fit in 32 bits.
"""

import ctypes
import mmap
from itertools import product

# The arguments of each routine, in Fortran's order, and the last element of its result. Brackets make an array.
ROUTINES = {
    "gemm": ("N T 1 1 2 2.0 x step x step 1.0 out 1", 31),
    "gemm_batch": (
        "[N] [T] [1] [1] [2] [2.0] [x] [step] [x] [step] [1.0] [out] [1] 1 [1]",
        31,
    ),
    "gemm_batch_strided": ("N N 1 1 1 2.0 x 1 step x 1 step 1.0 out 1 1 2", 23),
    "syrk": ("U N 1 2 2.0 x step 1.0 out 1", 31),
    "gemv": ("N 1 2 2.0 x step x step 1.0 out 1", 31),
    "copy": ("2 x step out 1", 3),
    "scal": ("2 2.0 x step", 6),
    "axpy": ("2 2.0 x step out 1", 11),
    "dot": ("2 x step x step", 13),
}
FLAGS = {"N": 111, "T": 112, "U": 121}
COLUMN_MAJOR = 102


def symbols():
    """The plain name, each exported name, and the type of its integers."""
    for p, routine in product("sd", ROUTINES):
        for plain, mkl in ((f"cblas_{p}{routine}", "_64"), (f"{p}{routine}_", "64")):
            for name in (plain, f"scipy_{plain}"):
                yield plain, name, ctypes.c_int32
                yield plain, f"{name}64_", ctypes.c_int64
            yield plain, plain + mkl, ctypes.c_int64


def call(plain, name, integer):
    is_cblas = plain.startswith("cblas_")
    stem = plain.removeprefix("cblas_").removesuffix("_")
    real = ctypes.c_float if stem[0] == "s" else ctypes.c_double
    words, expected = ROUTINES[stem[1:]]
    step = 3 if integer is ctypes.c_int32 else 2**32 + 3
    size, no_reserve = (step + 1) * ctypes.sizeof(real), 0x4000
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE | no_reserve)
    x, out = (real * (step + 1)).from_buffer(memory), (real * 2)(5, 5)
    x[0], x[step] = 2, 3

    def argument(word, by_value):
        if word.startswith("["):
            return ctypes.pointer(argument(word[1:-1], by_value=True))
        if word in ("x", "out"):
            return ctypes.c_void_p(ctypes.addressof(x if word == "x" else out))
        if word in FLAGS:
            value = ctypes.c_int(FLAGS[word]) if is_cblas else ctypes.c_char(ord(word))
        elif "." in word:
            value = real(float(word))
        else:
            value = integer(step if word == "step" else int(word))
        return value if by_value else ctypes.pointer(value)

    arguments = [argument(word, is_cblas) for word in words.split()]
    has_layout = is_cblas and words[0] != "2"
    function = ctypes.CDLL(None)[name]
    function.restype = real
    returned = function(*[COLUMN_MAJOR] * has_layout, *arguments)
    last = out[1] if stem[1:] in ("gemm_batch_strided", "copy", "axpy") else out[0]
    assert {"dot": returned, "scal": x[step]}.get(stem[1:], last) == expected, name


if __name__ == "__main__":
    for symbol in symbols():
        call(*symbol)
