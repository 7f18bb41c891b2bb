// The integer functions (section 6.12.3 of OpenCL C 1.2).

namespace __cl {

// The nearest value that an R can hold.
template <class R, class T> __CL_FN R saturated(T x) {
    if (x < 0) return long(x) < long(lowest<R>) ? lowest<R> : R(x);
    return ulong(x) > ulong(highest<R>) ? highest<R> : R(x);
}

#define __CL_INTEGER(R, name, parameters, ...) \
    __CL_GENERIC(common<A...>, is_integer, R, name, parameters, __VA_ARGS__)
__CL_INTEGER(unsigned_like<T>, abs, (T x), unsigned_like<T> bits = x; return x < 0 ? -bits : bits)
__CL_INTEGER(unsigned_like<T>, abs_diff, (T x, T y), unsigned_like<T> a = x, b = y; return x > y ? a - b : b - a)
__CL_INTEGER(T, hadd, (T x, T y), return (x >> 1) + (y >> 1) + (x & y & 1))
__CL_INTEGER(T, rhadd, (T x, T y), return (x >> 1) + (y >> 1) + ((x | y) & 1))
__CL_INTEGER(T, clz, (T x), return sizeof(T) == 8 ? __clzll(x) : __clz(unsigned_like<T>(x)) - (32 - bits_in<T>))
__CL_INTEGER(T, ctz, (T x), return x ? __ffsll(x) - 1 : bits_in<T>)
__CL_INTEGER(T, popcount, (T x), return sizeof(T) == 8 ? __popcll(x) : __popc(unsigned_like<T>(x)))

// The results of these depend on the width, so among scalars the first argument's type counts.
template <class A, class... B> struct leading {
    typedef either<widest<B...>() == 1, element_of<A>, common<A, B...>> of;
};
__CL_GENERIC(typename leading<A...>::of, is_integer, T, rotate, (T x, T n),
    return unsigned_like<T>(x) << (n & (bits_in<T> - 1)) | unsigned_like<T>(x) >> (-uint(n) & (bits_in<T> - 1)))

// Whether converting the scalars to the first one's type would cut digits off. A sum is then worked
// out in full before it saturates, and a product is refused.
template <class... A>
constexpr bool narrows = widest<A...>() == 1 && ((sizeof(A) > sizeof(typename leading<A...>::of)) || ...);
#define __CL_SATURATING(name, ...)                                                             \
    __CL_LANE(T, name, (T x, T y), __VA_ARGS__)                                                \
    template <class A, class B> __CL_FN auto name(A x, B y) {                                  \
        typedef typename leading<A, B>::of T;                                                  \
        static_assert(is_integer<T> && all_fit<T, A, B>, #name " does not take these types");  \
        if constexpr (!narrows<A, B>) return each_lane<name##_lane, T>(x, y);                  \
        else return saturated<T>(name##_lane::of<long>(x, saturated<long>(y)));                \
    }
__CL_SATURATING(add_sat,
    return y > 0 && x > highest<T> - y ? highest<T> : y < 0 && x < lowest<T> - y ? lowest<T> : x + y)
__CL_SATURATING(sub_sat,
    return y > 0 && x < lowest<T> + y ? lowest<T> : y < 0 && x > highest<T> + y ? highest<T> : x - y)

#define __CL_SIZED(name, parameters, ...) \
    __CL_GENERIC(typename leading<A...>::of, !narrows<A...> && is_integer, T, name, parameters, __VA_ARGS__)
__CL_SIZED(mul_hi, (T x, T y),
    if constexpr (sizeof(T) < 8) return ulong(x) * ulong(y) >> bits_in<T>;
    else return is_signed<T> ? __mul64hi(x, y) : __umul64hi(x, y))
__CL_SIZED(mad_hi, (T x, T y, T z), return unsigned_like<T>(mul_hi(x, y)) + z)
__CL_SIZED(mad_sat, (T x, T y, T z),
    ulong low = ulong(x) * ulong(y), sum = low + ulong(z);
    if constexpr (sizeof(T) < 8) {
        return saturated<T>(either<is_signed<T>, long, ulong>(sum));
    } else {
        T high = mul_hi(x, y) + (sum < low) - (z < 0);
        return high == -T(T(sum) < 0) ? T(sum) : high < 0 ? lowest<T> : highest<T>;
    })

// These exist only for int and uint, to which other scalars convert.
template <class... A> using word = either<(is_same<element_of<A>, uint> || ...) && all_fit<uint, A...>, uint, int>;
__CL_GENERIC(word<A...>, is_integer, T, mul24, (T x, T y), return uint(x) * uint(y))
__CL_GENERIC(word<A...>, is_integer, T, mad24, (T x, T y, T z), return uint(x) * uint(y) + uint(z))

__CL_LANE(auto, upsample, (T high, unsigned_like<T> low),
    typedef integers<2 * sizeof(T)> wider;
    typedef either<is_signed<T>, typename wider::with_sign, typename wider::without_sign> R;
    return R(ulong(high) << bits_in<T> | low))
template <class A, class B> __CL_FN auto upsample(A high, B low) {
    typedef element_of<A> T;
    static_assert(is_integer<T> && sizeof(T) < 8 && all_fit<unsigned_like<T>, B> && lanes_in<A> >= lanes_in<B>,
                  "upsample does not take these types");
    return each_lane<upsample_lane, T>(high, low);
}

} // namespace __cl
