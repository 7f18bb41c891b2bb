// Kernels that go wrong at once if one starts before its predecessor's writes have landed.

#ifndef __CUDACC_RTC__
#include <cassert>
#include <cstdio>
#endif

__device__ unsigned item() { return blockIdx.x * blockDim.x + threadIdx.x; }

__device__ unsigned mixed(unsigned x, unsigned a) { return (x ^ x >> 15) * 2654435761u + a; }

// Its first blocks read what the last blocks of its predecessor wrote, by non-coherent loads. Its last
// block writes late if `a` is odd, so that a successor with an even one would overtake it.
extern "C" __global__ void gather(unsigned* __restrict__ out, const unsigned* __restrict__ in, unsigned a) {
    if (blockIdx.x == gridDim.x - 1) __nanosleep(a % 2 ? 10000 : 0);
    out[item()] = mixed(in[gridDim.x * blockDim.x - 1 - item()] + item(), a);
}

extern "C" __global__ void join(unsigned* __restrict__ out, const unsigned* __restrict__ left,
                                const unsigned* __restrict__ right) {
    out[item()] = mixed(__ldg(left + item()), right[gridDim.x * blockDim.x - 1 - item()]);
}

// With a small `n`, nearly all of it ends before it has touched memory.
extern "C" __global__ void head(unsigned* x, unsigned n) {
    if (item() >= n) return;
    x[item()] = mixed(x[item()], n);
}

// The rest compute `x = x * 3 + a`, and write late.
__device__ void advance_late(unsigned* x, unsigned a) {
    unsigned value = x[item()];
    __nanosleep(5000);
    x[item()] = value * 3 + a;
}

extern "C" __global__ void plain(unsigned* x, unsigned a) { advance_late(x, a); }

// It lets its successors start, and never waits for its predecessors.
extern "C" __global__ void own_control(unsigned* x, unsigned a) {
    asm volatile("griddepcontrol.launch_dependents;");
    advance_late(x, a);
}

// Its own wait stands after its load, and on one path only.
extern "C" __global__ void late_wait(unsigned* x, unsigned a) {
    unsigned value = x[item()];
    if (item() % 2) asm volatile("griddepcontrol.wait;" ::: "memory");
    x[item()] = value * 3 + a;
}

extern "C" __global__ void asserting(unsigned* x, unsigned a) {
    assert(a < 1000);
    advance_late(x, a);
}

extern "C" __global__ void printing(unsigned* x, unsigned a) {
    if (a >= 1000) printf("%u is too large\n", a);
    advance_late(x, a);
}

// It passes `x` through the last words of 64 KiB of dynamic shared memory.
extern "C" __global__ void roomy(unsigned* x, unsigned a) {
    extern __shared__ unsigned block[];
    volatile unsigned* own = block + 16383 - threadIdx.x;
    *own = x[item()];
    x[item()] = *own * 3 + a;
}

// With a variable in use, the prepared kernels are copies in the one module.
#ifdef WITH_TABLE
static const __device__ unsigned table[8] = {7, 6, 5, 4, 3, 2, 1, 0};

extern "C" __global__ void looking_up(unsigned* x, unsigned a) { advance_late(x, 7 - table[a % 8]); }
#endif

// No case passes an `a` so large.
extern "C" __global__ void textured(unsigned* x, unsigned a) {
    advance_late(x, a < 1000 ? a : tex1Dfetch<unsigned>(a, 0));
}
