// Kernels that share nothing but a global. Only `unprepared` gets no programmatic edges.

__device__ unsigned state = 1;

__device__ void advance_late(unsigned a) {
    unsigned value = state;
    __nanosleep(5000);
    state = value * 3 + a;
}

extern "C" __global__ void prepared(unsigned a) { advance_late(a); }

extern "C" __global__ void unprepared(unsigned a) {
    // No case passes an `a` so large.
    advance_late(a < 1000 ? a : tex1Dfetch<unsigned>(a, 0));
}

extern "C" __global__ void report(unsigned* out) { *out = state; }
