// All that only a GPU compiler understands. The tests replace this file to run the rest as host C++.

#define INLINE __device__ __forceinline__
#define OUTLINE static __device__ __noinline__

// A kernel on 64-bit indices settles for one block on a multiprocessor, or ptxas would spill to fit more.
#define IS_WIDE(name) (name[sizeof(name) - 2] == '4')
#define ENTRY(name, Params, ...) \
    extern "C" __global__ void __launch_bounds__(THREADS, IS_WIDE(#name)) name(const Params params) { \
        __VA_ARGS__(params); \
    }

// The only way to global memory.
template <class T, class I> INLINE T& global(unsigned long long address, I offset) {
    return static_cast<T*>(__cvta_global_to_generic(address))[offset];
}

INLINE float f16_to_f32(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

INLINE unsigned short f32_to_f16(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
