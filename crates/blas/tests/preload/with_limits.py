"""Products under threadpoolctl's limits of 1 and then 2, on the library that the argument names."""

import ctypes
import os
import sys

import numpy as np
from threadpoolctl import ThreadpoolController

a, wide = np.ones((128, 128)), np.ones((128, 2000))
if sys.argv[1] == "mkl":
    # It comes after a call that has looked for libraries, but is too short to share. PyTorch sets this same limit.
    np.vdot(a[:64], a[:64])
    ctypes.CDLL(f"{os.environ['MKLROOT']}/lib/libmkl_rt.so")
library = ThreadpoolController().select(internal_api=sys.argv[1])
threads = os.listdir("/proc/self/task")
for limit in (1, 2):
    with library.limit(limits=limit):
        a @ a, a.T @ a, wide @ wide[0], np.vdot(wide, wide)
    print("alone" if os.listdir("/proc/self/task") == threads else "shared")
