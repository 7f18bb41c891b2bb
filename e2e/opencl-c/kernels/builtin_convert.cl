// Conversions between all types, with every rounding mode, and to and from half.
// Run: from_integers(record[16384]) on 16 by 16
// Run: from_reals(record[16384], ushort[1024]) on 32 by 32
#include "record.h"

#define MODES(X, f) X(f) X(f##_rte) X(f##_rtz) X(f##_rtp) X(f##_rtn)
#define TO_FLOAT(f) FLOAT(0, f(a))
#define TO_DOUBLE(f) DOUBLE(0, f(a))
#define TO_INTEGER(f) INTEGER(f(a))
#define PLAIN_AND_SATURATED(R) INTEGER(convert_##R(a)) INTEGER(convert_##R##_sat(a))
#define AMONG_INTEGERS(T, U, f) { INTEGER_INPUTS(T) \
    PLAIN_AND_SATURATED(char) PLAIN_AND_SATURATED(uchar) PLAIN_AND_SATURATED(short) PLAIN_AND_SATURATED(ushort) \
    PLAIN_AND_SATURATED(int) PLAIN_AND_SATURATED(uint) PLAIN_AND_SATURATED(long) PLAIN_AND_SATURATED(ulong) }

// `down` and `up` must be neighbours with a between them, or both be a.
#define FROM_INTEGER(T, R) { INTEGER_INPUTS(T) \
    R down = convert_##R##_rtn(a), up = convert_##R##_rtp(a), nearest = convert_##R##_rte(a); \
    bool exact = convert_##T##_sat(down) == a && down < 2 * (R)(edge(8, sizeof(T)) >> ((T)-1 < 0)); \
    CLAIM(convert_##T##_sat(down) <= a && convert_##T##_sat(up) >= a && up == (exact ? down : nextafter(down, (R)INFINITY))) \
    CLAIM(convert_##R##_rtz(a) == (a < 0 ? up : down) && nearest == (R)a && convert_##R(a) == nearest) }
#define TO_REALS(T, U, f) FROM_INTEGER(T, float) FROM_INTEGER(T, double)

kernel void from_integers(global ulong *o) {
    EACH_INTEGER(AMONG_INTEGERS, )
    EACH_INTEGER(TO_REALS, )
    INTEGER_INPUTS(int)
    MODES(TO_FLOAT, convert_float)
    INTEGERS(uchar, 3, convert_uchar3_sat_rtp((int3)(a, b, c)))
    FLOATS(3, 0, convert_float3_rtz((int3)(a, b, c)))
    INTEGERS(short, 2, as_short2(a)) INTEGER(as_long((int2)(a, c))) INTEGERS(uint, 3, as_uint3((int4)(a, b, c, 0)))
}

#define SATURATED(R, U, f) MODES(TO_INTEGER, convert_##R##_sat)
#define TO_HALF(f) f(a, 0, halves); if (!isnan(a)) INTEGER(bits[0]) FLOAT(0, vload_half(0, halves))

kernel void from_reals(global ulong *o, global ushort *scratch) {
    global ushort *bits = scratch + 32 * get_global_id(0);
    global half *halves = (global half *)bits;
    {
        float a = AWKWARD(float, get_global_id(0));
        if (!isnan(a)) { EACH_INTEGER(SATURATED, ) }
        if (fabs(a) < 1e9f) { MODES(TO_INTEGER, convert_int) }
        MODES(TO_DOUBLE, convert_double)
        MODES(TO_HALF, vstore_half)
        CLAIM(!isnan(a) || (convert_int_sat(a) == 0 && convert_ulong_sat_rtp(a) == 0 && convert_char_sat(a) == 0))
    }
    {
        double a = AWKWARD(double, get_global_id(0));
        if (!isnan(a)) { EACH_INTEGER(SATURATED, ) }
        MODES(TO_FLOAT, convert_float)
        MODES(TO_HALF, vstore_half)
    }
    bits[0] = 0;
}
