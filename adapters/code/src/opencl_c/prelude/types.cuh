// OpenCL C's scalar and vector types.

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

// The translator computes with a half as a float, and rounds each result.
struct half { ushort bits; };
template <class H> __CL_FN float from_half(H h) { return vload_half(0, &h); }
template <class T> __CL_FN half to_half(T x) {
    half h;
    vstore_half(decltype(x + 0.0f)(x), 0, &h);
    return h;
}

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

template <class T, int M> struct shape { typedef vec<T, M> of; };
template <class T> struct shape<T, 1> { typedef T of; };
template <class T, int M> using shaped = typename shape<T, M>::of;

#define __CL_ARITHMETIC(X) X(+) X(-) X(*) X(/) X(%) X(&) X(|) X(^) X(<<) X(>>)

template <class T, int N> struct vec : storage<T, N> {
    typedef vec<signed_like<T>, N> __mask;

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

#define __CL_MAP(R, value) { R r(0); __CL_EACH(N) r.s[i] = value; return r; }
#define __CL_BINARY(op)                                                                    \
    friend __CL_FN constexpr vec operator op(vec a, vec b) __CL_MAP(vec, a.s[i] op b.s[i])           \
    friend __CL_FN vec &operator op##=(vec &a, vec b) { return a = a op b; }
#define __CL_SHIFT(op)                                                                     \
    template <class B> __CL_FN constexpr vec operator op(B b) const                                  \
        __CL_MAP(vec, this->s[i] op (lane(b, i) & (sizeof(T) * 8 - 1)))                    \
    template <class B> __CL_FN vec &operator op##=(B b) { return *this = *this op b; }
#define __CL_COMPARE(op) \
    friend __CL_FN constexpr __mask operator op(vec a, vec b) __CL_MAP(__mask, -(a.s[i] op b.s[i]))
    __CL_BINARY(+) __CL_BINARY(-) __CL_BINARY(*) __CL_BINARY(/) __CL_BINARY(%)
    __CL_BINARY(&) __CL_BINARY(|) __CL_BINARY(^) __CL_SHIFT(<<) __CL_SHIFT(>>)
    __CL_COMPARE(==) __CL_COMPARE(!=) __CL_COMPARE(<) __CL_COMPARE(>) __CL_COMPARE(<=)
    __CL_COMPARE(>=) __CL_COMPARE(&&) __CL_COMPARE(||)
    friend __CL_FN constexpr vec operator+(vec a) { return a; }
    friend __CL_FN constexpr vec operator-(vec a) __CL_MAP(vec, -a.s[i])
    friend __CL_FN constexpr vec operator~(vec a) __CL_MAP(vec, ~a.s[i])
    friend __CL_FN constexpr __mask operator!(vec a) __CL_MAP(__mask, -!a.s[i])
    friend __CL_FN vec &operator++(vec &a) { return a += 1; }
    friend __CL_FN vec &operator--(vec &a) { return a -= 1; }
    friend __CL_FN vec operator++(vec &a, int) { vec old = a; a += 1; return old; }
    friend __CL_FN vec operator--(vec &a, int) { vec old = a; a -= 1; return old; }
};

// What follows is called by the translator's output.

template <class T> struct unqualified { typedef T of; };
template <class T> struct unqualified<volatile T> { typedef T of; };
template <class T, size_t N> struct unqualified<volatile T[N]> { typedef T of[N]; };

// The operators that update a place, which has `value()` and `=`.
#define __CL_UPDATE(op) \
    template <class B> __CL_FN V operator op##=(B b) const { return *this = value() op b; }
#define __CL_UPDATES                                                               \
    __CL_ARITHMETIC(__CL_UPDATE)                                                   \
    __CL_FN V operator++() const { return *this += 1; }                            \
    __CL_FN V operator--() const { return *this -= 1; }                            \
    __CL_FN V operator++(int) const { V old = value(); *this = old + 1; return old; } \
    __CL_FN V operator--(int) const { V old = value(); *this = old - 1; return old; }

// The lanes L of a vector of N. The result is constant, so that a write to it is an error.
template <int N, int... L, class T> __CL_FN constexpr const vec<T, sizeof...(L)> read_lanes(vec<T, N> v) {
    return {v.s[L]...};
}

// The left side of an assignment to the lanes L. S is the type of a lane, and may be volatile.
template <class S, int... L> struct some_lanes {
    typedef vec<typename unqualified<S>::of, sizeof...(L)> V;
    S *slots;
    __CL_FN V value() const { return {slots[L]...}; }
    __CL_FN V operator=(V v) const {
        int i = 0;
        ((slots[L] = v.s[i++]), ...);
        return v;
    }
    __CL_UPDATES
};
template <int N, int... L, class T> __CL_FN some_lanes<T, L...> lanes_place(vec<T, N> &v) { return {v.s}; }
template <int N, int... L, class T> __CL_FN some_lanes<volatile T, L...> lanes_place(volatile vec<T, N> &v) {
    return {v.s};
}

// C++ copies no volatile vector or struct, so these do it word by word.
template <class V> using word_of = typename integers<(alignof(V) < 8 ? alignof(V) : 8)>::without_sign;
template <class V> __CL_FN V read_volatile(const volatile V &from) {
    word_of<V> words[sizeof(V) / sizeof(word_of<V>)];
    __CL_EACH(sizeof(V) / sizeof(word_of<V>)) words[i] = ((const volatile word_of<V> *)&from)[i];
    V v;
    memcpy(&v, words, sizeof(V));
    return v;
}
template <class V> struct volatile_object {
    volatile V *object;
    __CL_FN V value() const { return read_volatile(*object); }
    __CL_FN V operator=(V v) const {
        word_of<V> words[sizeof(V) / sizeof(word_of<V>)];
        memcpy(words, &v, sizeof(V));
        __CL_EACH(sizeof(V) / sizeof(word_of<V>)) ((volatile word_of<V> *)object)[i] = words[i];
        return v;
    }
    __CL_UPDATES
};
template <class V> __CL_FN volatile_object<V> volatile_place(volatile V &object) { return {&object}; }

// An object at an address that may be less aligned than its type.
#pragma pack(push, 1)
template <class T> struct unaligned { T value; };
#pragma pack(pop)

// Gives an object its first value after its declaration.
template <class T> __CL_FN T &initialize(T &object, const typename unqualified<T>::of &value) {
    memcpy((void *)&object, (const void *)&value, sizeof(T));
    return object;
}

// A shift's count is taken modulo the width of the promoted left operand.
template <class A, class B> __CL_FN constexpr auto shift_left(A a, B b) { return a << (b & (sizeof(+a) * 8 - 1)); }
template <class A, class B> __CL_FN constexpr auto shift_right(A a, B b) { return a >> (b & (sizeof(+a) * 8 - 1)); }

// `c ? a : b` with a vector condition: the top bit of each lane chooses.
template <class C, int N, class A, class B> __CL_FN auto choose_lanes(vec<C, N> c, A a, B b) {
    static_assert(!is_float<C>, "a vector condition must have integer lanes");
    if constexpr (widest<A, B>() == 1) {
        typedef vec<decltype(true ? A() : B()), N> R;
        return choose_lanes(c, R(a), R(b));
    } else {
        typedef decltype(a + b) R;
        static_assert(lanes_in<R> == N, "a vector condition must have as many lanes as the result");
        __CL_MAP(R, signed_like<C>(c.s[i]) < 0 ? R(a).s[i] : R(b).s[i])
    }
}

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
