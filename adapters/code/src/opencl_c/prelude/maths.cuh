// The maths functions (section 6.12.2 of OpenCL C 1.2), with the special values of section 7.5.
//
// CUDA's maths library is within OpenCL's error bounds, and follows C99 on special values.

namespace __cl {

#define __CL_FROM_LIBM(name, ...) \
    if constexpr (sizeof(T) == 4) return ::name##f(__VA_ARGS__); else return ::name(__VA_ARGS__)
#define __CL_LIBM1(name) __CL_REAL(name, (T x), __CL_FROM_LIBM(name, x))
#define __CL_LIBM2(name) __CL_REAL(name, (T x, T y), __CL_FROM_LIBM(name, x, y))

__CL_LIBM1(acos) __CL_LIBM1(acosh) __CL_LIBM1(asin) __CL_LIBM1(asinh) __CL_LIBM1(atan)
__CL_LIBM1(atanh) __CL_LIBM1(cbrt) __CL_LIBM1(ceil) __CL_LIBM1(cos) __CL_LIBM1(cosh)
__CL_LIBM1(cospi) __CL_LIBM1(erf) __CL_LIBM1(erfc) __CL_LIBM1(exp) __CL_LIBM1(exp2)
__CL_LIBM1(exp10) __CL_LIBM1(expm1) __CL_LIBM1(fabs) __CL_LIBM1(floor) __CL_LIBM1(lgamma)
__CL_LIBM1(log) __CL_LIBM1(log2) __CL_LIBM1(log10) __CL_LIBM1(log1p) __CL_LIBM1(logb)
__CL_LIBM1(rint) __CL_LIBM1(round) __CL_LIBM1(rsqrt) __CL_LIBM1(sin) __CL_LIBM1(sinh)
__CL_LIBM1(sinpi) __CL_LIBM1(sqrt) __CL_LIBM1(tan) __CL_LIBM1(tanh) __CL_LIBM1(tgamma)
__CL_LIBM1(trunc)
__CL_LIBM2(atan2) __CL_LIBM2(copysign) __CL_LIBM2(fdim) __CL_LIBM2(fmax) __CL_LIBM2(fmin)
__CL_LIBM2(fmod) __CL_LIBM2(nextafter) __CL_LIBM2(pow) __CL_LIBM2(remainder)
// CUDA's rounds up to infinity beside the largest double, where the other side adds nothing.
__CL_REAL(hypot, (T x, T y),
          if (sizeof(T) == 8 && fabs(x) >= 0x1p1023 && fabs(y) < 0x1p990) return fabs(x);
          if (sizeof(T) == 8 && fabs(y) >= 0x1p1023 && fabs(x) < 0x1p990) return fabs(y);
          __CL_FROM_LIBM(hypot, x, y))
__CL_REAL(fma, (T x, T y, T z), __CL_FROM_LIBM(fma, x, y, z))

template <class T> __CL_FN bool is_finite(T x) { return fabs(x) < T(INFINITY); }
template <class T> __CL_FN bool is_infinite(T x) { return fabs(x) == T(INFINITY); }

__CL_REAL(mad, (T x, T y, T z), return x * y + z)
// Dividing makes the special results exact, such as 1 for acospi(-1).
__CL_REAL(acospi, (T x), return acos(x) / T(M_PI))
__CL_REAL(asinpi, (T x), return asin(x) / T(M_PI))
__CL_REAL(atanpi, (T x), return atan(x) / T(M_PI))
__CL_REAL(atan2pi, (T y, T x), return atan2(y, x) / T(M_PI))
__CL_REAL(tanpi, (T x), return sinpi(x) / cospi(x))
__CL_REAL(maxmag, (T x, T y), return fabs(x) > fabs(y) ? x : fabs(y) > fabs(x) ? y : fmax(x, y))
__CL_REAL(minmag, (T x, T y), return fabs(x) < fabs(y) ? x : fabs(y) < fabs(x) ? y : fmin(x, y))
__CL_REAL(powr, (T x, T y),
    bool undefined = y == 0 ? x == 0 || is_infinite(x) : x == 1 && is_infinite(y);
    return !(x >= 0) || y != y || undefined ? T(NAN) : pow(fabs(x), y))
__CL_GENERIC(common<A...>, is_real, int, ilogb, (T x),
    if (x != x) return FP_ILOGBNAN;
    __CL_FROM_LIBM(ilogb, x))

template <class T> constexpr bool is_nan_code = is_integer<T> && sizeof(T) >= 4;
__CL_GENERIC(common<A...>, is_nan_code, auto, nan, (T code),
    if constexpr (sizeof(T) == 4) return reinterpret<float>(uint(code) & 0x3fffff | 0x7fc00000);
    else return reinterpret<double>(ulong(code) & 0x7ffffffffffff | 0x7ff8000000000000))

// Defines a function of a real x and an integer n.
#define __CL_WITH_INT(name, ...)                                                               \
    __CL_LANE(T, name, (T x, int n), __VA_ARGS__)                                              \
    template <class A, class B> __CL_FN auto name(A x, B n) {                                  \
        static_assert(is_real<element_of<A>> && all_fit<int, B>, #name " does not take these types"); \
        return each_lane<name##_lane, element_of<A>>(x, n);                                    \
    }
__CL_WITH_INT(ldexp, __CL_FROM_LIBM(ldexp, x, n))
// A float cannot hold every int.
__CL_WITH_INT(pown, return -(1 << 24) <= n && n <= 1 << 24 ? pow(x, T(n)) : T(pow(double(x), double(n))))
__CL_WITH_INT(rootn,
    if (n == 0 || (x < 0 && n % 2 == 0)) return NAN;
    T exponent = 1 / T(n), root = pow(fabs(x), exponent);
    // Rounding the exponent costs hundreds of ULPs for a large x, which this term gives back.
    T lost = fma(-exponent, T(n), T(1)) * exponent * log(fabs(x));
    if (is_finite(lost) && is_finite(root)) root = fma(root, lost, root);
    return n % 2 ? copysign(root, x) : root)

// Calls F::of<T> for each lane, and stores its second result, an S, through `to`.
template <class F, class T, class S, class P, class... A> __CL_FN auto each_lane_storing(P *to, A... a) {
    constexpr int N = lanes_in<P>;
    static_assert(is_real<T> && all_fit<T, A...> && is_same<element_of<P>, S>
                      && ((lanes_in<A> == 1 || lanes_in<A> == N) && ...),
                  "the pointer's type does not go with the other arguments");
    if constexpr (N == 1) {
        S second;
        T first = F::template of<T>(second, a...);
        *to = second;
        return first;
    } else {
        vec<T, N> first(0);
        vec<S, N> second(0);
        __CL_EACH(N) first.s[i] = F::template of<T>(second.s[i], lane(a, i)...);
        *to = second;
        return first;
    }
}
#define __CL_STORES_REAL(name, second, ...)                                                    \
    __CL_LANE(T, name, (T &second, T x), __VA_ARGS__)                                          \
    template <class A, class P> __CL_FN auto name(A x, P *to) {                                \
        return each_lane_storing<name##_lane, element_of<P>, element_of<P>>(to, x);            \
    }
#define __CL_STORES_INT(name, second, ...)                                                     \
    __CL_LANE(T, name, (int &second, T x), __VA_ARGS__)                                        \
    template <class A, class P> __CL_FN auto name(A x, P *to) {                                \
        return each_lane_storing<name##_lane, element_of<A>, int>(to, x);                      \
    }
__CL_STORES_REAL(sincos, cosine, cosine = cos(x); return sin(x))
__CL_STORES_REAL(modf, whole, whole = trunc(x); return copysign(is_infinite(x) ? T(0) : x - whole, x))
__CL_STORES_REAL(fract, whole,
    whole = floor(x);
    if (x == 0 || is_infinite(x)) return copysign(T(0), x);
    T below_one = sizeof(T) == 4 ? 1 - FLT_EPSILON / 2 : 1 - DBL_EPSILON / 2;
    return x - whole > below_one ? below_one : x - whole)
__CL_STORES_INT(frexp, exponent,
    exponent = 0;
    if (!is_finite(x)) return x;
    __CL_FROM_LIBM(frexp, x, &exponent))
__CL_STORES_INT(lgamma_r, sign,
    sign = x > 0 ? 1 : !(x > floor(x)) ? 0 : floor(x / 2) * 2 == floor(x) ? 1 : -1;
    return lgamma(x))

// OpenCL promises seven bits of the quotient, and CUDA's remquo only three.
__CL_LANE(T, remquo, (int &quotient, T x, T y),
    T rest = remainder(x, y), unit = fabs(y), part = fmod(fabs(x), 128 * unit);
    int bits = rest != rest ? 0 : int(rint(part / unit - remainder(part, unit) / unit)) & 127;
    quotient = (x < 0) == (y < 0) ? bits : -bits;
    return rest)
template <class A, class B, class P> __CL_FN auto remquo(A x, B y, P *to) {
    return each_lane_storing<remquo_lane, common<A, B>, int>(to, x, y);
}

// These exist only for float. The `half_` forms have an error bound, which CUDA's fast ones miss.
#define __CL_FAST(name, parameters, fast, bounded)                                   \
    __CL_GENERIC(float, is_real, T, native_##name, parameters, return fast)          \
    __CL_GENERIC(float, is_real, T, half_##name, parameters, return bounded)
__CL_FAST(sin, (T x), __sinf(x), sin(x))
__CL_FAST(cos, (T x), __cosf(x), cos(x))
__CL_FAST(tan, (T x), __tanf(x), tan(x))
__CL_FAST(exp, (T x), __expf(x), __expf(x))
__CL_FAST(exp2, (T x), exp2(x), exp2(x))
__CL_FAST(exp10, (T x), __exp10f(x), __exp10f(x))
__CL_FAST(log, (T x), __logf(x), log(x))
__CL_FAST(log2, (T x), __log2f(x), log2(x))
__CL_FAST(log10, (T x), __log10f(x), log10(x))
__CL_FAST(sqrt, (T x), sqrt(x), sqrt(x))
__CL_FAST(rsqrt, (T x), rsqrt(x), rsqrt(x))
__CL_FAST(recip, (T x), __fdividef(1, x), 1 / x)
__CL_FAST(divide, (T x, T y), __fdividef(x, y), x / y)
__CL_FAST(powr, (T x, T y), __powf(x, y), powr(x, y))

} // namespace __cl
