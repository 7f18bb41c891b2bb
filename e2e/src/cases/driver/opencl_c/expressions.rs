//! Types, operators and built-in functions, one expression at a time.

use std::f64::consts::{E, PI};
use std::fmt::Write;

use cmdgraph::{In, InOut, Out, Source};
use half::f16;

use crate::harness::{Ctx, Outcome, cases};

cases! {
    once scalars_and_vectors ["SRC-4"];
    once integers ["SRC-4"];
    once conversions_loads_and_stores ["SRC-4"];
    once maths ["SRC-4"];
    once common_and_geometric ["SRC-4"];
    once doubles ["SRC-4"];
}

const X: f64 = 0.75;
const Y: f64 = 2.5;

/// The bits of each expression, after `store` has made a `ulong` of it.
fn evaluate<T>(ctx: &Ctx, store: &str, checks: &[(&str, T)]) -> Outcome<Vec<u64>> {
    let mut body = String::new();
    for (index, (expression, _)) in checks.iter().enumerate() {
        // Statements may come first.
        let (before, value) = expression.rsplit_once(';').unwrap_or(("", expression));
        writeln!(body, "{before}; out[{index}] = {};", store.replace('@', value))?;
    }
    let source = include_str!("expressions.cl").replace("// EXPRESSIONS", &body);
    type Evaluate = (Out<u64>, In<f32>, In<i32>, InOut<f16>);
    // SAFETY: the signature matches, and the expressions stay inside these buffers.
    let kernel =
        unsafe { super::program(ctx, Source::opencl_c(source))?.kernel::<Evaluate>("evaluate") }?;
    let device = &ctx.device;
    let (out, ints) = (device.zeros(checks.len())?, device.buffer_from(&[1, 7])?);
    let floats = device.buffer_from(&[X as f32, Y as f32, 1.0, 2.0, 3.0, 4.0])?;
    let halves =
        device.buffer_from(&[1.5, 2.0, 3.0, 4.0, 0.0, 0.0, 0.0, 0.0].map(f16::from_f32))?;
    ctx.queue.submit(kernel.launch(1, (&out, &floats, &ints, &halves)))?;
    Ok(ctx.queue.read(&out)?)
}

/// Reports every wrong expression at once.
fn assert_all<T: Copy + std::fmt::Debug>(
    checks: &[(&str, T)],
    results: impl Iterator<Item = T>,
    agree: impl Fn(T, T) -> bool,
) {
    let wrong = checks.iter().zip(results).filter(|((_, expected), got)| !agree(*got, *expected));
    let lines = wrong.map(|((text, expected), got)| format!("{text} is {got:?}, not {expected:?}"));
    assert_eq!(lines.collect::<Vec<_>>(), [""; 0]);
}

fn assert_exact(ctx: &Ctx, checks: &[(&str, i64)]) -> Outcome {
    let results = evaluate(ctx, "(ulong)(long)(@)", checks)?;
    assert_all(checks, results.into_iter().map(u64::cast_signed), |a, b| a == b);
    Ok(())
}

fn assert_close(ctx: &Ctx, tolerance: f64, checks: &[(&str, f64)]) -> Outcome {
    let results = evaluate(ctx, "as_uint((float)(@))", checks)?;
    let results = results.into_iter().map(|bits| f32::from_bits(bits as u32).into());
    assert_all(checks, results, |a, b| (a - b).abs() <= tolerance * b.abs());
    Ok(())
}

