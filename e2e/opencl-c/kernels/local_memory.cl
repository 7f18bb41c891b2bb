// Local variables and local parameters are shared by a group, and barriers order their use.
// Run: k(int[64], local[16]) on 8 by 4
// Right: o = {41, 32, 23, 14, 85, 76, 67, 58}
kernel void k(global int *o, local int *passed) {
    local int declared[4];
    int me = get_local_id(0);
    declared[me] = get_global_id(0) + 1;
    barrier(CLK_LOCAL_MEM_FENCE);
    passed[me] = declared[3 - me] * 10;
    barrier(CLK_LOCAL_MEM_FENCE);
    o[get_global_id(0)] = passed[me] + declared[me];
}
