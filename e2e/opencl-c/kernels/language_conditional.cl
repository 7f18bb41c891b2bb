// The arms of `?:`: a bool beside a vector, and built-in functions with no result.
// Right: o = {1, 7, 7}
kernel void k(global int *o) {
    bool yes = !o[63];
    o[0] = (o[63] ? (int4)(5) : yes).y;
    yes ? vstore2((int2)(7), 0, o + 1) : mem_fence(CLK_GLOBAL_MEM_FENCE);
    yes ? mem_fence(CLK_LOCAL_MEM_FENCE) : mem_fence(CLK_GLOBAL_MEM_FENCE);
}
