// Approximate instructions whose operands become constants once a kernel is specialised. A compiler
// that folds them computes other bits than the device does.

#define ITEM (blockIdx.x * blockDim.x + threadIdx.x)

// Writes eight results, each multiplied by the item's datum.
__device__ void approximate(float* out, float x, float datum) {
    out[0] = __expf(x) * datum;
    out[1] = __sinf(x) * datum;
    out[2] = __cosf(x) * datum;
    out[3] = __log2f(x) * datum;
    out[4] = rsqrtf(x) * datum;
    out[5] = __fdividef(1.7f, x) * datum;
    out[6] = __fdividef(datum, x);
    out[7] = tanhf(x) * datum;
}

extern "C" __global__ void of_a_scalar(float* out, const float* in, float scalar, unsigned turns) {
    for (unsigned turn = 0; turn < turns; turn++) {
        const unsigned at = ITEM * turns + turn;
        approximate(out + 8 * at, scalar, in[at]);
    }
}

extern "C" __global__ void of_a_counter(float* out, const float* in, float scalar, unsigned turns) {
    for (unsigned turn = 0; turn < turns; turn++) {
        const unsigned at = ITEM * turns + turn;
        approximate(out + 8 * at, (turn + 1) * scalar, in[at]);
    }
}

// No float comes from an argument, so this one is folded even if only integers are fixed.
extern "C" __global__ void of_a_count(float* out, const float* in, float unused, unsigned turns) {
    for (unsigned turn = 0; turn < turns; turn++) {
        const unsigned at = ITEM * turns + turn;
        approximate(out + 8 * at, (float)(turn + turns) * 0.37f, in[at]);
    }
}
