// Kernels of the kinds that users write, for the tests of specialising. Each takes two sizes last.

#ifndef __CUDACC_RTC__
#include <cassert>
#endif

#define KERNEL extern "C" __global__ void
#define ID (blockIdx.x * blockDim.x + threadIdx.x)
#define EACH(i, n) for (int i = ID; i < (n); i += gridDim.x * blockDim.x)
#define SHARE(i, n) for (int i = threadIdx.x; i < (n); i += blockDim.x)

__device__ float warp_sum(float x) {
    for (int by = 16; by > 0; by /= 2) x += __shfl_xor_sync(~0u, x, by);
    return x;
}

KERNEL saxpy(float *y, const float *x, int n, int a) { EACH(i, n) y[i] += a * x[i]; }

KERNEL running_sum(float *out, const float *in, int n, int m) {
    if (ID == 0) for (int i = 1; i < n; i++) out[i] = in[i - 1] + in[i + m];
}

KERNEL tree_sum(float *out, const float *in, int n, int m) {
    extern __shared__ float tile[];
    float sum = 0;
    EACH(i, n * m) sum += in[i];
    tile[threadIdx.x] = sum;
    for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) tile[threadIdx.x] += tile[threadIdx.x + half];
    }
    if (threadIdx.x == 0) atomicAdd(out, tile[0]);
}

KERNEL matvec(float *__restrict__ out, const float4 *__restrict__ matrix,
              const float4 *__restrict__ x, const float *bias, int quads, int rows) {
    const int row = ID / 32;
    if (row >= rows) return;
    float sum = 0;
    for (int i = threadIdx.x % 32; i < quads; i += 32) {
        const float4 a = matrix[(size_t)row * quads + i], b = x[i];
        sum += a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
    }
    sum = warp_sum(sum);
    if (threadIdx.x % 32 == 0) out[row] = bias ? sum + bias[row] : sum;
}

KERNEL quantised(float *out, const signed char *weights, const unsigned short *scales, int n, int m) {
    float sum = 0;
    for (int block = 0; block < m; block++) {
        float scale;
        asm("{ .reg .f16 h; mov.b16 h, %1; cvt.f32.f16 %0, h; }" : "=f"(scale) : "h"(scales[block]));
        for (int i = 0; i < n % 7; i++) sum += scale * (weights[(ID + block) * 7 + i] >> 4);
    }
    out[ID] = sum;
}

KERNEL softmax(float *out, const float *in, int n, int m) {
    __shared__ float sums[32];
    in += blockIdx.x * n, out += blockIdx.x * n;
    float sum = 0;
    SHARE(i, n) sum += out[i] = expf(in[i] - m);
    sum = warp_sum(sum);
    if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = sum;
    __syncthreads();
    sum = 0;
    for (unsigned warp = 0; warp < blockDim.x / 32; warp++) sum += sums[warp];
    SHARE(i, n) out[i] /= sum;
}

KERNEL rope(float2 *x, const float *angles, int n, int position) {
    EACH(i, n) {
        const float angle = position * angles[i % 16], c = cosf(angle), s = __sinf(angle);
        x[i] = make_float2(x[i].x * c - x[i].y * s, x[i].x * s + x[i].y * c);
    }
}

KERNEL gather(float *out, const unsigned *indices, const float *table, int n, int m) {
    EACH(i, n) if (indices[i] & 4) out[i] = table[indices[i] % (m + 1)];
}

KERNEL search(int *out, const float *in, int n, int m) {
    int i = threadIdx.x % 4;
    for (; i < n; i++) {
        if (i % 3 == m) continue;
        if (in[i] > 0.8f) break;
    }
    out[ID] = i + __popc(__ballot_sync(~0u, i < n));
}

KERNEL stencil(double *out, const float *in, int width, int height) {
    EACH(i, width * height) {
        const int x = i % width, y = i / width;
        double sum = 0;
        for (int dy = -1; dy <= 1; dy++)
            for (int dx = -1; dx <= 1; dx++)
                if (x + dx >= 0 && x + dx < width && y + dy >= 0 && y + dy < height)
                    sum += in[i + dy * width + dx];
        out[i] = sum / 9;
    }
}

struct Shape { int sizes[2]; };

KERNEL transpose(float *out, const float *in, Shape shape) {
    EACH(i, shape.sizes[0] * shape.sizes[1])
        out[i] = in[i % shape.sizes[1] * shape.sizes[0] + i / shape.sizes[1]] + shape.sizes[i & 1];
}

KERNEL checked(float *out, const float *in, int n, int m) {
    EACH(i, n) {
        assert(in[i] < 1e30f || m >= 0);
        out[i] = in[i];
    }
}

__device__ __noinline__ float exchange(float *at, float value) {
    const float old = *at;
    *at = value;
    return old;
}

KERNEL calling(float *out, const float *in, int n, int m) {
    EACH(i, n) out[i + m] = exchange(out + i, in[i]) + in[i];
}

KERNEL assembly(unsigned *out, const unsigned *in, int n, int m) {
    unsigned lane, value = 0;
    asm("mov.u32 %0, %%laneid;" : "=r"(lane));
    for (int i = 0; i < m; i++)
        asm("{ .reg .pred p; setp.ge.s32 p, %2, %3; @p bra SKIP; ld.global.u32 %0, [%1]; SKIP: }"
            : "+r"(value) : "l"(in + lane + i), "r"(lane + i), "r"(n) : "memory");
    out[ID] = __byte_perm(value, __funnelshift_l(value, lane, m), 0x5140);
}

KERNEL polling(unsigned *out, const volatile unsigned *flag, const unsigned *in, int n, int m) {
    unsigned counts[8] = {};
    for (int i = 0; i < m; i++) {
        counts[flag[i] % 8]++;
        __threadfence();
        counts[in[i] % 8] += n;
    }
    out[ID] = counts[ID % 8];
}
