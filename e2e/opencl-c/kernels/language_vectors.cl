// Literals, swizzles, widening, and conditions on vectors.
// Right: o = {1234, 4444, -1111, 1934, 2143, 7, 4, 1221, 5634, 1245, 8, 2345, 9, 1212}
typedef int quad __attribute__((ext_vector_type(4)));
typedef struct { int lo, xy; int2 v; } pair;
int digits(int4 n) { return n.x * 1000 + n.y * 100 + n.z * 10 + n.w; }
kernel void k(global int *o) {
    quad v = (quad)(1, (int2)(2, 3), 4), w = v;
    bool yes = o[63] == 0;
    o[0] = digits(v);
    o[1] = digits((int4)((1, 2, 3, 4)));
    o[2] = digits((int4)yes);
    w.lo.y = 9;
    o[3] = digits(w);
    w = v;
    w.wzyx.lo = v.zw;
    w.xy = w.yx;
    o[4] = digits(w);
    pair p = {3, 4};
    o[5] = p.lo + p.xy + p.v.lo;
    o[6] = vec_step(float3);
    o[7] = digits(v < 3 ? v : 5 - v);
    volatile int4 held = v;
    held.xy += 4;
    o[8] = digits(held);
    w = v;
    w.hi++;
    o[9] = digits(w);
    o[10] = sizeof((short4)(1) < (short4)(2));
    held = v;
    held += 1;
    o[11] = digits(held);
    o[12] = max(v, 9).hi.S0;
    o[13] = digits(isnan((float4)(NAN, 0, NAN, 0)) ? 1 : 2);
}