#[rustfmt::skip]
fn scalars_and_vectors(ctx: &Ctx) -> Outcome {
    assert_exact(ctx, &[
        ("sizeof(char) + sizeof(ushort) * 10 + sizeof(uint) * 100 + sizeof(long) * 1000", 8421),
        ("sizeof(float3) + sizeof(uchar8) + sizeof(long16)", 152),
        ("(char)(seven * 20)", -116),
        ("(long)INT_MAX + one", 1 << 31),
        ("UINT_MAX + one", 0),
        ("LONG_MAX - one", i64::MAX - 1),
        ("CHAR_MIN + SHRT_MAX + UCHAR_MAX", 32894),
        ("v.x + FLT_EPSILON > v.x && FLT_MAX * y == INFINITY", 1),
        ("PRIMES[one + 1] + twice(seven) + r.count", 26),
        ("fdigits((colour)(v.zw, 5, one))", 3451),
        ("fdigits(v.wzyx)", 4321),
        ("fdigits((float4)(v.odd, v.even))", 2413),
        ("fdigits((float4)(v.hi, v.s13))", 3424),
        ("fdigits(v * 2 + (float4)(1))", 3579),
        ("fdigits(9.0f - v)", 8765),
        ("fdigits(-v / -v.x)", 1234),
        ("w = v; w.xy = w.yx; w.hi += (float2)(2); fdigits(w)", 2156),
        ("w = v; w.s3 = 9; w.even = v.lo; w *= v.x; fdigits(w)", 1229),
        ("digits((int8)(PAIR(one), PAIR(5), n).lo)", 1256),
        ("(int16)(n, n * 2, n * 3, n * 4).sE", 12),
        ("int3 t = n.xyz * 2; t.z + t.x", 8),
        ("digits(n % 3 + (n >> 1) + (n & 1))", 2323),
        ("digits(~n ^ -1 | 8) - 9000", 1122),
        ("digits(n << 33)", 2468),
        ("digits(v > 2)", -11),
        ("digits(n == 2 || n == 4)", -101),
        ("digits(!(n - 1))", -1000),
        ("((uchar2)(200, 100) + (uchar)(seven * 10)).x", 14),
        ("fdigits(select(v, (float4)(0), v > 2))", 1200),
        ("select(3, 4, one) * 10 + select(3, 4, one - 1)", 43),
        ("bitselect(0xf0 * one, 0x0f, 0x3c)", 0xcc),
        ("any(n > 3) * 100 + all(n > 1) * 10 + all(n > 0)", 101),
        ("isnan(sqrt(-x)) * 100 + isinf(y / (x - x)) * 10 + isfinite(x)", 111),
        ("digits(isnan(sqrt(v - 2.5f)))", -1100),
        ("isnormal(x) * 100 + signbit(-x) * 10 + signbit(x)", 110),
        ("isless(x, y) * 100 + isequal(x, y) * 10 + isgreaterequal(y, x)", 101),
    ])
}

#[rustfmt::skip]
fn integers(ctx: &Ctx) -> Outcome {
    assert_exact(ctx, &[
        ("abs(-seven)", 7),
        ("abs(INT_MIN + one)", i32::MAX.into()),
        ("abs_diff(-seven, INT_MAX)", i64::from(i32::MAX) + 7),
        ("add_sat(INT_MAX, seven)", i32::MAX.into()),
        ("add_sat((uchar)250, (uchar)seven)", 255),
        ("add_sat(LONG_MIN, (long)-seven)", i64::MIN),
        ("sub_sat((uint)one, 7u)", 0),
        ("sub_sat((short)-32765, (short)seven)", -32768),
        ("hadd(INT_MAX, INT_MAX - one)", i64::from(i32::MAX) - 1),
        ("rhadd(seven, 2)", 5),
        ("hadd(-seven, 2)", -3),
        ("clz(seven)", 29),
        ("clz(one - 1)", 32),
        ("clz((uchar)seven)", 5),
        ("clz((long)seven)", 61),
        ("popcount(-seven)", 30),
        ("popcount((char)-seven)", 6),
        ("popcount((ulong)-one)", 64),
        ("rotate(0x80000001u, (uint)one)", 3),
        ("rotate((uchar)0x81, (uchar)(seven + 5))", 0x18),
        ("mul24(seven, -6)", -42),
        ("mad24(seven, 6, one)", 43),
        ("mul_hi(0x80000000u, (uint)seven)", 3),
        ("mul_hi(-seven, one)", -1),
        ("mul_hi(1UL << 63, (ulong)seven)", 3),
        ("mad_hi(0x80000000u, (uint)seven, 5u)", 8),
        ("min(-seven, one) + max(seven, one) * 10 + clamp(seven, 0, 5) * 100", 563),
        ("min((uint)-seven, 9u)", 9),
        ("digits(clamp(n, 2, 3))", 2233),
        ("digits(max(n, n.wzyx))", 4334),
        ("digits(convert_int4(abs(n - 3)))", 2101),
        ("digits(popcount(n))", 1121),
    ])
}

