// Limits, and the maths, common, integer, geometric and relational functions.

#define CHAR_BIT 8
#define CHAR_MAX 127
#define CHAR_MIN (-128)
#define SCHAR_MAX 127
#define SCHAR_MIN (-128)
#define UCHAR_MAX 255
#define SHRT_MAX 32767
#define SHRT_MIN (-32768)
#define USHRT_MAX 65535
#define INT_MAX 2147483647
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX 0xffffffffU
#define LONG_MAX 0x7fffffffffffffffL
#define LONG_MIN (-LONG_MAX - 1)
#define ULONG_MAX 0xffffffffffffffffUL
#define FLT_DIG 6
#define FLT_MANT_DIG 24
#define FLT_MAX 0x1.fffffep127f
#define FLT_MIN 0x1p-126f
#define FLT_EPSILON 0x1p-23f
#define DBL_DIG 15
#define DBL_MANT_DIG 53
#define DBL_MAX 0x1.fffffffffffffp1023
#define DBL_MIN 0x1p-1022
#define DBL_EPSILON 0x1p-52
#define MAXFLOAT FLT_MAX
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fffffff)
#define HUGE_VALF INFINITY
#define HUGE_VAL ((double)INFINITY)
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
#define M_E_F ((float)M_E)
#define M_LOG2E_F ((float)M_LOG2E)
#define M_LOG10E_F ((float)M_LOG10E)
#define M_LN2_F ((float)M_LN2)
#define M_LN10_F ((float)M_LN10)
#define M_PI_F ((float)M_PI)
#define M_PI_2_F ((float)M_PI_2)
#define M_PI_4_F ((float)M_PI_4)
#define M_1_PI_F ((float)M_1_PI)
#define M_2_PI_F ((float)M_2_PI)
#define M_2_SQRTPI_F ((float)M_2_SQRTPI)
#define M_SQRT2_F ((float)M_SQRT2)
#define M_SQRT1_2_F ((float)M_SQRT1_2)

