// Copies by a work-group, and atomics.
// Run: copies(int[256], random int[256]) on 6x2 by 3x2
// Run: atomics(int[16], long[8], float[2]) on 64 by 16
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable

kernel void copies(global int *o, global const int *in) {
    local int tile[20];
    local int3 triples[2];
    o += 128 * get_group_id(0);
    prefetch(in, 64);
    event_t events[2];
    events[0] = async_work_group_copy(tile, in + get_group_id(0), 13, 0);
    events[0] = async_work_group_strided_copy(tile + 13, in, 7, 5, events[0]);
    events[1] = async_work_group_copy(triples, (global const int3 *)in, 2, 0);
    wait_group_events(2, events);
    o[100 + get_local_id(1) * 3 + get_local_id(0)] = tile[19 - get_local_id(0)] + triples[1].z;
    events[0] = async_work_group_copy(o, tile, 20, 0);
    events[1] = async_work_group_strided_copy(o + 20, tile, 20, 3, 0);
    wait_group_events(2, events);
}

kernel void atomics(global int *o, global long *wide, global float *real) {
    local uint counter;
    int me = get_global_id(0);
    if (get_local_id(0) == 0) counter = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    // The old values are 0 to 15 in some order.
    atomic_add(o, atomic_inc(&counter));
    atomic_sub(o + 1, me);
    atomic_dec(o + 2);
    atomic_min(o + 3, 5 - me);
    atomic_max((global uint *)o + 4, 5 - me);
    atomic_or(o + 5, 1 << me % 20);
    atomic_xor(o + 6, me * me);
    atomic_add(o + 7, atomic_cmpxchg(o + 8, 0, 9));
    atomic_add(o + 9, atomic_xchg(o + 10, 3));
    atomic_add(o + 11, (int)(2 * atomic_xchg(real, 1.5f)));
    atom_add(wide, (long)me << 33);
    atom_min(wide + 1, -((long)me << 33));
    atom_max((global ulong *)wide + 2, (ulong)(5L - me));
    atom_dec(wide + 3);
    atom_cmpxchg(wide + 4, 0L, LONG_MIN);
}
