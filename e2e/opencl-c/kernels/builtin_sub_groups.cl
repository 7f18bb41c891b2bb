// Sub-groups, in groups whose last one is short. Needs cl_khr_subgroups.
// flags: -cl-std=CL2.0
// Run: k(record[2048]) on 80 by 40
#pragma OPENCL EXTENSION cl_khr_subgroups : enable
#include "record.h"

// Drivers differ in the size of a sub-group, so each result is stated in terms of it.
kernel void k(global ulong *o) {
    int me = get_sub_group_local_id(), size = get_sub_group_size();
    CLAIM(get_sub_group_id() * get_max_sub_group_size() + me == get_local_id(0))
    CLAIM(get_num_sub_groups() == (get_local_size(0) - 1) / get_max_sub_group_size() + 1)
    CLAIM(sub_group_reduce_add(1) == size)
    CLAIM(sub_group_reduce_min(5.5f - me) == 6.5f - size)
    CLAIM(sub_group_reduce_max((ulong)me << 40) == (ulong)(size - 1) << 40)
    CLAIM(sub_group_broadcast(me * 0.5, 3) == 1.5)
    CLAIM(sub_group_scan_inclusive_add(me) == me * (me + 1) / 2)
    CLAIM(sub_group_scan_exclusive_add(me) == me * (me - 1) / 2)
    CLAIM(sub_group_scan_exclusive_min(-me) == (me ? 1 - me : INT_MAX))
    CLAIM(sub_group_scan_exclusive_max((float)me) == (me ? me - 1 : -INFINITY))
    sub_group_barrier(CLK_LOCAL_MEM_FENCE);
    CLAIM(sub_group_any(me == 2) * sub_group_all(me - size) != 0)
    CLAIM((sub_group_any(me == size) | sub_group_all(me)) == 0)
}
