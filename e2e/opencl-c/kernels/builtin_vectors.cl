// Every width of vector, scalars among vectors, loads, stores and shuffles.
// Run: k(record[8192], random float[256], float[2048], ushort[2048]) on 4 by 4
#include "record.h"

#define WIDTHS(X) X(2) X(3) X(4) X(8) X(16)
#define LOAD(N) FLOATS(N, 0, vload##N(me, in + 1)) vstore##N(vload##N(1, in), 1, out + 1); out += 40;
#define MIXED(N) { float##N v = vload##N(me, in); \
    FLOATS(N, 0, fmax(v, 8)) FLOATS(N, 0, step(8.0f, v)) FLOATS(N, 0, ldexp(v, 3)) \
    INTEGERS(int, N, isless(v, (float##N)(8))) INTEGERS(uchar, N, abs_diff(convert_char##N(v), (char##N)(9))) }
#define HALVES(N) { float##N v = vload##N(me, in) * 0x1.0ap0f; \
    vstore_half##N##_rtp(v, 1, halves); FLOATS(N, 0, vload_half##N(1, halves)) halves += 32; \
    vstorea_half##N##_rtz(v, 1, halves); FLOATS(N, 0, vloada_half##N(1, halves)) halves += 32; }
#define SHUFFLE(M, N) { uint##N mask = convert_uint##N(vload##N(me, in + 7) * 16); \
    FLOATS(N, 0, shuffle(vload##M(0, in), mask)) FLOATS(N, 0, shuffle2(vload##M(0, in), vload##M(1, in), mask)) }
#define FAST(f, ...) CLAIM(fabs(native_##f(__VA_ARGS__) / f(__VA_ARGS__) - 1) < 0.01f) FLOAT(8192, half_##f(__VA_ARGS__))
#define recip(x) (1 / (x))
#define divide(x, y) ((x) / (y))

kernel void k(global ulong *o, global const float *in, global float *out, global ushort *scratch) {
    uint me = get_global_id(0);
    global half *halves = (global half *)scratch + 512 * me;
    out += 512 * me;
    WIDTHS(LOAD)
    WIDTHS(MIXED)
    WIDTHS(HALVES)
    SHUFFLE(2, 16) SHUFFLE(4, 4) SHUFFLE(8, 2) SHUFFLE(16, 8)

    float4 v = vload4(me, in), w = vload4(me + 4, in);
    FLOATS(4, 0, min(8.0f, v)) FLOATS(4, 0, clamp(v, 4.0f, 9.0f)) FLOATS(4, 0, mix(v, w, 0.25f))
    FLOATS(4, 8, smoothstep(0.0f, 16.0f, v)) FLOATS(4, 16, pown(v, (int4)(1, -2, 3, 0))) FLOAT(16, pow(v.x, 2))
    FLOATS(4, 0, cross(v, w)) FLOATS(3, 0, cross(v.xyz, w.xyz)) FLOAT(0, dot(v, w)) FLOAT(0, dot(v.xyz, w.xyz))
    FLOAT(5, length(v)) FLOAT(9, distance(v.xyz, w.xyz)) FLOATS(4, 6, normalize(v))
    FLOAT(8192, fast_length(v)) FLOAT(8192, fast_distance(v, w)) FLOATS(4, 8192, fast_normalize(v))
    FLOATS(4, 0, select(v, w, (uint4)(1, 0x80000000, 0, -1))) FLOATS(2, 0, nan((uint2)(me, 1)))

    float x = 0.3f + me * 0.11f;
    FAST(sin, x) FAST(cos, x) FAST(tan, x) FAST(exp, x) FAST(exp2, x) FAST(exp10, x) FAST(log, x)
    FAST(log2, x) FAST(log10, x) FAST(sqrt, x) FAST(rsqrt, x) FAST(recip, x) FAST(divide, x, 3.0f) FAST(powr, x, 1.5f)
    FLOAT(8192, half_sin(x * 50000)) FLOAT(8192, half_log(1 + x / 100000))
}