namespace __cl {

// Defines a function for float and double, called T in it, and for their vectors.
#define __CL_REAL(name, parameters, ...)                                       \
    namespace for_float { typedef float T; __CL_FN auto name parameters { return __VA_ARGS__; } } \
    namespace for_double { typedef double T; __CL_FN auto name parameters { return __VA_ARGS__; } } \
    using for_float::name;                                                     \
    using for_double::name;                                                    \
    __CL_LIFT(name)

#define __CL_LIBM(name, parameters, arguments) \
    __CL_REAL(name, parameters, sizeof(T) == 4 ? T(::name##f arguments) : T(::name arguments))
#define __CL_LIBM1(name) __CL_LIBM(name, (T x), (x))
#define __CL_LIBM2(name) __CL_LIBM(name, (T x, T y), (x, y))

__CL_LIBM1(acos) __CL_LIBM1(acosh) __CL_LIBM1(asin) __CL_LIBM1(asinh) __CL_LIBM1(atan)
__CL_LIBM1(atanh) __CL_LIBM1(cbrt) __CL_LIBM1(ceil) __CL_LIBM1(cos) __CL_LIBM1(cosh)
__CL_LIBM1(cospi) __CL_LIBM1(erf) __CL_LIBM1(erfc) __CL_LIBM1(exp) __CL_LIBM1(exp2)
__CL_LIBM1(exp10) __CL_LIBM1(expm1) __CL_LIBM1(fabs) __CL_LIBM1(floor) __CL_LIBM1(lgamma)
__CL_LIBM1(log) __CL_LIBM1(log2) __CL_LIBM1(log10) __CL_LIBM1(log1p) __CL_LIBM1(logb)
__CL_LIBM1(rint) __CL_LIBM1(round) __CL_LIBM1(rsqrt) __CL_LIBM1(sin) __CL_LIBM1(sinh)
__CL_LIBM1(sinpi) __CL_LIBM1(sqrt) __CL_LIBM1(tan) __CL_LIBM1(tanh) __CL_LIBM1(tgamma)
__CL_LIBM1(trunc)
__CL_LIBM2(atan2) __CL_LIBM2(copysign) __CL_LIBM2(fdim) __CL_LIBM2(fmax) __CL_LIBM2(fmin)
__CL_LIBM2(fmod) __CL_LIBM2(hypot) __CL_LIBM2(nextafter) __CL_LIBM2(pow) __CL_LIBM2(remainder)
__CL_LIBM(fma, (T x, T y, T z), (x, y, z))
__CL_LIBM(ldexp, (T x, int n), (x, n))

__CL_REAL(ilogb, (T x), sizeof(T) == 4 ? ::ilogbf(x) : ::ilogb(x))
__CL_REAL(mad, (T x, T y, T z), x * y + z)
__CL_REAL(powr, (T x, T y), pow(x, y))
__CL_REAL(pown, (T x, int n), pow(x, T(n)))
__CL_REAL(rootn, (T x, int n), n & 1 ? copysign(pow(fabs(x), T(1) / n), x) : pow(x, T(1) / n))
__CL_REAL(acospi, (T x), acos(x) * T(M_1_PI))
__CL_REAL(asinpi, (T x), asin(x) * T(M_1_PI))
__CL_REAL(atanpi, (T x), atan(x) * T(M_1_PI))
__CL_REAL(atan2pi, (T y, T x), atan2(y, x) * T(M_1_PI))
__CL_REAL(tanpi, (T x), sinpi(x) / cospi(x))
__CL_REAL(maxmag, (T x, T y), fabs(x) > fabs(y) ? x : fabs(y) > fabs(x) ? y : fmax(x, y))
__CL_REAL(minmag, (T x, T y), fabs(x) < fabs(y) ? x : fabs(y) < fabs(x) ? y : fmin(x, y))
__CL_REAL(degrees, (T x), x * T(180 / M_PI))
__CL_REAL(radians, (T x), x * T(M_PI / 180))
__CL_REAL(mix, (T x, T y, T a), x + (y - x) * a)
__CL_REAL(step, (T edge, T x), T(x < edge ? 0 : 1))
__CL_REAL(sign, (T x), x > 0 ? T(1) : x < 0 ? T(-1) : x == 0 ? x : T(0))

#define __CL_FAST(name, parameters, value)                   \
    __CL_FN float native_##name parameters { return value; } \
    __CL_FN float half_##name parameters { return value; }   \
    __CL_LIFT(native_##name) __CL_LIFT(half_##name)
__CL_FAST(sin, (float x), __sinf(x))
__CL_FAST(cos, (float x), __cosf(x))
__CL_FAST(tan, (float x), __tanf(x))
__CL_FAST(exp, (float x), __expf(x))
__CL_FAST(exp2, (float x), exp2f(x))
__CL_FAST(exp10, (float x), __exp10f(x))
__CL_FAST(log, (float x), __logf(x))
__CL_FAST(log2, (float x), __log2f(x))
__CL_FAST(log10, (float x), __log10f(x))
__CL_FAST(sqrt, (float x), sqrtf(x))
__CL_FAST(rsqrt, (float x), rsqrtf(x))
__CL_FAST(recip, (float x), __fdividef(1, x))
__CL_FAST(divide, (float x, float y), __fdividef(x, y))
__CL_FAST(powr, (float x, float y), __powf(x, y))

// Defines a function for any scalar, called T in it, and for vectors. Later arguments convert to
// the first one's type, so that `min(v, 3)` works on the lanes of any vector.
template <class T> struct same { typedef T as; };
template <class T> using like = typename same<T>::as;
#define __CL_GENERIC(R, name, parameters, ...)                                 \
    template <class T, when<lanes_in<T> == 1> = 0> __CL_FN R name parameters { return __VA_ARGS__; } \
    __CL_LIFT(name)

// Scalars of different types meet in their usual common type.
template <class A, class B> struct common { typedef decltype(A() + B()) of; };
template <class A> struct common<A, A> { typedef A of; };
#define __CL_EXTREME(name, op)                                                 \
    template <class A, class B, when<widest<A, B>() == 1> = 0> __CL_FN auto name(A a, B b) { \
        typename common<A, B>::of x = a, y = b;                                \
        if constexpr (is_float<decltype(x)>) return f##name(x, y); else return y op x ? y : x; \
    }                                                                          \
    template <class T, int N> __CL_FN vec<T, N> name(vec<T, N> a, like<vec<T, N>> b) { \
        typedef vec<T, N> R;                                                   \
        __CL_MAP(R, name(a.s[i], b.s[i]))                                      \
    }
__CL_EXTREME(min, <)
__CL_EXTREME(max, >)
template <class T, class L, class H> __CL_FN auto clamp(T x, L low, H high) {
    return min(max(x, low), high);
}
template <class E, class T> __CL_FN T smoothstep(E low, E high, T x) {
    T t = clamp((x - low) / (high - low), 0, 1);
    return t * t * (3 - 2 * t);
}

template <class T> __CL_FN T sincos(T x, T *cosine) { *cosine = cos(x); return sin(x); }
template <class T> __CL_FN T modf(T x, T *whole) {
    *whole = trunc(x);
    return copysign(fdim(fabs(x), fabs(*whole)), x);
}
template <class T> __CL_FN T fract(T x, T *whole) {
    *whole = floor(x);
    return fmin(x - *whole, nextafter(T(1), T(0)));
}
__CL_FN float frexp(float x, int *exponent) { return ::frexpf(x, exponent); }
__CL_FN double frexp(double x, int *exponent) { return ::frexp(x, exponent); }

template <class T> constexpr int bits_in = sizeof(T) * 8;
template <class T> constexpr T highest = T(unsigned_like<T>(-1) >> is_signed<T>);
template <class T> constexpr T lowest = T(~highest<T>);
template <class T> __CL_FN ulong raw(T x) { return unsigned_like<T>(x); }

__CL_GENERIC(unsigned_like<T>, abs, (T x), when<!is_float<T>>(x < 0) ? -raw(x) : raw(x))
__CL_GENERIC(unsigned_like<T>, abs_diff, (T x, like<T> y), x > y ? raw(x) - raw(y) : raw(y) - raw(x))
__CL_GENERIC(T, add_sat, (T x, like<T> y),
    y > 0 && x > highest<T> - y ? highest<T> : y < 0 && x < lowest<T> - y ? lowest<T> : x + y)
__CL_GENERIC(T, sub_sat, (T x, like<T> y),
    y > 0 && x < lowest<T> + y ? lowest<T> : y < 0 && x > highest<T> + y ? highest<T> : x - y)
__CL_GENERIC(T, hadd, (T x, like<T> y), (x >> 1) + (y >> 1) + (x & y & 1))
__CL_GENERIC(T, rhadd, (T x, like<T> y), (x >> 1) + (y >> 1) + ((x | y) & 1))
__CL_GENERIC(T, clz, (T x), sizeof(T) == 8 ? __clzll(x) : __clz(raw(x)) - (32 - bits_in<T>))
__CL_GENERIC(T, ctz, (T x), x ? __ffsll(x) - 1 : bits_in<T>)
__CL_GENERIC(T, popcount, (T x), __popcll(raw(x)))
__CL_GENERIC(T, rotate, (T x, like<T> n),
    unsigned_like<T>(x) << (n & (bits_in<T> - 1)) | unsigned_like<T>(x) >> (-n & (bits_in<T> - 1)))
__CL_GENERIC(T, mul24, (T x, like<T> y), x * y)
__CL_GENERIC(T, mad24, (T x, like<T> y, like<T> z), x * y + z)
__CL_GENERIC(T, mul_hi, (T x, like<T> y),
    sizeof(T) < 8 ? ulong(x) * ulong(y) >> bits_in<T> % 64
                  : is_signed<T> ? __mul64hi(x, y) : __umul64hi(x, y))
__CL_GENERIC(T, mad_hi, (T x, like<T> y, like<T> z), mul_hi(x, y) + z)

template <class T> __CL_FN auto dot(T a, like<T> b) {
    auto sum = lane(a, 0) * lane(b, 0);
    __CL_EACH(lanes_in<T> - 1) sum += lane(a, i + 1) * lane(b, i + 1);
    return sum;
}
template <class T, int N> __CL_FN vec<T, N> cross(vec<T, N> a, vec<T, N> b) {
    vec<T, N> r(0);
    __CL_EACH(3) r.s[i] = a[(i + 1) % 3] * b[(i + 2) % 3] - a[(i + 2) % 3] * b[(i + 1) % 3];
    return r;
}
template <class T> __CL_FN auto length(T v) { return sqrt(dot(v, v)); }
template <class T> __CL_FN auto distance(T a, like<T> b) { return length(a - b); }
template <class T> __CL_FN T normalize(T v) { return dot(v, v) == 0 ? v : v * rsqrt(dot(v, v)); }
template <class T> __CL_FN auto fast_length(T v) { return length(v); }
template <class T> __CL_FN auto fast_distance(T a, like<T> b) { return distance(a, b); }
template <class T> __CL_FN T fast_normalize(T v) { return normalize(v); }

template <class R, class T> __CL_FN R reinterpret(T from) {
    static_assert(sizeof(R) == sizeof(T), "as_type needs types of the same size");
    R to;
    memcpy(&to, &from, sizeof(R));
    return to;
}

// The integer type that comparing two T gives, with T's own size.
template <class T> using mask_like = shaped<signed_like<decltype(lane(T(), 0))>, lanes_in<T>>;

// Operators already give 1 for scalars and -1 for lanes, as these functions must.
#define __CL_TEST1(name, value) template <class T> __CL_FN auto name(T x) { return +(value); }
#define __CL_TEST2(name, value) template <class T> __CL_FN auto name(T x, like<T> y) { return +(value); }
__CL_TEST1(isnan, x != x)
__CL_TEST1(isinf, fabs(x) == T(INFINITY))
__CL_TEST1(isfinite, fabs(x) < T(INFINITY))
__CL_TEST1(isnormal, isfinite(x) && fabs(x) >= T(sizeof(lane(x, 0)) == 4 ? FLT_MIN : DBL_MIN))
__CL_TEST1(signbit, reinterpret<mask_like<T>>(x) < 0)
__CL_TEST2(isequal, x == y)
__CL_TEST2(isnotequal, x != y)
__CL_TEST2(isgreater, x > y)
__CL_TEST2(isgreaterequal, x >= y)
__CL_TEST2(isless, x < y)
__CL_TEST2(islessequal, x <= y)
__CL_TEST2(islessgreater, x < y || x > y)
__CL_TEST2(isordered, x == x && y == y)
__CL_TEST2(isunordered, x != x || y != y)

template <class T> __CL_FN int any(T v) {
    int found = 0;
    __CL_EACH(lanes_in<T>) found |= lane(v, i) < 0;
    return found;
}
template <class T> __CL_FN int all(T v) {
    int every = 1;
    __CL_EACH(lanes_in<T>) every &= lane(v, i) < 0;
    return every;
}
template <class A, class B, class C> __CL_FN auto select(A a, B b, C c) {
    if constexpr (lanes_in<C> == 1) {
        return c ? b : a;
    } else {
        constexpr int N = lanes_in<C>;
        __CL_MAP(A, signed_like<decltype(lane(c, 0))>(c.s[i]) < 0 ? lane(b, i) : a.s[i])
    }
}
template <class T> __CL_FN T bitselect(T a, like<T> b, like<T> c) {
    typedef mask_like<T> M;
    M mask = reinterpret<M>(c);
    return reinterpret<T>(M((reinterpret<M>(a) & ~mask) | (reinterpret<M>(b) & mask)));
}

} // namespace __cl
