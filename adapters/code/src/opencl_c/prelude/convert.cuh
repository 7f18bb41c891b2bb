// Conversions and reinterpretations (sections 6.2.3 and 6.2.4 of OpenCL C 1.2), and vector loads and
// stores (6.12.7).

namespace __cl {

enum class rounding { usual, rte, rtz, rtp, rtn };

// Whether a directed rounding of a number with this sign moves it away from zero.
template <rounding mode> __CL_FN bool rounds_outward(bool negative) {
    return mode == (negative ? rounding::rtn : rounding::rtp);
}
template <rounding mode> constexpr bool is_directed = mode != rounding::usual && mode != rounding::rte;

// A directed rounding gives the nearest value or its neighbour, and neighbours' bits differ by one.
// This is what to add to the bits of the nearest value, of which `back` is an exact copy.
template <rounding mode, class T> __CL_FN int correction(T x, T back) {
    bool negative = x < 0, outward = negative ? back < x : back > x, inward = negative ? back > x : back < x;
    return rounds_outward<mode>(negative) ? inward : -outward;
}

template <class R, bool saturate, rounding mode> struct conversion {
    template <class T> static __CL_FN R of(T x) {
        if constexpr (is_real<R>) {
            static_assert(!saturate, "a conversion to floating point cannot saturate");
            R nearest = R(x);
            if constexpr (!is_directed<mode> || (is_real<T> && sizeof(T) <= sizeof(R))) {
                return nearest;
            } else {
                int change;
                if constexpr (is_real<T>) change = correction<mode>(x, T(nearest));
                // The highest integers round to a power of two that T cannot hold.
                else if (nearest == 2 * R(highest<T> / 2 + 1)) change = mode == rounding::rtp ? 0 : -1;
                else change = correction<mode>(x, T(nearest));
                return reinterpret<R>(reinterpret<unsigned_like<R>>(nearest) + change);
            }
        } else if constexpr (is_real<T>) {
            x = mode == rounding::rte ? rint(x) : mode == rounding::rtp ? ceil(x)
              : mode == rounding::rtn ? floor(x) : x;
            if (!saturate) return R(x);
            return x != x ? R(0) : x <= T(lowest<R>) ? lowest<R> : x >= T(highest<R>) ? highest<R> : R(x);
        } else {
            return saturate ? saturated<R>(x) : R(x);
        }
    }
};

template <class R, bool saturate, rounding mode, class A> __CL_FN R convert(A x) {
    static_assert(lanes_in<R> == lanes_in<A>, "a conversion cannot change the number of lanes");
    typedef either<is_same<element_of<A>, half>, float, element_of<A>> T;
    static_assert(is_number<T>, "only numbers can be converted");
    return each_lane<conversion<element_of<R>, saturate, mode>, T>(x);
}

#define __CL_ROUNDINGS(X, ...) \
    X(, usual, __VA_ARGS__) X(_rte, rte, __VA_ARGS__) X(_rtz, rtz, __VA_ARGS__) X(_rtp, rtp, __VA_ARGS__) X(_rtn, rtn, __VA_ARGS__)
#define __CL_ROUNDED(suffix, mode, R)                                                                      \
    template <class T> __CL_FN R convert_##R##suffix(T x) { return convert<R, false, rounding::mode>(x); } \
    template <class T> __CL_FN R convert_##R##_sat##suffix(T x) { return convert<R, true, rounding::mode>(x); }
#define __CL_AS(R) template <class T> __CL_FN R as_##R(T x) { return reinterpret<R>(x); }
#define __CL_CONVERSIONS(R) __CL_AS(R) __CL_ROUNDINGS(__CL_ROUNDED, R)
#define __CL_VECTOR_CONVERSIONS(T, N) __CL_CONVERSIONS(T##N)
#define __CL_ALL_CONVERSIONS(T) __CL_CONVERSIONS(T) __CL_WIDTHS(__CL_VECTOR_CONVERSIONS, T)
__CL_SCALARS(__CL_ALL_CONVERSIONS)
__CL_AS(size_t) __CL_AS(ptrdiff_t) __CL_AS(intptr_t) __CL_AS(uintptr_t) __CL_AS(half)

template <int N> __CL_FN shaped<float, N> load_halves(const half *p) {
    if constexpr (N == 1) {
        return half_to_float(*(const ushort *)p);
    } else {
        vec<float, N> r(0);
        __CL_EACH(N) r.s[i] = load_halves<1>(p + i);
        return r;
    }
}
template <int N, rounding mode, class V> __CL_FN void store_halves(V v, half *p) {
    typedef element_of<V> T;
    static_assert(is_real<T> && lanes_in<V> == N, "vstore_half does not take this type");
    __CL_EACH(N) {
        ushort bits = nearest_half(lane(v, i));
        if (is_directed<mode>) bits += correction<mode>(lane(v, i), T(half_to_float(bits)));
        ((ushort *)p)[i] = bits;
    }
}

// `width` is the end of the name. The aligned forms give three lanes the room of four.
#define __CL_STORE_HALVES(suffix, mode, width, N)                                               \
    template <class V> __CL_FN void vstore_half##width##suffix(V v, size_t at, half *p) {       \
        store_halves<N, rounding::mode>(v, p + at * N);                                         \
    }                                                                                           \
    template <class V> __CL_FN void vstorea_half##width##suffix(V v, size_t at, half *p) {      \
        store_halves<N, rounding::mode>(v, p + at * (N == 3 ? 4 : N));                          \
    }
#define __CL_HALVES(width, N)                                                                   \
    template <int M = N> __CL_FN auto vload_half##width(size_t at, const half *p) {             \
        return load_halves<M>(p + at * N);                                                      \
    }                                                                                           \
    template <int M = N> __CL_FN auto vloada_half##width(size_t at, const half *p) {            \
        return load_halves<M>(p + at * (N == 3 ? 4 : N));                                       \
    }                                                                                           \
    __CL_ROUNDINGS(__CL_STORE_HALVES, width, N)
__CL_HALVES(, 1)

#define __CL_LOAD_STORE(unused, N)                                                              \
    template <class T> __CL_FN auto vload##N(size_t at, const T *p) {                           \
        vec<element_of<T>, N> r(0);                                                             \
        static_assert(lanes_in<T> == 1, "vload needs a pointer to scalars");                    \
        __CL_EACH(N) r.s[i] = p[at * N + i];                                                    \
        return r;                                                                               \
    }                                                                                           \
    template <class V, class T> __CL_FN void vstore##N(V v, size_t at, T *p) {                  \
        static_assert(lanes_in<T> == 1 && (lanes_in<V> == 1 || is_same<V, vec<element_of<T>, N>>), \
                      "vstore needs a pointer to its vector's element type");                   \
        __CL_EACH(N) p[at * N + i] = lane(v, i);                                                \
    }                                                                                           \
    __CL_HALVES(N, N)
__CL_WIDTHS(__CL_LOAD_STORE, )

} // namespace __cl