#[rustfmt::skip]
fn conversions_loads_and_stores(ctx: &Ctx) -> Outcome {
    assert_exact(ctx, &[
        ("as_uint(x)", 0x3f40_0000),
        ("as_float(0x40e00000 * one)", 7),
        ("as_uchar4(0x04030201 * one).w", 4),
        ("as_long(n.lo)", (2 << 32) + 1),
        ("convert_int(-y)", -2),
        ("convert_int_rte(y) * 10 + convert_int_rte(y + 1)", 24),
        ("convert_int_rtp(y) * 10 + convert_int_rtz(y)", 32),
        ("convert_int_rtn(-y)", -3),
        ("convert_uchar_sat(seven * 100)", 255),
        ("convert_uint_sat(-seven)", 0),
        ("convert_int_sat((uint)-seven)", i32::MAX.into()),
        ("convert_char_sat(-1e9f * y)", -128),
        ("convert_int_sat(1e20f * y)", i32::MAX.into()),
        ("convert_uchar_sat_rte(y + 1)", 4),
        ("convert_uchar(seven * 100)", 188),
        ("digits(convert_int4_rtp(v * x))", 1233),
        ("digits(convert_int4(convert_uchar4_sat(n - 3)))", 1),
        ("convert_float(seven) * 2", 14),
        ("vstore4(v, 1, list); vload2(3, list).y", 4),
        ("vstore3(v.zyx, 1, list); fdigits(vload4(0, list + 3))", 3213),
        ("vload3(1, floats).z", 4),
        ("vload8(0, list).s7", 4),
        ("vload_half(0, halves) * 10", 15),
        ("fdigits(vload_half4(0, halves))", 1234),
        ("vstore_half(x, 4, halves); ((global ushort*)halves)[4]", 0x3a00),
        ("vstore_half4(v * 2, 1, halves); fdigits(vload_half4(1, halves))", 2468),
    ])
}

#[rustfmt::skip]
fn maths(ctx: &Ctx) -> Outcome {
    assert_close(ctx, 1e-5, &[
        ("sin(x)", X.sin()), ("cos(x)", X.cos()), ("tan(x)", X.tan()),
        ("asin(x)", X.asin()), ("acos(x)", X.acos()), ("atan(y)", Y.atan()),
        ("atan2(x, -y)", X.atan2(-Y)),
        ("sinh(x)", X.sinh()), ("cosh(x)", X.cosh()), ("tanh(x)", X.tanh()),
        ("asinh(x)", X.asinh()), ("acosh(y)", Y.acosh()), ("atanh(x)", X.atanh()),
        ("sinpi(x)", (X * PI).sin()), ("cospi(x)", (X * PI).cos()), ("tanpi(x)", -1.0),
        ("asinpi(x)", X.asin() / PI), ("acospi(x)", X.acos() / PI), ("atanpi(x)", X.atan() / PI),
        ("atan2pi(x, y)", X.atan2(Y) / PI),
        ("exp(y)", Y.exp()), ("exp2(y)", Y.exp2()), ("exp10(x)", 10f64.powf(X)),
        ("expm1(x)", X.exp_m1()),
        ("log(y)", Y.ln()), ("log2(y)", Y.log2()), ("log10(y)", Y.log10()), ("log1p(x)", X.ln_1p()),
        ("sqrt(y)", Y.sqrt()), ("rsqrt(y)", 1.0 / Y.sqrt()), ("cbrt(-y)", -Y.cbrt()),
        ("hypot(x, y)", X.hypot(Y)),
        ("pow(y, x)", Y.powf(X)), ("powr(y, x)", Y.powf(X)), ("pown(-y, 3)", -Y.powi(3)),
        ("rootn(-y, 3)", -Y.cbrt()),
        ("erf(x)", 0.711_155_633_653_515), ("erfc(x)", 0.288_844_366_346_485),
        ("tgamma(y)", 0.75 * PI.sqrt()), ("lgamma(y)", (0.75 * PI.sqrt()).ln()),
        ("floor(-y)", -3.0), ("ceil(-y)", -2.0), ("trunc(-y)", -2.0), ("round(-y)", -3.0),
        ("rint(y)", 2.0), ("fabs(-y)", Y), ("copysign(y, -x)", -Y),
        ("fmod(y, x)", 0.25), ("remainder(y + 0.25f, x)", -0.25), ("fdim(y, x)", 1.75),
        ("fmin(x, NAN)", X), ("fmax(x, y)", Y), ("mad(x, y, 1.0f)", 2.875), ("fma(x, y, x)", 2.625),
        ("ldexp(x, seven)", 96.0), ("ilogb(y)", 1.0), ("logb(x)", -1.0),
        ("nextafter(x, y) - x", 0.5f64.powi(24)),
        ("frexp(y, &k)", 0.625), ("k", 2.0),
        ("sincos(x, &f)", X.sin()), ("f", X.cos()),
        ("fract(-x, &f)", 0.25), ("f", -1.0),
        ("modf(-y, &f)", -0.5), ("f", -2.0),
        ("exp(v).w", 4f64.exp()), ("pow(v, v).z", 27.0), ("fmax(v, y).y", Y),
        ("sincos(v, &w).y", 2f64.sin()), ("w.z", 3f64.cos()),
        ("M_PI_F * x", PI * X), ("M_E_F * x", E * X), ("M_SQRT2_F * x", 2f64.sqrt() * X),
    ])?;
    // Their accuracy is up to the device.
    assert_close(ctx, 1e-2, &[
        ("native_sin(x)", X.sin()), ("native_cos(x)", X.cos()), ("native_tan(x)", X.tan()),
        ("native_exp(y)", Y.exp()), ("native_exp2(y)", Y.exp2()), ("native_log(y)", Y.ln()),
        ("native_log2(y)", Y.log2()), ("native_sqrt(y)", Y.sqrt()), ("native_recip(y)", 0.4),
        ("native_rsqrt(v).w", 0.5), ("native_divide(x, y)", 0.3), ("native_powr(y, x)", Y.powf(X)),
        ("half_exp(y)", Y.exp()), ("half_sqrt(y)", Y.sqrt()), ("half_divide(x, y)", 0.3),
        ("fast_length(v)", 30f64.sqrt()), ("fast_distance(v, v.wzyx)", 20f64.sqrt()),
        ("fast_normalize(v.zw).x", 0.6),
    ])
}

