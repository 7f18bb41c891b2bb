// The maths, common, geometric and relational functions on double, with the specification's error bounds.
// Wrong on NVIDIA: ONE(sign, 0) (it drops the sign of -0)
// Run: unary(record[4096]) on 32 by 32
// Run: binary(record[65536]) on 1024 by 32
// Run: stated(record[128]) on 1 by 1
#include "record.h"
typedef double T;
typedef double2 T2;
typedef long MASK;
typedef ulong CODE;
#define REAL DOUBLE
#define REALS DOUBLES
#define MASKS(x) INTEGERS(long, 2, x)
#define EPSILON DBL_EPSILON
#define HUGE 0x1p900
#define INPUTS REAL_INPUTS(double)
// Lines: builtin_maths.h
#include "builtin_maths.h"
