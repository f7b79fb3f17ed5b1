// Every kernel, on the element type that ELEMENT_F32, ELEMENT_F64, ELEMENT_F16 or ELEMENT_BF16 selects.
//
// Each kernel takes one struct, which has a `repr(C)` twin in the Rust module of the same name. Each comes with 32-bit
// and 64-bit index arithmetic (`I`); the host picks the first if every count and offset is at most 2^30.
// Blocks have THREADS threads, and loop over the grid. Nothing uses atomics, so results repeat bit for bit.
//
// NVRTC 12.0 never finishes on some code that assigns or returns a whole struct under a condition: set its fields.

#ifdef __CUDACC__
#include "device.cuh"
#endif

#include "element.cuh"
#include "index.cuh"
#include "activation.cuh"
#include "window.cuh"
#include "unfold.cuh"
#include "team.cuh"

#include "direct.cu"
#include "elementwise.cu"
#include "pool.cu"
#include "pool_backward.cu"
#include "reduce.cu"
#include "rows.cu"
#include "tile.cu"
#ifdef ELEMENT_F32
#include "blocks.cu"
#endif
