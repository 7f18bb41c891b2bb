// Pointers to types whose typedef lowers their alignment.
// Right: o = {0, 1, 2, 3, 4, 1, 2, 3, 4, 33554432}
typedef int4 __attribute__((aligned(4))) loose4;
typedef int __attribute__((aligned(1))) loose;
kernel void k(global int *o) {
    global loose4 *p = (global loose4 *)(o + 1 + o[63]);
    *p = (int4)(1, 2, 3, 4);
    p[1] = *p;
    o[9] = *(global const loose *)((global char *)o + 5 + o[63]);
}
