// printf takes vectors, evaluates each argument once, and succeeds. NVIDIA's returns more than 0.
// Right: o = {0, 1}
kernel void k(global int *o) {
    o[0] = 0 > printf("%v2hld %4.1v2hlf %v2hhx %s 100%%\n", (int2)(o[1]++), (float2)(1, 2), (uchar2)(255), "end");
}
