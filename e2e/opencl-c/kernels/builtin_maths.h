// The kernels of builtin_float.cl and builtin_double.cl, which define the types and the macros.

#define ONE(f, ulps) REAL(ulps, f(x))
#define TWO(f, ulps) REAL(ulps, f(x, y))
// The sign of a zero result is open.
#define TWO_ANY_ZERO(f) REAL(0, f(x, y) + (T)0)
#define TEST1(f) INTEGER(f(x)) MASKS(f((T2)(y, z)))
#define TEST2(f) INTEGER(f(x, y)) MASKS(f((T2)(y, z), (T2)(z, x)))
#define NEAR(ulps, a, b) CLAIM(fabs((a) - (b)) <= (ulps) * EPSILON * fabs(b))
#define INF ((T)INFINITY)

constant int exponents[32] = {0, 1, -1, 2, -2, 3, -3, 4, 5, -5, 7, 8, 10, -11, 24, 31, 64, 127, -126, 128,
                              -149, 255, -300, 1023, -1074, 2000, 6, -6, 9, -9, 12, 13};

// Adding 0 hides the sign of a zero where PoCL has it wrong. `stated` checks those.
kernel void unary(global ulong *o) {
    INPUTS
    ONE(acos, 4) ONE(acosh, 4) ONE(acospi, 5)
    ONE(asin, 4) ONE(asinh, 4) ONE(asinpi, 5)
    ONE(atan, 5) ONE(atanh, 5) REAL(5, atanpi(x) + 0)
    ONE(cos, 4) ONE(cosh, 4) ONE(sin, 4) ONE(sinh, 4) ONE(tan, 5) ONE(tanh, 5)
    REAL(4, cospi(x) + 0) REAL(4, sinpi(x) + 0)
    if (x * 2 != rint(x * 2)) ONE(tanpi, 6)
    ONE(cbrt, 2) ONE(sqrt, 3) ONE(rsqrt, 2)
    ONE(erf, 16) ONE(erfc, 16) REAL(16, tgamma(x) + 0)
    if (x > 3) ONE(lgamma, 16)
    ONE(exp, 3) ONE(exp2, 3) ONE(exp10, 3) ONE(expm1, 3)
    ONE(log, 3) ONE(log2, 3) ONE(log10, 3) ONE(log1p, 2) ONE(logb, 0)
    ONE(ceil, 0) ONE(floor, 0) ONE(rint, 0) ONE(round, 0) ONE(trunc, 0) ONE(fabs, 0)
    ONE(degrees, 2) ONE(radians, 2) ONE(sign, 0)
    CLAIM(ilogb(x) == (x == 0 ? FP_ILOGB0 : isnan(x) ? FP_ILOGBNAN : isinf(x) ? INT_MAX : (int)logb(x)))
    TEST1(isnan) TEST1(isinf) TEST1(isfinite) TEST1(isnormal) TEST1(signbit)

    T second;
    T2 seconds;
    int n;
    int2 ns;
    REAL(4, sincos(x, &second)) REAL(4, second)
    REAL(0, modf(x, &second)) REAL(0, second)
    REAL(0, fract(x, &second) + 0) REAL(0, second)
    REAL(0, frexp(x, &n)) INTEGER(n)
    REALS(2, 0, modf((T2)(x, z), &seconds)) REALS(2, 0, seconds)
    REALS(2, 0, frexp((T2)(x, z), &ns)) INTEGERS(int, 2, ns)
    CLAIM_IS(lgamma_r(x, &n), lgamma(x))
    if (isfinite(x)) CLAIM(n == (x <= 0 && x == floor(x) ? 0 : signbit(tgamma(x)) ? -1 : 1))
}

kernel void binary(global ulong *o) {
    INPUTS
    int n = exponents[me / 32];
    TWO(atan2, 6) TWO(atan2pi, 6)
    TWO(copysign, 0) TWO(fdim, 0) TWO(nextafter, 0) TWO(step, 0)
    TWO(fmod, 0) TWO(remainder, 0)
    TWO_ANY_ZERO(fmin) TWO_ANY_ZERO(fmax) TWO_ANY_ZERO(minmag) TWO_ANY_ZERO(maxmag)
    TWO(hypot, 4)
    TWO(pow, 16)
    TWO(powr, 16)
    REAL(0, fma(x, y, z))
    REAL(0, ldexp(x, n))
    REAL(16, pown(x, n))
    REAL(16, rootn(x, n))
    if (!isnan(x) && !isnan(y) && !isnan(z)) REAL(0, bitselect(x, y, z))
    REAL(0, select(x, y, (MASK)n))
    TEST2(isequal) TEST2(isnotequal) TEST2(isgreater) TEST2(isgreaterequal) TEST2(isless)
    TEST2(islessequal) TEST2(islessgreater) TEST2(isordered) TEST2(isunordered)
    int quotient;
    REAL(0, remquo(x, y, &quotient)) INTEGER(quotient % 8)
}

