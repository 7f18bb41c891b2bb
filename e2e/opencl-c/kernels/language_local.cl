// An address space belongs to the object that has it, however it is spelled.
// Run: k(int[64], local[16]) on 4 by 4
// Right: o = {440, 331, 222, 113}
#define SHARED __local
typedef SHARED int cell;
typedef cell *cells;
__attribute__((reqd_work_group_size(2 * 2, 1, 1))) kernel void k(global int *o, cells passed) {
    int me = get_local_id(0);
    cell *mine, grid[2][2], (*rows)[2] = grid;
    mine = &rows[me / 2][me % 2];
    *mine = (me + 1) * 100;
    passed[me] = (me + 1) * 10;
    barrier(CLK_LOCAL_MEM_FENCE);
    o[me] = ((cells)grid)[3 - me] + passed[3 - me] + (mine - grid[0]);
}
