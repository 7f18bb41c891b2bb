#pragma OPENCL EXTENSION cl_khr_fp64 : enable

__constant float weights[3] = {0.25f, 0.5f, 0.25f};
constant const float4 bias = (float4)(1, 2, 3, 4);
__constant int SIDE = 8;

static inline float blur(__global const float *in, __constant float *w) {
    size_t i = get_global_id(0);
    return in[i - 1] * w[0] + in[i] * w[1] + in[i + 1] * w[2];
}

__kernel void norm(__global float *restrict out, __global const float *restrict in, float scale) {
    out[get_global_id(0)] = blur(in, weights) * scale + bias.y;
}

void put(local uint *slot, uint value) { *slot = value; }

kernel __attribute__((reqd_work_group_size(WIDTH * 2, 1, 1)))
void reduce(global uint *total, local uint *restrict scratch, __local uchar marks[], uint4 add) {
    __local uint tile[SIDE][SIDE], count;
    __local uint *row = tile[0];
    uint i = get_local_id(0);
    if (i == 0) count = 0;
    put(scratch + i, i + add.w);
    marks[i] = 1;
    row[i] = 2;
    barrier(CLK_LOCAL_MEM_FENCE);
    uint j = get_local_size(0) - 1 - i;
    atomic_add(&count, scratch[j] + marks[j] + ((__local uint *)tile)[j]);
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    if (i == 0) atomic_add(total, count);
}

#define SCALE(T) \
    __kernel void scale_##T(__global T *data, __local T *spare, T by) { \
        spare[0] = by; \
        data[get_global_id(0)] *= spare[0]; \
    }
SCALE(int)
SCALE(float4)

kernel void library(global float4 *v, global double *d, global long *l, global half *h, global int *n) {
    const float table[4] = {1, 2, 4, 8};
    float4 whole;
    v[0] = native_exp(v[1]) + pow(v[2], v[3]) + rsqrt(v[4]) + tanh(v[5]) + fract(v[6], &whole);
    v[1] = normalize(v[0]) * length(v[1].xyz) + sincos(v[2], &whole) + modf(v[3], &whole);
    v[2] = pown(v[2], 3) + table[*n] + convert_float4(isnormal(v[3]) & isinf(v[4]));
    *d = sin(*d) + pow(*d, 2) + distance((double2)(*d), (double2)(1, 2)) + rootn(*d, 3);
    atom_max(l, atom_cmpxchg(l, 1, 2) + atom_dec(l) + mul_hi(*l, *l));
    atomic_xchg((global float *)v, atomic_xor(n, popcount(*n) + clz(*n) + ctz(*n)));
    vstore_half4(vload_half4(1, h) * 2, 0, h);
    mem_fence(CLK_GLOBAL_MEM_FENCE);
}
