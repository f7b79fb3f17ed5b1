// The real kernels as host C++, compiled once for each element type. This replaces kernels/device.cuh.

#include <bit>
#include <cmath>

#include "stand_in.h"

namespace {

using stand_in::blockIdx, stand_in::gridDim, stand_in::threadIdx, std::erfc, std::exp, std::sqrt;

#define INLINE inline
#define OUTLINE
// One block runs at a time.
#define __shared__ static
#define __syncthreads stand_in::barrier

#define ENTRY(name, Params, ...)                                                                                  \
    const bool name = stand_in::add_kernel(ELEMENT_NAME, #name, {sizeof(Params), THREADS, [](const void* p) {     \
                                                                     __VA_ARGS__(*static_cast<const Params*>(p)); \
                                                                 }});

template <class T, class I> T& global(unsigned long long address, I offset) {
    static T nowhere;
    void* found = stand_in::resolve(address + (long long)offset * sizeof(T), sizeof(T), alignof(T));
    return found ? *static_cast<T*>(found) : nowhere;
}

unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }

#define __uint_as_float(bits) std::bit_cast<float, unsigned>(bits)
#define __float_as_uint std::bit_cast<unsigned, float>
#define __longlong_as_double std::bit_cast<double, long long>
#define __double_as_longlong std::bit_cast<long long, double>
#define f16_to_f32(bits) float(std::bit_cast<_Float16>(bits))

// A GPU gives its canonical NaN for any other.
inline unsigned short f32_to_f16(float value) {
    return value != value ? 0x7fff : std::bit_cast<unsigned short>(_Float16(value));
}

#include "../../kernels/module.cu"

}  // namespace
