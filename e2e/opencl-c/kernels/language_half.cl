// Each operation on a half rounds to a half. Needs cl_khr_fp16.
// Right: o = {2048, 2, 3}
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
kernel void k(global int *o) {
    half big = 2048, one = 1.0h;
    o[0] = big + one;
    o[1] = sizeof(big * one);
    one += 2;
    o[2] = one > 2 ? one : 0;
}
