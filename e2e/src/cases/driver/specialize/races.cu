// Kernels whose results show at once if a load starts before the write that it should follow.
// Every address follows from the sizes alone, so the specialiser is free to move any load, and only
// its knowledge of who writes what holds it back.

#define ITEM (blockIdx.x * blockDim.x + threadIdx.x)
#define EACH(i, n) for (unsigned i = ITEM; i < (n); i += gridDim.x * blockDim.x)
#define OUT unsigned* __restrict__
#define IN const unsigned* __restrict__

__device__ unsigned mixed(unsigned x, unsigned a) { return (x ^ x >> 15) * 2654435761u + a; }

// Takes about 8 us, in which several successors start. The data decides the count, so the loop stays.
__device__ unsigned slowly(unsigned x) {
    for (unsigned turns = 1000 + x % 2; turns > 0; turns--) x = mixed(x, turns);
    return x;
}

// Each work-group reads what another one of its predecessor wrote.
extern "C" __global__ void layer(OUT out, IN in, IN weights, unsigned n, unsigned a) {
    EACH(i, n) out[i] = mixed(in[n - 1 - i] + a, weights[n - 1 - i]);
}

// It has at most `n` items.
extern "C" __global__ void late(OUT out, IN in, unsigned n) {
    const unsigned seed = slowly(in[ITEM]);
    EACH(i, n) out[i] = mixed(in[n - 1 - i], seed);
}

// As `late`, and it keeps something of what it overwrites.
extern "C" __global__ void train(OUT weights, IN in, unsigned n) {
    const unsigned seed = slowly(in[ITEM]);
    EACH(i, n) weights[i] = mixed(weights[i], seed);
}

// Its arguments may alias. If `in` is `out`, the later loads see the item's own store, and a store
// of another warp from before the barrier. Work-groups have 256 items.
extern "C" __global__ void relay(unsigned* out, const unsigned* in, const unsigned* weights) {
    out[ITEM] = mixed(in[ITEM], weights[ITEM]);
    const unsigned own = in[ITEM];
    __syncthreads();
    const unsigned other = in[ITEM ^ 255];
    __syncthreads();
    out[ITEM] = mixed(own, other);
}

// Every item reads one of four words of each input, here by non-coherent loads.
extern "C" __global__ void spread(OUT out, IN in, IN weights) {
    out[ITEM] = mixed(out[ITEM] + in[ITEM % 4], weights[ITEM % 4]);
}

// The same by ordinary loads.
extern "C" __global__ void spread_coherent(unsigned* out, const unsigned* in, const unsigned* weights) {
    out[ITEM] = mixed(out[ITEM] + in[ITEM % 4], weights[ITEM % 4]);
}
