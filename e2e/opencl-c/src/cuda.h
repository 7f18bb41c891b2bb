// What the prelude and the translator use of CUDA C++, for g++ on the CPU.
//
// No system header is included, since its names and macros would clash with OpenCL C's.

#define __CL_WITHOUT_PTX
#define __CL_ARGUMENTS(kinds)
#define __CL_GROUP(x, y, z)

#define __device__
#define __global__
#define __constant__
#define __shared__ static
#define __forceinline__ inline
#define __noinline__ noinline
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...)

typedef unsigned long size_t;
struct __cpu_size { unsigned x, y, z; };
static __cpu_size threadIdx, blockIdx, blockDim, gridDim;
alignas(128) static char __cl_shared[1 << 20];

#define __CPU_LIBM(R, name, ...)                                         \
    namespace __cpu_f { typedef float T; extern "C" R name##f(__VA_ARGS__) noexcept; } \
    namespace __cpu_d { typedef double T; extern "C" R name(__VA_ARGS__) noexcept; }   \
    using __cpu_f::name##f;                                              \
    using __cpu_d::name;
#define __CPU_1(name) __CPU_LIBM(T, name, T)
#define __CPU_2(name) __CPU_LIBM(T, name, T, T)
__CPU_1(acos) __CPU_1(acosh) __CPU_1(asin) __CPU_1(asinh) __CPU_1(atan) __CPU_1(atanh)
__CPU_1(ceil) __CPU_1(cos) __CPU_1(cosh) __CPU_1(erf) __CPU_1(erfc) __CPU_1(exp) __CPU_1(exp2)
__CPU_1(exp10) __CPU_1(expm1) __CPU_1(fabs) __CPU_1(floor) __CPU_1(lgamma) __CPU_1(log)
__CPU_1(log2) __CPU_1(log10) __CPU_1(log1p) __CPU_1(logb) __CPU_1(rint) __CPU_1(round)
__CPU_1(sin) __CPU_1(sinh) __CPU_1(sqrt) __CPU_1(tan) __CPU_1(tanh) __CPU_1(tgamma) __CPU_1(trunc)
__CPU_1(cbrt) __CPU_2(atan2) __CPU_2(copysign) __CPU_2(fdim) __CPU_2(fmax) __CPU_2(fmin)
__CPU_2(fmod) __CPU_2(hypot) __CPU_2(nextafter) __CPU_2(pow) __CPU_2(remainder)
__CPU_LIBM(T, fma, T, T, T) __CPU_LIBM(T, ldexp, T, int) __CPU_LIBM(T, frexp, T, int *)
__CPU_LIBM(T, modf, T, T *) __CPU_LIBM(int, ilogb, T)
extern "C" void *memcpy(void *, const void *, size_t) noexcept;
extern "C" int printf(const char *, ...);

inline double rsqrt(double x) { return 1 / __builtin_sqrtl(x); }
inline double sinpi(double x) {
    long double near = __builtin_remainderl(x, 2), size = __builtin_fabsl(near);
    if (size == 0 || size == 1) return copysign(0, x);
    return __builtin_copysignl(__builtin_sinl((size > 0.5 ? 1 - size : size) * __builtin_acosl(-1)), near);
}
inline double cospi(double x) {
    return __builtin_sinl((0.5L - __builtin_fabsl(__builtin_remainderl(x, 2))) * __builtin_acosl(-1));
}
inline float rsqrtf(float x) { return rsqrt(x); }
inline float sinpif(float x) { return sinpi(x); }
inline float cospif(float x) { return cospi(x); }

#define __sinf ::sinf
#define __cosf ::cosf
#define __tanf ::tanf
#define __expf ::expf
#define __exp10f ::exp10f
#define __logf ::logf
#define __log2f ::log2f
#define __log10f ::log10f
#define __powf ::powf
inline float __fdividef(float x, float y) { return x / y; }
#define __CPU_ROUNDED(name, op)                                          \
    inline float __f##name##_rn(float x, float y) { return x op y; }     \
    inline double __d##name##_rn(double x, double y) { return x op y; }
__CPU_ROUNDED(add, +) __CPU_ROUNDED(sub, -) __CPU_ROUNDED(mul, *) __CPU_ROUNDED(div, /)

inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline long long __mul64hi(long long x, long long y) { return __int128(x) * y >> 64; }
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) {
    return (unsigned __int128)x * y >> 64;
}

// Local memory is static data here, and buffers are on the heap, which lies above it.
extern "C" char _end;
inline bool __isShared(const void *p) { return size_t(p) < size_t(&_end); }

// Work-items take turns on one thread, so plain accesses are atomic and ordered.
inline void __threadfence() {}
inline void __threadfence_block() {}
#define __CPU_ATOMIC(name, value) \
    template <class T> T name(T *p, T v) { T old = *p; *p = value; return old; }
__CPU_ATOMIC(atomicAdd, old + v) __CPU_ATOMIC(atomicExch, v) __CPU_ATOMIC(atomicAnd, old & v)
__CPU_ATOMIC(atomicOr, old | v) __CPU_ATOMIC(atomicXor, old ^ v)
__CPU_ATOMIC(atomicMin, v < old ? v : old) __CPU_ATOMIC(atomicMax, v > old ? v : old)
template <class T> T atomicCAS(T *p, T expected, T v) { return *p == expected ? atomicExch(p, v) : *p; }

// The prelude's ptx.cuh.
namespace __cl {

static size_t __cpu_dimensions;
template <int index> size_t range_word() { return index == 3 ? __cpu_dimensions : 0; }

inline float half_to_float(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
template <class T> unsigned short nearest_half(T x) { return __builtin_bit_cast(unsigned short, _Float16(x)); }

} // namespace __cl
