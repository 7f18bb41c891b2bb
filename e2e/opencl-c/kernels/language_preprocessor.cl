// Macros, conditions and pragmas follow C99, and the program is not taken for C++.
// flags: -DTWICE(x)=((x)*2) -D N=3
// Right: o = {1, 6, 12, 3, 4, 7, 100, 1, 3, 11, 5, 6}
#define JOIN(a, b) a##b
#define TEXT(x) #x
#define COUNT(...) (sizeof((int[]){__VA_ARGS__}) / sizeof(int))
#define LATE JOIN
#define SEV\
EN 7
#define UNROLLED _Pragma("unroll 2")
#define ID(x) x
kernel void k(global int *o) {
#if !defined __cplusplus && !defined(__CUDACC__) && -1 > 0u && (0 && 1 / 0) == 0 && INT_MAX > 9
    o[0] = 1;
#elif 1 / 0
#error not reached, isn't it
#endif
    o[1] = TWICE(N);
    o[2] = LATE(1, 2) JOIN(, );
    o[3] = COUNT(4, 5, 6);
    o[4] = sizeof TEXT(a   b);
    o[5] = SEVEN;
    int self = 2;
#define self (self + 1)
#line 100
    o[6] = __LINE__;
    o[7] = __OPENCL_VERSION__ >= CL_VERSION_1_2;
    o[8] = ID(ID(self));
    UNROLLED for (int i = 0; i < 11; i++) o[9]++;
    int threadIdx = 5, class = 6, __CL_FN = 0;
    o[10] = threadIdx + __CL_FN;
    o[11] = class;
}
