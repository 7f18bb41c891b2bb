// Records results for src/compare.rs, each with its line and its tolerance, and supplies awkward inputs.
//
// A kernel that uses these has a parameter `global ulong *o`, and a one-dimensional range.

#pragma OPENCL EXTENSION cl_khr_fp64 : enable

__attribute__((noinline)) global ulong *put(global ulong *o, ulong bits, ulong about) {
    o[2 * get_global_id(0)] = bits;
    o[2 * get_global_id(0) + 1] = about;
    return o + 2 * get_global_size(0);
}

#define PUT(kind, ulps, size, lane, bits) \
    o = put(o, bits, __LINE__ | (ulong)(ulps) << 16 | (ulong)(kind) << 32 | (ulong)(size) << 40 | (ulong)(lane) << 48);

// This must hold, whatever the driver says.
#define CLAIM(condition) PUT(4, 0, 0, 0, (condition) ? 1 : 0)
// The same number with the same sign, or both NaN.
#define CLAIM_IS(x, y) { double x_ = x, y_ = y; CLAIM(y_ != y_ ? x_ != x_ : as_ulong(x_) == as_ulong(y_)) }

// A scalar must agree with the driver's, in its size too.
#define INTEGER(x) PUT(1, 0, sizeof(x), 0, (ulong)(x))
#define FLOAT(ulps, x) PUT(2, ulps, 4, 0, as_uint(x))
#define DOUBLE(ulps, x) PUT(3, ulps, 8, 0, as_ulong(x))

// Likewise for a vector of N lanes of T.
#define LANES(T, N, x, kind, ulps, bits) { \
    union { T##N all; T each[N]; } v_; \
    v_.all = x; \
    for (int i_ = 0; i_ < N; i_++) PUT(kind, ulps, sizeof(T), i_, bits(v_.each[i_])) \
}
#define INTEGERS(T, N, x) LANES(T, N, x, 1, 0, (ulong))
#define FLOATS(N, ulps, x) LANES(float, N, x, 2, ulps, as_uint)
#define DOUBLES(N, ulps, x) LANES(double, N, x, 3, ulps, as_ulong)

// One of 16 integers, most of them at the edges of a type of this many bytes.
__attribute__((noinline)) ulong edge(uint which, uint bytes) {
    ulong top = 1UL << (8 * bytes - 1), root = 1UL << 4 * bytes;
    ulong all[16] = {0, 1, 2, 7, 33, -1UL, -2UL, -100UL, top, top - 1, top + 1, top / 2 + 1,
                     root, root - 1, 0x9e3779b97f4a7c15UL, 0x3c6ef372fe94f82bUL};
    return all[which % 16];
}

// 32 numbers of each type. Their order matters only for reading a report: x is number `item % 32`.
constant float awkward_float[32] = {
    0.0f, -0.0f, 0, 0, 0, 1.0f, -1.0f, 0.5f, -0.5f, 1.5f, 2.5f, -2.5f, 2.0f, -3.0f,
    0x1.fffffep-2f, -0x1p-30f, 0.1f, -0.7f, 3.3f, -7.25f, 30.7f, 127.5f, -128.6f, 65519.0f,
    8388609.0f, 0x1p31f, -0x1p63f, 3e20f, 1e-30f, 3e-8f, FLT_MAX, 0x1p-140f};
constant double awkward_double[32] = {
    0.0, -0.0, 0, 0, 0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, -2.5, 2.0, -3.0,
    0x1.fffffffffffffp-2, -0x1p-60, 0.1, -0.7, 3.3, -7.25, 30.7, 127.5, -128.6, 0x1.0020000001p0,
    4503599627370497.0, 0x1p31, -0x1p63, 3e200, 1e-200, 1e-42, DBL_MAX, 0x1p-1060};

// Numbers 2 to 4 are the infinities and NaN, which are not constants on every driver.
#define AWKWARD(T, which) \
    ((which) % 32 == 2 ? (T)INFINITY : (which) % 32 == 3 ? (T)-INFINITY : \
     (which) % 32 == 4 ? (T)NAN : awkward_##T[(which) % 32])

// Over 1,024 items, x and y are every pair.
#define REAL_INPUTS(T) \
    uint me = get_global_id(0); \
    T x = AWKWARD(T, me), y = AWKWARD(T, me / 32), z = AWKWARD(T, me * 7 + me / 32);
// Over 256 items, a and b are every pair.
#define INTEGER_INPUTS(T) \
    T a = edge(get_global_id(0), sizeof(T)), b = edge(get_global_id(0) / 16, sizeof(T)), \
      c = edge(get_global_id(0) * 5 + get_global_id(0) / 16, sizeof(T));
#define EACH_INTEGER(X, f) \
    X(char, uchar, f) X(uchar, uchar, f) X(short, ushort, f) X(ushort, ushort, f) \
    X(int, uint, f) X(uint, uint, f) X(long, ulong, f) X(ulong, ulong, f)