kernel void stated(global ulong *o) {
    // The compiler cannot know that this is 1.
    T one = get_global_size(0), zero = one - 1, whole;
    int n;
    CLAIM_IS(acospi(one), 0.0) CLAIM_IS(acospi(-one), 1) CLAIM_IS(asinpi(-zero), -0.0) CLAIM_IS(atanpi(-zero), -0.0)
    CLAIM_IS(atanpi(-INF * one), -0.5)
    CLAIM_IS(atan2pi(zero, -zero), 1) CLAIM_IS(atan2pi(-one, zero), -0.5) CLAIM_IS(atan2pi(INF * one, -INF), 0.75)
    CLAIM_IS(sinpi(3 * one), 0.0) CLAIM_IS(sinpi(-3 * one), -0.0) CLAIM_IS(sinpi(-zero), -0.0)
    CLAIM_IS(cospi(one / 2), 0.0) CLAIM_IS(cospi(one * 3 / 2), 0.0) CLAIM_IS(cospi(-one / 2), 0.0)
    CLAIM_IS(tanpi(2 * one), 0.0) CLAIM_IS(tanpi(one), -0.0) CLAIM_IS(tanpi(-one), 0.0) CLAIM_IS(tanpi(INF * one), NAN)
    CLAIM_IS(tanpi(one / 2), INF) CLAIM_IS(tanpi(one * 3 / 2), -INF) CLAIM_IS(tanpi(-one / 2), -INF)
    CLAIM_IS(fract(-zero, &whole), -0.0) CLAIM_IS(fract(-INF * one, &whole), -0.0) CLAIM_IS(whole, -INF)
    CLAIM_IS(pown(-one, 16777217), -1) CLAIM_IS(pown(-one, INT_MAX), -1) CLAIM_IS(pown(-one, INT_MIN), 1)
    CLAIM_IS(remquo(-1003 * one, 10 * one, &n), -3) CLAIM(n == -100)
    CLAIM_IS(remquo(2277 * one, 10 * one, &n), -3) CLAIM(n % 128 == 100)
    CLAIM_IS(nan((CODE)one), NAN) CLAIM(sizeof(nan((CODE)one)) == sizeof(T))
    CLAIM_IS(mad(2 * one, 3 * one, one), 7) CLAIM_IS(mix(one, 5 * one, one / 4), 2)
    CLAIM_IS(clamp(NAN * one, one, 2 * one), 1) CLAIM_IS(smoothstep(zero, 4 * one, one), 0.15625)
    CLAIM_IS(dot((T2)(one, 2), (T2)(3, 4)), 11) CLAIM_IS(length(-one), 1) CLAIM_IS(normalize(-5 * one), -1)

    // Lengths neither overflow nor underflow on the way.
    NEAR(4, length((T2)(3, 4) * HUGE * one), 5 * HUGE) NEAR(4, length((T2)(3, 4) / HUGE * one), 5 / HUGE)
    NEAR(4, distance((T2)(4, 5) * HUGE * one, (T2)(HUGE)), 5 * HUGE) CLAIM_IS(length((T2)(INF, one)), INF)
    NEAR(4, normalize((T2)(3, 4) * HUGE * one).y, 4 * one / 5) NEAR(4, normalize((T2)(3, 4) / HUGE * one).y, 4 * one / 5)
    NEAR(4, normalize((T2)(nextafter(zero, one), 0)).x, one) CLAIM_IS(normalize((T2)(-zero, 0)).x, -0.0)
    NEAR(4, normalize((T2)(-INF, one)).x, -one) CLAIM_IS(normalize((T2)(INF, -one)).y, -0.0)
    CLAIM_IS(normalize((T2)(NAN, one)).y, NAN)
}
