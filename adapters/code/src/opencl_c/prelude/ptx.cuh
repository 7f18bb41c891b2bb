// All of the prelude's inline PTX. Tests that build for the CPU bring their own version of this file.

#ifndef __CL_WITHOUT_PTX

// These two reach the PTX as pseudo-instructions, which are read and removed there.
#define __CL_ARGUMENTS(kinds) asm volatile("__cl_arguments " #kinds ";");
#define __CL_GROUP(x, y, z) asm volatile("__cl_group %0, %1, %2;" ::"n"(x), "n"(y), "n"(z));

extern __shared__ __align__(128) char __cl_shared[];

namespace __cl {

template <int index> __CL_FN size_t range_word() {
    ulong word;
    asm("ld.param.u64 %0, [__cl_range+%1];" : "=l"(word) : "n"(index * 8));
    return word;
}

__CL_FN float half_to_float(ushort bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}
__CL_FN ushort nearest_half(float x) {
    ushort bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}
__CL_FN ushort nearest_half(double x) {
    ushort bits;
    asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(x));
    return bits;
}

} // namespace __cl

#endif
