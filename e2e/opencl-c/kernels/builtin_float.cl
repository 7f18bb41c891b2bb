// The maths, common, geometric and relational functions on float, with the specification's error bounds.
// Wrong on NVIDIA: ONE(sign, 0) (it drops the sign of -0)
// Wrong on NVIDIA: rootn(x, n) (the first root of FLT_MAX overflows)
// Run: unary(record[4096]) on 32 by 32
// Run: binary(record[65536]) on 1024 by 32
// Run: stated(record[128]) on 1 by 1
#include "record.h"
typedef float T;
typedef float2 T2;
typedef int MASK;
typedef uint CODE;
#define REAL FLOAT
#define REALS FLOATS
#define MASKS(x) INTEGERS(int, 2, x)
#define EPSILON FLT_EPSILON
#define HUGE 0x1p100f
#define INPUTS REAL_INPUTS(float)
// Lines: builtin_maths.h
#include "builtin_maths.h"
