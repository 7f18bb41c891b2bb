// NVRTC itself declares the functions, for `float` and `double`. This adds the constants, the
// overloads for integers and for mixed types, and the names in `std`.
#pragma once

#include "stdlib.h"

#ifndef INFINITY
#define INFINITY __builtin_bit_cast(float, 0x7f800000)
#endif
#ifndef NAN
#define NAN __builtin_bit_cast(float, 0x7fc00000)
#endif
#define HUGE_VALF INFINITY
#define HUGE_VAL ((double)INFINITY)

#ifndef M_PI
#define M_E 2.718281828459045
#define M_LOG2E 1.4426950408889634
#define M_LOG10E 0.4342944819032518
#define M_LN2 0.6931471805599453
#define M_LN10 2.302585092994046
#define M_PI 3.141592653589793
#define M_PI_2 1.5707963267948966
#define M_PI_4 0.7853981633974483
#define M_1_PI 0.3183098861837907
#define M_2_PI 0.6366197723675814
#define M_2_SQRTPI 1.1283791670955126
#define M_SQRT2 1.4142135623730951
#define M_SQRT1_2 0.7071067811865476
#endif

// `type` exists only for the built-in numbers, so that these overloads never take a `__half` or a
// vector. For the types that NVRTC covers, its own functions win over templates.
template <class T, class Result> struct __cmdgraph_number {};
#define __NUMBER(T) template <class Result> struct __cmdgraph_number<T, Result> { typedef Result type; };
__NUMBER(bool) __NUMBER(char) __NUMBER(signed char) __NUMBER(unsigned char) __NUMBER(short)
__NUMBER(unsigned short) __NUMBER(int) __NUMBER(unsigned) __NUMBER(long) __NUMBER(unsigned long)
__NUMBER(long long) __NUMBER(unsigned long long) __NUMBER(float) __NUMBER(double)
#undef __NUMBER

#define __UNARY(f) \
    template <class A> \
    __device__ typename __cmdgraph_number<A, double>::type f(A a) { return f((double)a); }
__UNARY(acos) __UNARY(acosh) __UNARY(asin) __UNARY(asinh) __UNARY(atan) __UNARY(atanh)
__UNARY(cbrt) __UNARY(ceil) __UNARY(cos) __UNARY(cosh) __UNARY(erf) __UNARY(erfc) __UNARY(exp)
__UNARY(exp2) __UNARY(expm1) __UNARY(fabs) __UNARY(floor) __UNARY(lgamma) __UNARY(log)
__UNARY(log10) __UNARY(log1p) __UNARY(log2) __UNARY(logb) __UNARY(nearbyint) __UNARY(rint)
__UNARY(round) __UNARY(sin) __UNARY(sinh) __UNARY(sqrt) __UNARY(tan) __UNARY(tanh) __UNARY(tgamma)
__UNARY(trunc)
#undef __UNARY

#define __BINARY(f) \
    template <class A, class B> \
    __device__ typename __cmdgraph_number<A, typename __cmdgraph_number<B, double>::type>::type \
    f(A a, B b) { return f((double)a, (double)b); }
__BINARY(atan2) __BINARY(copysign) __BINARY(fdim) __BINARY(fmax) __BINARY(fmin) __BINARY(fmod)
__BINARY(hypot) __BINARY(nextafter) __BINARY(pow) __BINARY(remainder)
#undef __BINARY

namespace std {
    using ::acos; using ::acosf; using ::acosh; using ::acoshf; using ::asin; using ::asinf;
    using ::asinh; using ::asinhf; using ::atan; using ::atanf; using ::atanh; using ::atanhf;
    using ::cbrt; using ::cbrtf; using ::ceil; using ::ceilf; using ::cos; using ::cosf;
    using ::cosh; using ::coshf; using ::erf; using ::erff; using ::erfc; using ::erfcf;
    using ::exp; using ::expf; using ::exp2; using ::exp2f; using ::expm1; using ::expm1f;
    using ::fabs; using ::fabsf; using ::floor; using ::floorf; using ::lgamma; using ::lgammaf;
    using ::log; using ::logf; using ::log10; using ::log10f; using ::log1p; using ::log1pf;
    using ::log2; using ::log2f; using ::logb; using ::logbf; using ::nearbyint; using ::nearbyintf;
    using ::rint; using ::rintf; using ::round; using ::roundf; using ::sin; using ::sinf;
    using ::sinh; using ::sinhf; using ::sqrt; using ::sqrtf; using ::tan; using ::tanf;
    using ::tanh; using ::tanhf; using ::tgamma; using ::tgammaf; using ::trunc; using ::truncf;
    using ::atan2; using ::atan2f; using ::copysign; using ::copysignf; using ::fdim; using ::fdimf;
    using ::fmax; using ::fmaxf; using ::fmin; using ::fminf; using ::fmod; using ::fmodf;
    using ::hypot; using ::hypotf; using ::nextafter; using ::nextafterf; using ::pow; using ::powf;
    using ::remainder; using ::remainderf; using ::fma; using ::fmaf; using ::frexp; using ::frexpf;
    using ::ilogb; using ::ilogbf; using ::ldexp; using ::ldexpf; using ::llrint; using ::llrintf;
    using ::llround; using ::llroundf; using ::lrint; using ::lrintf; using ::lround;
    using ::lroundf; using ::modf; using ::modff; using ::nan; using ::nanf; using ::remquo;
    using ::remquof; using ::scalbn; using ::scalbnf; using ::isfinite; using ::isinf;
    using ::isnan; using ::signbit;
}
