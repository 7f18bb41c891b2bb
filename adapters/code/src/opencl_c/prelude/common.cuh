// The common, geometric and relational functions (sections 6.12.4 to 6.12.6 of OpenCL C 1.2), and
// shuffles (6.12.12).

namespace __cl {

__CL_NUMERIC(min, (T x, T y), if constexpr (is_real<T>) return fmin(x, y); else return y < x ? y : x)
__CL_NUMERIC(max, (T x, T y), if constexpr (is_real<T>) return fmax(x, y); else return y > x ? y : x)
__CL_NUMERIC(clamp, (T x, T low, T high), return min(max(x, low), high))
__CL_REAL(degrees, (T x), return x * T(180 / M_PI))
__CL_REAL(radians, (T x), return x * T(M_PI / 180))
__CL_REAL(mix, (T x, T y, T a), return x + (y - x) * a)
__CL_REAL(step, (T edge, T x), return x < edge ? 0 : 1)
__CL_REAL(sign, (T x), return x > 0 ? T(1) : x < 0 ? T(-1) : x == 0 ? x : T(0))
__CL_REAL(smoothstep, (T low, T high, T x),
    T t = clamp((x - low) / (high - low), T(0), T(1));
    return t * t * (3 - 2 * t))

__CL_REAL(product, (T x, T y), return x * y)
__CL_REAL(difference, (T x, T y), return x - y)

template <class A, class B> __CL_FN auto dot(A a, B b) {
    auto products = product(a, b);
    auto sum = lane(products, 0);
    __CL_EACH((widest<A, B>() - 1)) sum += lane(products, i + 1);
    return sum;
}
template <class T, int N> __CL_FN vec<T, N> cross(vec<T, N> a, vec<T, N> b) {
    static_assert(is_real<T> && (N == 3 || N == 4), "cross does not take these types");
    vec<T, N> r(0);
    __CL_EACH(3) r.s[i] = a.s[(i + 1) % 3] * b.s[(i + 2) % 3] - a.s[(i + 2) % 3] * b.s[(i + 1) % 3];
    return r;
}

// The power of two by which to multiply a vector if its sum of `squares` overflowed or lost digits.
// It is 1 for all others.
template <class T> __CL_FN T rescue(T squares) {
    if constexpr (sizeof(T) == 4) return squares > FLT_MAX ? 0x1p-66f : squares < 0x1p-100f ? 0x1p100f : 1;
    else return squares > DBL_MAX ? 0x1p-514 : squares < 0x1p-900 ? 0x1p600 : 1;
}
template <class V> __CL_FN auto length(V v) {
    if constexpr (lanes_in<V> == 1) {
        return fabs(v);
    } else {
        auto squares = dot(v, v), scale = rescue(squares);
        if (scale == 1) return sqrt(squares);
        v = product(v, scale);
        return sqrt(dot(v, v)) / scale;
    }
}
template <class A, class B> __CL_FN auto distance(A a, B b) { return length(difference(a, b)); }

__CL_REAL(infinite_direction, (T x), return is_infinite(x) ? copysign(T(1), x) : 0 * x)
template <class V> __CL_FN V fast_normalize(V v) {
    auto squares = dot(v, v);
    return squares == 0 ? v : product(v, rsqrt(squares));
}
template <class V> __CL_FN V normalize(V v) {
    auto scale = rescue(dot(v, v));
    if (scale != 1) {
        v = product(v, scale);
        if (is_infinite(dot(v, v))) v = infinite_direction(v);
    }
    return fast_normalize(v);
}
template <class V> __CL_FN auto fast_length(V v) { return sqrt(dot(v, v)); }
template <class A, class B> __CL_FN auto fast_distance(A a, B b) { return fast_length(difference(a, b)); }

// A test gives an int of 1 for a scalar, and for a vector -1 in a lane as wide as the argument's.
#define __CL_TEST(name, parameters, value)                                                     \
    __CL_LANE(signed_like<T>, name, parameters, return -signed_like<T>(value))                 \
    template <class... A> __CL_FN auto name(A... a) {                                          \
        typedef common<A...> T;                                                                \
        static_assert(is_real<T> && all_fit<T, A...>, #name " does not take these types");     \
        auto mask = each_lane<name##_lane, T>(a...);                                           \
        if constexpr (widest<A...>() == 1) return int(-mask); else return mask;                \
    }
__CL_TEST(isnan, (T x), x != x)
__CL_TEST(isinf, (T x), is_infinite(x))
__CL_TEST(isfinite, (T x), is_finite(x))
__CL_TEST(isnormal, (T x), is_finite(x) && fabs(x) >= T(sizeof(T) == 4 ? FLT_MIN : DBL_MIN))
__CL_TEST(signbit, (T x), reinterpret<signed_like<T>>(x) < 0)
__CL_TEST(isequal, (T x, T y), x == y)
__CL_TEST(isnotequal, (T x, T y), x != y)
__CL_TEST(isgreater, (T x, T y), x > y)
__CL_TEST(isgreaterequal, (T x, T y), x >= y)
__CL_TEST(isless, (T x, T y), x < y)
__CL_TEST(islessequal, (T x, T y), x <= y)
__CL_TEST(islessgreater, (T x, T y), x < y || x > y)
__CL_TEST(isordered, (T x, T y), x == x && y == y)
__CL_TEST(isunordered, (T x, T y), x != x || y != y)

template <class V> __CL_FN bool top_bit(V v, int at) {
    static_assert(is_integer<element_of<V>>, "a mask must be an integer");
    return signed_like<element_of<V>>(lane(v, at)) < 0;
}
template <class V> __CL_FN int any(V v) {
    int found = 0;
    __CL_EACH(lanes_in<V>) found |= top_bit(v, i);
    return found;
}
template <class V> __CL_FN int all(V v) {
    int every = 1;
    __CL_EACH(lanes_in<V>) every &= top_bit(v, i);
    return every;
}

__CL_LANE(T, select, (T a, T b, signed_like<T> mask), return mask < 0 ? b : a)
template <class A, class B, class C> __CL_FN auto select(A a, B b, C c) {
    typedef common<A, B> T;
    typedef element_of<C> M;
    static_assert(is_integer<M> && all_fit<T, A, B>, "select does not take these types");
    if constexpr (widest<A, B, C>() == 1) {
        return c ? T(b) : T(a);
    } else {
        static_assert(lanes_in<C> > 1 && sizeof(M) == sizeof(T), "select needs a mask of its vectors' shape");
        return each_lane<select_lane, T>(a, b, c);
    }
}
__CL_NUMERIC(bitselect, (T a, T b, T c),
    typedef unsigned_like<T> U;
    U mask = reinterpret<U>(c);
    return reinterpret<T>(U((reinterpret<U>(a) & ~mask) | (reinterpret<U>(b) & mask))))

template <class T, int M, class U, int N> __CL_FN vec<T, N> shuffle2(vec<T, M> x, vec<T, M> y, vec<U, N> mask) {
    static_assert(is_same<U, unsigned_like<T>> && M != 3 && N != 3, "shuffle does not take these types");
    vec<T, N> r(0);
    __CL_EACH(N) r.s[i] = mask.s[i] & M ? y.s[mask.s[i] % M] : x.s[mask.s[i] % M];
    return r;
}
template <class V, class U> __CL_FN auto shuffle(V x, U mask) { return shuffle2(x, x, mask); }

} // namespace __cl
