// An engine's own kernels. Each has one thread for each element, unless it says otherwise.

typedef unsigned long long u64;

#define KERNEL extern "C" __global__ void

__device__ unsigned item() { return blockIdx.x * blockDim.x + threadIdx.x; }

KERNEL mix(unsigned* out, const unsigned* in, unsigned a) { out[item()] = in[item()] * 3 + a; }

// Work that fails to wait for it reads old values, or overwrites its input.
KERNEL slow_mix(unsigned* out, const unsigned* in, unsigned a) {
    __nanosleep(100000);
    out[item()] = in[item()] * 3 + a;
}

KERNEL join(unsigned* out, const unsigned* p, const unsigned* q) {
    out[item()] = p[item()] * 5 + q[item()];
}

// As large as the arguments of cuBLAS's kernels, with addresses far apart.
struct Job {
    unsigned a, b;
    unsigned* out;
    unsigned filler[424];
    const unsigned* in;
};

KERNEL by_struct(const __grid_constant__ Job job) {
    job.out[item()] = job.in[item()] * job.b + job.a + job.filler[423];
}

#define EIGHT(p) unsigned p##0, unsigned p##1, unsigned p##2, unsigned p##3, \
                 unsigned p##4, unsigned p##5, unsigned p##6, unsigned p##7
#define FOLD(p) (((((((p##0 * 3 + p##1) * 3 + p##2) * 3 + p##3) * 3 + p##4) * 3 + p##5) * 3 + p##6) * 3 + p##7)

KERNEL many(unsigned* out, EIGHT(a), EIGHT(b), EIGHT(c), EIGHT(d), EIGHT(e), const unsigned* in) {
    out[item()] = in[item()] + FOLD(a) + 7 * FOLD(b) + 11 * FOLD(c) + 13 * FOLD(d) + 17 * FOLD(e);
}

// `number`, and `low` with `high`, are plain numbers, whatever they look like.
KERNEL spell(unsigned* out, const unsigned* in, u64 number, unsigned low, unsigned high) {
    out[item()] = in[item()] + (unsigned)number * 3 + (unsigned)(number >> 32) * 5 + low * 7 + high;
}

// Reads the elements before `end`, which is one past an allocation.
KERNEL backwards(unsigned* out, const unsigned* end) { out[item()] = *(end - 1 - item()) + 1; }

// `table` holds the output's address and then the input's.
KERNEL by_table(unsigned* const* table, unsigned a) {
    __nanosleep(100000);
    table[0][item()] = table[1][item()] * 3 + a;
}

KERNEL make_table(const unsigned** table, const unsigned* out, const unsigned* in) {
    if (item() == 0) table[0] = out, table[1] = in;
}

// `layout` holds the length and then the stride of each of `rank` dimensions, as candle's do.
KERNEL strided(unsigned* out, const unsigned* in, const u64* layout, u64 rank) {
    u64 left = item(), at = 0;
    for (u64 d = rank; d-- > 0;) {
        at += left % layout[d] * layout[rank + d];
        left /= layout[d];
    }
    out[item()] = in[at] * 3 + 1;
}

// The values are small, and rounding shows the order of the sum.
KERNEL layer(unsigned* out, const unsigned* __restrict__ in, const unsigned* __restrict__ weights,
             unsigned n) {
    float sum = 0;
    for (unsigned k = 0; k < n; k++)
        sum += (in[(item() + k) % 256] % 97) * 0.37f * (weights[k * 256 + item()] % 89);
    out[item()] = __float_as_uint(sum);
}

__device__ unsigned offset_of_module = 1;

KERNEL by_variable(unsigned* out, const unsigned* in) { out[item()] = in[item()] * 3 + offset_of_module; }

// One block reverses `n` elements through its dynamic shared memory.
KERNEL reverse(unsigned* x, unsigned n) {
    extern __shared__ unsigned block[];
    for (unsigned i = threadIdx.x; i < n; i += blockDim.x) block[i] = x[i];
    __syncthreads();
    for (unsigned i = threadIdx.x; i < n; i += blockDim.x) x[i] = block[n - 1 - i] + 1;
}

// Only a cooperative launch has a workspace for its grid barrier, whose address is in these registers.
KERNEL note_cooperation(unsigned* x) {
    unsigned high, low;
    asm volatile("mov.u32 %0, %%envreg1;" : "=r"(high));
    asm volatile("mov.u32 %0, %%envreg2;" : "=r"(low));
    x[item()] = x[item()] * 3 + ((high | low) != 0);
}

#if __CUDA_ARCH__ >= 900
__device__ unsigned cluster_code() {
    unsigned size, rank;
    asm volatile("mov.u32 %0, %%cluster_nctarank;" : "=r"(size));
    asm volatile("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
    return size * 16 + rank;
}

KERNEL note_cluster(unsigned* x) { x[item()] = x[item()] * 3 + cluster_code(); }

KERNEL __cluster_dims__(2, 1, 1) note_pairs(unsigned* x) { x[item()] = x[item()] * 3 + cluster_code(); }

// The engine's own use of programmatic launches.
KERNEL early_mix(unsigned* out, const unsigned* in, unsigned a) {
    asm volatile("griddepcontrol.launch_dependents;");
    asm volatile("griddepcontrol.wait;" ::: "memory");
    __nanosleep(100000);
    out[item()] = in[item()] * 3 + a;
}
#endif

// Small whole numbers as one `float`, or as two `bfloat16`s, in each word.
KERNEL to_numbers(unsigned* out, const unsigned* in, unsigned is_half) {
    unsigned word = in[item()] ^ in[item()] >> 16 ^ item();
    unsigned p = __float_as_uint((float)(word % 7) - 3), q = __float_as_uint((float)(word % 5) - 2);
    out[item()] = is_half ? p | q >> 16 : p;
}