#[rustfmt::skip]
fn common_and_geometric(ctx: &Ctx) -> Outcome {
    assert_close(ctx, 1e-5, &[
        ("min(x, y)", X), ("max(v, y).x", Y), ("clamp(y, 0.0f, x)", X), ("clamp(v, x, y).w", Y),
        ("mix(x, y, 0.25f)", 1.1875), ("mix(v, v.wzyx, x).x", 3.25),
        ("step(x, y)", 1.0), ("step(y, v).y", 0.0),
        ("smoothstep(0.0f, 1.0f, x)", 0.84375), ("smoothstep(x, y, v).w", 1.0),
        ("sign(-y)", -1.0), ("sign(x - x)", 0.0),
        ("degrees(x)", X.to_degrees()), ("radians(y)", Y.to_radians()),
        ("dot(v, v.wzyx)", 20.0), ("dot(x, y)", X * Y), ("dot(v.xyz, v.xyz)", 14.0),
        ("cross(v.xyz, v.wzy).x", -5.0), ("cross(v, v.wzyx).y", 10.0), ("cross(v, v.wzyx).w", 0.0),
        ("length(v.zw)", 5.0), ("length(-y)", Y), ("distance(v, v.wzyx)", 20f64.sqrt()),
        ("normalize(v).z", 3.0 / 30f64.sqrt()), ("r.weight", Y),
    ])
}

#[rustfmt::skip]
fn doubles(ctx: &Ctx) -> Outcome {
    super::optional::require_doubles(ctx)?;
    let checks = [
        ("(double)x / 7", X / 7.0), ("sin((double)x)", X.sin()), ("pow((double)y, 0.1)", Y.powf(0.1)),
        ("M_PI * x", PI * X), ("length(convert_double4(v))", 30f64.sqrt()),
        ("rsqrt((double2)(x, y)).y", 1.0 / Y.sqrt()), ("one + DBL_EPSILON - one", f64::EPSILON),
        ("convert_double(convert_long_rtn(-1e15 * y - 0.5))", -2.5e15 - 1.0),
    ];
    let results = evaluate(ctx, "as_ulong((double)(@))", &checks)?.into_iter().map(f64::from_bits);
    assert_all(&checks, results, |a, b| (a - b).abs() <= 1e-13 * b.abs());
    Ok(())
}
