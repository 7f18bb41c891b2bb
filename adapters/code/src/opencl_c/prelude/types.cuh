// OpenCL C's scalar and vector types.

#define __OPENCL_VERSION__ 120
#define __OPENCL_C_VERSION__ 120
#define CL_VERSION_1_0 100
#define CL_VERSION_1_1 110
#define CL_VERSION_1_2 120
#define __ENDIAN_LITTLE__ 1
#define cl_khr_fp64 1
#define cl_khr_byte_addressable_store 1
#define cl_khr_global_int32_base_atomics 1
#define cl_khr_global_int32_extended_atomics 1
#define cl_khr_local_int32_base_atomics 1
#define cl_khr_local_int32_extended_atomics 1
#define cl_khr_int64_base_atomics 1
#define cl_khr_int64_extended_atomics 1
#ifndef NULL
#define NULL 0
#endif

#define __CL_FN __device__ __forceinline__
#define __CL_EACH(n) _Pragma("unroll") for (int i = 0; i < n; i++)

namespace __cl {

static_assert(sizeof(long) == 8 && char(-1) < 0, "OpenCL C needs a 64-bit long and a signed char");

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
typedef long ptrdiff_t;
typedef long intptr_t;
typedef unsigned long uintptr_t;

// For storage only, through vload_half and vstore_half.
struct half { ushort bits; };

template <class T> using type = T;
template <bool> struct enable {};
template <> struct enable<true> { typedef int yes; };
template <bool condition> using when = typename enable<condition>::yes;

template <int bytes> struct integers;
template <> struct integers<1> { typedef char with_sign; typedef uchar without_sign; };
template <> struct integers<2> { typedef short with_sign; typedef ushort without_sign; };
template <> struct integers<4> { typedef int with_sign; typedef uint without_sign; };
template <> struct integers<8> { typedef long with_sign; typedef ulong without_sign; };
template <class T> using signed_like = typename integers<sizeof(T)>::with_sign;
template <class T> using unsigned_like = typename integers<sizeof(T)>::without_sign;
template <class T> constexpr bool is_float = T(0.5) != T(0);
template <class T> constexpr bool is_signed = T(-1) < T(0);

template <class T, int N> struct vec;

// The number of lanes: 1 for a scalar, and among several types the most.
template <class T> constexpr int lanes_in = 1;
template <class T, int N> constexpr int lanes_in<vec<T, N>> = N;
template <class... A> __CL_FN constexpr int widest() {
    int most = 1;
    ((most = lanes_in<A> > most ? lanes_in<A> : most), ...);
    return most;
}

// A scalar stands for itself in every lane.
template <class T> __CL_FN constexpr T lane(T scalar, int) { return scalar; }
template <class T, int N> __CL_FN constexpr T lane(const vec<T, N> &v, int i) { return v.s[i]; }

#define __CL_STORAGE(N, slots, named, ...)                                   \
    template <class T> struct alignas(sizeof(T) * slots) storage<T, N> {     \
        union { T s[slots]; struct { T named; }; struct { T __VA_ARGS__; }; }; \
        storage() = default;                                                 \
        __CL_FN constexpr storage(int) : s{} {}                              \
    };
#define __CL_XY x, y
#define __CL_XYZ x, y, z
#define __CL_XYZW x, y, z, w
template <class T, int N> struct storage;
__CL_STORAGE(2, 2, __CL_XY, s0, s1)
__CL_STORAGE(3, 4, __CL_XYZ, s0, s1, s2)
__CL_STORAGE(4, 4, __CL_XYZW, s0, s1, s2, s3)
__CL_STORAGE(8, 8, __CL_XYZW, s0, s1, s2, s3, s4, s5, s6, s7)
template <class T> struct alignas(sizeof(T) * 16) storage<T, 16> {
    union {
        T s[16];
        struct { T x, y, z, w; };
        struct { T s0, s1, s2, s3, s4, s5, s6, s7, s8, s9, sa, sb, sc, sd, se, sf; };
        struct { T __first_ten[10], sA, sB, sC, sD, sE, sF; };
    };
    storage() = default;
    __CL_FN constexpr storage(int) : s{} {}
};

// A swizzle: M lane numbers of four bits each, the first lowest.
template <int M> struct lanes {
    ulong packed;
    __CL_FN constexpr int operator[](int i) const { return packed >> 4 * i & 15; }
};
enum class part { lo, hi, even, odd };

template <class T, int M> struct shape { typedef vec<T, M> of; };
template <class T> struct shape<T, 1> { typedef T of; };
template <class T, int M> using shaped = typename shape<T, M>::of;

#define __CL_ARITHMETIC(X) X(+) X(-) X(*) X(/) X(%) X(&) X(|) X(^) X(<<) X(>>)

// The left side of an assignment to a swizzle.
template <class T, int M> struct target {
    T *slots;
    lanes<M> which;
    __CL_FN shaped<T, M> value() const {
        if constexpr (M == 1) {
            return slots[which[0]];
        } else {
            vec<T, M> r(0);
            __CL_EACH(M) r.s[i] = slots[which[i]];
            return r;
        }
    }
    __CL_FN shaped<T, M> operator=(shaped<T, M> v) const {
        __CL_EACH(M) slots[which[i]] = lane(v, i);
        return v;
    }
#define __CL_UPDATE(op) \
    __CL_FN shaped<T, M> operator op##=(shaped<T, M> v) const { return *this = value() op v; }
    __CL_ARITHMETIC(__CL_UPDATE)
};

template <class T, int N> struct vec : storage<T, N> {
    typedef vec<signed_like<T>, N> __mask;
    static constexpr int __half = (N + 1) / 2;

    vec() = default;
    __CL_FN constexpr vec(T all) : storage<T, N>(0) {
        for (int i = 0; i < N; i++) this->s[i] = all;
    }
    template <class... A, when<(sizeof...(A) > 1)> = 0>
    __CL_FN constexpr vec(A... parts) : storage<T, N>(0) {
        static_assert((lanes_in<A> + ...) == N, "a vector literal has the wrong number of elements");
        int at = 0;
        (__append(at, parts), ...);
    }
    template <class A> __CL_FN constexpr void __append(int &at, A piece) {
        for (int i = 0; i < lanes_in<A>; i++) this->s[at++] = T(lane(piece, i));
    }

    __CL_FN T &operator[](int i) { return this->s[i]; }
    __CL_FN T operator[](int i) const { return this->s[i]; }

    static __CL_FN lanes<__half> __lanes(part p) {
        ulong all = 0xfedcba9876543210;
        return {p == part::lo ? all : p == part::hi ? all >> 4 * __half
              : p == part::even ? 0xeca86420 : 0xfdb97531};
    }
    template <int M> __CL_FN target<T, M> __set(lanes<M> which) { return {this->s, which}; }
    __CL_FN auto __set(part p) { return __set(__lanes(p)); }
    // Constant, so that `v.lo.x = 1` is an error and not a write to a copy.
    template <class S> __CL_FN const auto __get(S which) const {
        vec copy = *this;
        return copy.__set(which).value();
    }

#define __CL_MAP(R, value) { R r(0); __CL_EACH(N) r.s[i] = value; return r; }
#define __CL_BINARY(op)                                                                    \
    friend __CL_FN vec operator op(vec a, vec b) __CL_MAP(vec, a.s[i] op b.s[i])           \
    friend __CL_FN vec &operator op##=(vec &a, vec b) { return a = a op b; }
#define __CL_SHIFT(op)                                                                     \
    template <class B> __CL_FN vec operator op(B b) const                                  \
        __CL_MAP(vec, this->s[i] op (lane(b, i) & (sizeof(T) * 8 - 1)))                    \
    template <class B> __CL_FN vec &operator op##=(B b) { return *this = *this op b; }
#define __CL_COMPARE(op) \
    friend __CL_FN __mask operator op(vec a, vec b) __CL_MAP(__mask, -(a.s[i] op b.s[i]))
    __CL_BINARY(+) __CL_BINARY(-) __CL_BINARY(*) __CL_BINARY(/) __CL_BINARY(%)
    __CL_BINARY(&) __CL_BINARY(|) __CL_BINARY(^) __CL_SHIFT(<<) __CL_SHIFT(>>)
    __CL_COMPARE(==) __CL_COMPARE(!=) __CL_COMPARE(<) __CL_COMPARE(>) __CL_COMPARE(<=)
    __CL_COMPARE(>=) __CL_COMPARE(&&) __CL_COMPARE(||)
    friend __CL_FN vec operator+(vec a) { return a; }
    friend __CL_FN vec operator-(vec a) __CL_MAP(vec, -a.s[i])
    friend __CL_FN vec operator~(vec a) __CL_MAP(vec, ~a.s[i])
    friend __CL_FN __mask operator!(vec a) __CL_MAP(__mask, -!a.s[i])
    friend __CL_FN vec &operator++(vec &a) { return a += 1; }
    friend __CL_FN vec &operator--(vec &a) { return a -= 1; }
    friend __CL_FN vec operator++(vec &a, int) { vec old = a; a += 1; return old; }
    friend __CL_FN vec operator--(vec &a, int) { vec old = a; a -= 1; return old; }
};

#define __CL_SCALARS(X) \
    X(char) X(uchar) X(short) X(ushort) X(int) X(uint) X(long) X(ulong) X(float) X(double)
#define __CL_WIDTHS(X, T) X(T, 2) X(T, 3) X(T, 4) X(T, 8) X(T, 16)
#define __CL_TYPEDEF(T, N) typedef vec<T, N> T##N;
#define __CL_TYPEDEFS(T) __CL_WIDTHS(__CL_TYPEDEF, T)
__CL_SCALARS(__CL_TYPEDEFS)

// Extends a function on scalars to vectors, lane by lane.
#define __CL_LIFT(name)                                                                    \
    template <class... A, int N = widest<A...>(), when<(N > 1)> = 0>                       \
    __CL_FN auto name(A... a) {                                                            \
        typedef vec<decltype(name(lane(a, 0)...)), N> R;                                   \
        __CL_MAP(R, name(lane(a, i)...))                                                   \
    }

} // namespace __cl
