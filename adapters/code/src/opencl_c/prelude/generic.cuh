// How one definition of a built-in function serves every type and width.
//
// A function is written for one lane, with T for its type. A call chooses T as OpenCL C's overloads
// would: the element type of its vectors, to which scalars convert, or else the scalars' own type.
// Scalars of different types meet in C's common type. Nothing is compiled until it is called.

// NVRTC 12 may lack the constant form of a bit cast, and then refuses NAN in a table.
#if __CUDACC_VER_MAJOR__ == 12
#define __cl_float_of(bits) __int_as_float(bits)
#define __CL_INFINITY (1.0f / 0.0f)
#else
#define __cl_float_of(bits) __builtin_bit_cast(float, bits)
#define __CL_INFINITY __cl_float_of(0x7f800000)
#endif

namespace __cl {

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
template <bool, class A, class B> struct choice { typedef A of; };
template <class A, class B> struct choice<false, A, B> { typedef B of; };
template <bool first, class A, class B> using either = typename choice<first, A, B>::of;

// The type of a lane. No overload takes a bool or an enumeration, which therefore become int.
template <class T> struct element { typedef either<__is_enum(T) || is_same<T, bool>, int, T> of; };
template <class T, int N> struct element<vec<T, N>> { typedef T of; };
template <class T> struct element<volatile T> : element<T> {};
template <class T> using element_of = typename element<T>::of;

template <class T> constexpr bool is_real = is_same<T, float> || is_same<T, double>;
template <class T> constexpr bool is_integer = !is_real<T> && !__is_class(T) && !__is_union(T);
template <class T> constexpr bool is_integer<T *> = false;
template <class T> constexpr bool is_number = is_real<T> || is_integer<T>;
template <class T> constexpr int bits_in = sizeof(T) * 8;
template <class T> constexpr T highest = T(unsigned_like<T>(-1) >> is_signed<T>);
template <class T> constexpr T lowest = T(~highest<T>);

template <class A> __CL_FN auto meet(A) { return element_of<A>(); }
template <class A, class B, class... C> __CL_FN auto meet(A a, B b, C... c) {
    if constexpr (lanes_in<A> > 1) return meet(a);
    else if constexpr (lanes_in<B> > 1) return meet(b);
    else if constexpr (is_same<A, B>) return meet(a, c...);
    else return meet(a + b, c...);
}
template <class... A> using common = decltype(meet(A()...));

// Whether each of A is a scalar, or a vector of T.
template <class T, class... A>
constexpr bool all_fit = ((lanes_in<A> == 1 || is_same<element_of<A>, T>) && ...);

// Calls F::of<T> for each lane.
template <class F, class T, class... A> __CL_FN auto each_lane(A... a) {
    constexpr int N = widest<A...>();
    static_assert(((lanes_in<A> == 1 || lanes_in<A> == N) && ...), "the vectors differ in width");
    if constexpr (N == 1) {
        return F::template of<T>(a...);
    } else {
        vec<decltype(F::template of<T>(lane(a, 0)...)), N> r(0);
        __CL_EACH(N) r.s[i] = F::template of<T>(lane(a, i)...);
        return r;
    }
}

#define __CL_LANE(R, name, parameters, ...) \
    struct name##_lane { template <class T> static __CL_FN R of parameters { __VA_ARGS__; } };

// Defines a function whose arguments all have one type: `chosen`, which must be `allowed`.
#define __CL_GENERIC(chosen, allowed, R, name, parameters, ...)                                \
    __CL_LANE(R, name, parameters, __VA_ARGS__)                                                \
    template <class... A> __CL_FN auto name(A... a) {                                          \
        typedef chosen T;                                                                      \
        static_assert(allowed<T> && all_fit<T, A...>, #name " does not take these types");     \
        return each_lane<name##_lane, T>(a...);                                                \
    }
#define __CL_REAL(name, parameters, ...) \
    __CL_GENERIC(common<A...>, is_real, T, name, parameters, __VA_ARGS__)
#define __CL_NUMERIC(name, parameters, ...) \
    __CL_GENERIC(common<A...>, is_number, T, name, parameters, __VA_ARGS__)

template <class R, class T> __CL_FN R reinterpret(T from) {
    static_assert(sizeof(R) == sizeof(T), "as_type needs types of the same size");
    R to;
    memcpy(&to, &from, sizeof(R));
    return to;
}

} // namespace __cl
