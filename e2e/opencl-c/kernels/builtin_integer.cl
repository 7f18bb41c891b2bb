// The integer functions for every type, on scalars and on vectors.
// Wrong on NVIDIA: mad_sat (the product of two longs wraps)
// Run: k(record[160000]) on 256 by 32
#include "record.h"

#define ONE(T, U, f) { INTEGER_INPUTS(T) INTEGER(f(a)) INTEGERS(T, 2, f((T##2)(b, c))) }
#define TWO(T, U, f) { INTEGER_INPUTS(T) INTEGER(f(a, b)) INTEGERS(T, 2, f((T##2)(b, c), (T##2)(c, a))) }
#define THREE(T, U, f) { INTEGER_INPUTS(T) INTEGER(f(a, b, c)) INTEGERS(T, 2, f((T##2)(b, c), (T##2)(a), (T##2)(a, b))) }
#define ABS(T, U, f) { INTEGER_INPUTS(T) CLAIM(abs(a) == (U)(a < 0 ? -(ulong)a : a) && sizeof(abs(a)) == sizeof(T)) INTEGERS(U, 2, abs((T##2)(b | 1, c | 1))) }
#define ABS_DIFF(T, U, f) { INTEGER_INPUTS(T) CLAIM(abs_diff(a, b) == (U)((ulong)max(a, b) - (ulong)min(a, b))) }
#define CLAMP(T, U, f) { INTEGER_INPUTS(T) INTEGER(clamp(a, min(b, c), max(b, c))) INTEGERS(T, 2, clamp((T##2)(a, b), (T)3, (T)40)) }
#define SELECT(T, U, f) { INTEGER_INPUTS(T) INTEGER(select(a, b, (U)c)) INTEGERS(T, 2, select((T##2)(a), (T##2)(b), (U##2)(c, a))) }
#define UPSAMPLE(T, U, R) { INTEGER_INPUTS(T) INTEGER(upsample(a, (U)b)) INTEGERS(R, 2, upsample((T##2)(a, b), (U##2)(c, a))) }
#define ANY_ALL(T) { INTEGER_INPUTS(T) INTEGER(any(a)) INTEGER(all(a)) INTEGER(any((T##3)(a, b, c))) INTEGER(all((T##3)(a, b, c))) }

kernel void k(global ulong *o) {
    EACH_INTEGER(ABS, )
    EACH_INTEGER(ABS_DIFF, )
    EACH_INTEGER(ONE, clz)
    EACH_INTEGER(ONE, popcount)
    EACH_INTEGER(TWO, add_sat)
    EACH_INTEGER(TWO, sub_sat)
    EACH_INTEGER(TWO, hadd)
    EACH_INTEGER(TWO, rhadd)
    EACH_INTEGER(TWO, min)
    EACH_INTEGER(TWO, max)
    EACH_INTEGER(TWO, mul_hi)
    EACH_INTEGER(TWO, rotate)
    EACH_INTEGER(THREE, mad_hi)
    EACH_INTEGER(THREE, mad_sat)
    EACH_INTEGER(THREE, bitselect)
    EACH_INTEGER(CLAMP, )
    EACH_INTEGER(SELECT, )
    UPSAMPLE(char, uchar, short) UPSAMPLE(short, ushort, int) UPSAMPLE(int, uint, long)
    UPSAMPLE(uchar, uchar, ushort) UPSAMPLE(ushort, ushort, uint) UPSAMPLE(uint, uint, ulong)
    ANY_ALL(char) ANY_ALL(short) ANY_ALL(int) ANY_ALL(long)

    INTEGER_INPUTS(short)
    INTEGER(mul24(a, b))
    INTEGER(mad24((uchar)a, 1000, c))
    INTEGER(mad24(get_global_id(0), -3, 1))
    INTEGER(mad24((uint)(ushort)a, 60000u, 5u))
    INTEGERS(int, 2, mad24((int2)(a, b), (int2)(c), 7))
    INTEGERS(uchar, 2, min((uchar2)(a, b), 300))
}
