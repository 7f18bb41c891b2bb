// Conversions, reinterpretations, and vector loads and stores.

namespace __cl {

enum class rounding { usual, rte, rtz, rtp, rtn };

template <class R, bool saturate, rounding mode, class T> __CL_FN R convert_lane(T x) {
    if constexpr (is_float<R>) {
        static_assert(mode == rounding::usual || mode == rounding::rte,
                      "conversions to floating point can only round to nearest");
        return R(x);
    } else if constexpr (is_float<T>) {
        x = mode == rounding::rte ? rint(x) : mode == rounding::rtp ? ceil(x)
          : mode == rounding::rtn ? floor(x) : x;
        if (!saturate) return R(x);
        return x != x ? R(0) : x <= T(lowest<R>) ? lowest<R> : x >= T(highest<R>) ? highest<R> : R(x);
    } else {
        if (!saturate) return R(x);
        if (x < 0) return long(x) < long(lowest<R>) ? lowest<R> : R(x);
        return ulong(x) > ulong(highest<R>) ? highest<R> : R(x);
    }
}

template <class R, bool saturate, rounding mode, class T> __CL_FN R convert(T x) {
    constexpr int N = lanes_in<R>;
    static_assert(N == lanes_in<T>, "a conversion cannot change the number of lanes");
    if constexpr (N == 1) {
        return convert_lane<R, saturate, mode>(x);
    } else {
        __CL_MAP(R, (convert_lane<decltype(lane(r, 0)), saturate, mode>(x.s[i])))
    }
}

#define __CL_ROUNDED(R, suffix, mode)                                                             \
    template <class T> __CL_FN R convert_##R##suffix(T x) { return convert<R, false, rounding::mode>(x); } \
    template <class T> __CL_FN R convert_##R##_sat##suffix(T x) { return convert<R, true, rounding::mode>(x); }
#define __CL_CONVERSIONS(R)                                                                       \
    template <class T> __CL_FN R as_##R(T x) { return reinterpret<R>(x); }                        \
    __CL_ROUNDED(R, , usual) __CL_ROUNDED(R, _rte, rte) __CL_ROUNDED(R, _rtz, rtz)                \
    __CL_ROUNDED(R, _rtp, rtp) __CL_ROUNDED(R, _rtn, rtn)
#define __CL_VECTOR_CONVERSIONS(T, N) __CL_CONVERSIONS(T##N)
#define __CL_ALL_CONVERSIONS(T) __CL_CONVERSIONS(T) __CL_WIDTHS(__CL_VECTOR_CONVERSIONS, T)
__CL_SCALARS(__CL_ALL_CONVERSIONS)

__CL_FN float vload_half(size_t at, const half *p) { return half_to_float(p[at].bits); }
__CL_FN void vstore_half(float x, size_t at, half *p) { p[at].bits = nearest_half(x); }

#define __CL_LOAD_STORE(unused, count)                                         \
    template <class T> __CL_FN vec<T, count> vload##count(size_t at, const T *p) { \
        vec<T, count> r(0);                                                    \
        __CL_EACH(count) r.s[i] = p[at * count + i];                           \
        return r;                                                              \
    }                                                                          \
    template <class T> __CL_FN void vstore##count(vec<T, count> v, size_t at, T *p) { \
        __CL_EACH(count) p[at * count + i] = v.s[i];                           \
    }                                                                          \
    template <class T = float> __CL_FN vec<T, count> vload_half##count(size_t at, const half *p) { \
        vec<T, count> r(0);                                                    \
        __CL_EACH(count) r.s[i] = vload_half(at * count + i, p);               \
        return r;                                                              \
    }                                                                          \
    template <class T> __CL_FN void vstore_half##count(vec<T, count> v, size_t at, half *p) { \
        __CL_EACH(count) vstore_half(v.s[i], at * count + i, p);               \
    }
__CL_WIDTHS(__CL_LOAD_STORE, )

} // namespace __cl
