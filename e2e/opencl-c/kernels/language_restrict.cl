// An item sees another's write after a barrier, also through a restricted pointer.
// Run: k(int[64], int[64]) on 4 by 4
// Right: o = {5, 5, 5, 5}
kernel void k(global int *restrict o, global int *restrict shared) {
    int me = get_local_id(0), before = shared[0];
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (me == 1) shared[me - 1] = 5;
    barrier(CLK_GLOBAL_MEM_FENCE);
    o[me] = before + shared[0];
}
