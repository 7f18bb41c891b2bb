// Macros, because PoCL 7.1 cannot link a kernel that asks about a dimension in a variable.
#define POSITION(d) (get_global_id(d) - get_global_offset(d))
#define FACTS(d)                                                                           \
    (uint8)((uint)get_global_id(d), (uint)get_local_id(d), (uint)get_group_id(d),          \
            (uint)get_global_size(d), (uint)get_local_size(d), (uint)get_num_groups(d),    \
            (uint)get_global_offset(d), get_work_dim())

// Each item describes itself in each dimension.
__kernel void describe(__global uint* out) {
    size_t item = (POSITION(2) * get_global_size(1) + POSITION(1)) * get_global_size(0) + POSITION(0);
    vstore8(FACTS(0), item * 3, out);
    vstore8(FACTS(1), item * 3 + 1, out);
    vstore8(FACTS(2), item * 3 + 2, out);
}

void put(local uint* slot, uint value) { *slot = value; }

// Passes each element through a local variable and two local arguments, which mirror it three times.
#define MIRROR(NAME, T)                                                        \
    kernel __attribute__((reqd_work_group_size(WIDTH, 1, 1)))                  \
    void NAME(global uint* x, local uchar* bytes, __local T* wide) {           \
        local uint tile[WIDTH];                                                \
        size_t i = get_local_id(0), j = WIDTH - 1 - i;                         \
        put(tile + i, x[get_global_id(0)]);                                    \
        barrier(CLK_LOCAL_MEM_FENCE);                                          \
        bytes[i] = tile[j] + 1;                                                \
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);                   \
        wide[i] = (T)(bytes[j] * 2);                                           \
        mem_fence(CLK_LOCAL_MEM_FENCE);                                        \
        barrier(CLK_LOCAL_MEM_FENCE);                                          \
        x[get_global_id(0)] = wide[j].w;                                       \
    }
MIRROR(mirror, uint4)

kernel void tally(global int* n) {
    local int members;
    int i = get_global_id(0);
    if (get_local_id(0) == 0) members = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_inc(&members);
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_add(n, members);
    atomic_sub(n + 1, i);
    atomic_dec(n + 2);
    atomic_min(n + 3, 5 - i);
    atomic_max((global uint*)n + 4, (uint)(5 - i));
    atomic_and(n + 5, ~(1 << i % 4));
    atomic_or(n + 6, 1 << i % 8);
    atomic_xor(n + 7, i == 9 ? 0xff : 0);
    // Only one item finds the first value.
    if (atomic_xchg(n + 8, 7) == 100) atomic_inc(n + 9);
    if (atomic_cmpxchg(n + 10, 100, 8) == 100) atomic_inc(n + 11);
}
