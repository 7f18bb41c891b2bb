// Constants that are computed from others, and literals beyond their type's range.
// Wrong on NVIDIA: not a compile-time constant (it refuses these initialisers)
// Right: o = {5, 8, -5, 12, 1, 1, 1, 1}
constant float base = 2.5f;
constant float twice = base * 2;
constant float4 scaled = (float4)(1, 2, 3, 4) * 2.0f;
constant float2 negated = -(float2)(base, twice);
constant int2 shifted = (int2)(1, 3) << 2;
constant float huge = 1e40f;
kernel void k(global int *o) {
    constant float *p = &twice;
    o[0] = p[o[63]];
    o[1] = scaled.w;
    o[2] = negated.y;
    o[3] = shifted.y;
    o[4] = huge > FLT_MAX;
    o[5] = 1e-50f == 0;
    o[6] = 1e400 > DBL_MAX;
    o[7] = 1e-400 == 0;
}
