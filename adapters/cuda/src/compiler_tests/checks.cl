// Each check is on constants, so the compiler folds a true one away and keeps a false one's line.
#define CHECK(x) if (!(x)) asm volatile("// failed: line %0" ::"n"(__LINE__));
#define SAME(a, b) CHECK(all((a) == (b)))
#define VECTOR(T, N) T##N
#define ONES (float4)(1, 1, 1, 1)
#define PAIR(x) (int2)(x, x + 1)

typedef float4 colour;
typedef struct { int zw; float x; } record;

float norm(float4 v) { return dot(v, v); }

kernel void checks(void) {
    CHECK(sizeof(float3) == 16 && sizeof(uchar8) == 8 && sizeof(double16) == 128)

    float4 v = (float4)(1, 2.0, 3.0f, 4);
    CHECK(v.x == 1 && v.s1 == 2 && v.z == 3 && v.w == 4 && norm(v) == 30)
    SAME((colour)(1, 2, 3, 4), v)
    SAME((VECTOR(float, 4))(v.xy, 3, 4), v)
    SAME(v * 2 + ONES, (float4)(3, 5, 7, 9))
    SAME(1.0f - v, -(float4)(0, 1, 2, 3))
    SAME(v.wzyx.lo, (float2)(4, 3))
    SAME(v.odd, v.s13)
    CHECK(v.hi.hi == 4 && (int8)(PAIR(1), PAIR(3), (int4)(9)).hi.s0 == 9)
    v.xy = v.yx;
    v.hi += (float2)(10);
    SAME(v, (float4)(2, 1, 13, 14))
    SAME(v > 2, (int4)(0, 0, -1, -1))
    SAME(select(v, (float4)(0), v > 2), (float4)(2, 1, 0, 0))
    SAME(clamp(v, 2.0f, 13.0f), (float4)(2, 2, 13, 13))
    SAME(fmax(v, 3.0f), (float4)(3, 3, 13, 14))
    SAME(mix(v, ONES, 1.0f), ONES)
    SAME(cross((float3)(1, 0, 0), (float3)(0, 1, 0)), (float3)(0, 0, 1))
    SAME((uint2)(1, 2) << 33, (uint2)(2, 4))
    SAME(max((uchar2)(1, 9), 5), (uchar2)(5, 9))

    record r = {7, 1};
    int class = r.zw, new = 1;
    CHECK(class + new == 8)

    CHECK(as_uint(1.0f) == 0x3f800000 && as_uchar4(0x04030201).w == 4)
    CHECK(convert_uchar_sat(300) == 255 && convert_uint_sat(-1) == 0 && convert_char_sat(-1e9f) == -128)
    CHECK(abs(-3) == 3 && abs_diff(-2, 5) == 7 && hadd(INT_MAX, INT_MAX) == INT_MAX)
    CHECK(add_sat(INT_MAX, 1) == INT_MAX && sub_sat(1u, 2u) == 0 && add_sat((uchar)200, 100) == 255)
    CHECK(add_sat((uchar)1, 1000) == 255 && sub_sat((char)1, 1000) == -128)
    CHECK(rotate(0x80000001u, 1u) == 3 && rotate((uchar)0x81, 4) == 0x18)
    CHECK(mul_hi(0x80000000u, 4u) == 2 && mul_hi(-1, 1) == -1 && mad24(2, 3, 4) == 10)
    CHECK(min(-1, 2) == -1 && clamp(9, 0, 5) == 5 && select(1, 2, 1) == 2 && bitselect(0xf0, 0x0f, 0x3c) == 0xcc)
    CHECK(step(1.0f, 2.0f) == 1 && sign(-3.0f) == -1 && mad(2.0f, 3.0f, 1.0f) == 7)
    CHECK(smoothstep(0.0f, 2.0f, 1.0f) == 0.5f && signbit(-0.0f) == 1)
    SAME(isnan((float2)(NAN, 1)), (int2)(-1, 0))

    int list[6] = {0, 1, 2, 3, 4, 5};
    vstore2(vload3(1, list).zx, 0, list);
    CHECK(list[0] == 5 && list[1] == 3)
}
