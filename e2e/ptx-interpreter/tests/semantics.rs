//! The interpreter itself, on values that are worked out from the PTX manual.

use cmdgraph_ptx_interpreter::{Launch, Module, run};

/// Runs `body` on `threads` threads, and returns what each left in `r`.
fn results(body: &str, threads: u32) -> Result<Vec<u32>, String> {
    let text = format!(
        ".func (.param .b32 sum) plus(.param .b32 x, .param .b32 y) {{
            .reg .b32 a, b; ld.param.b32 a, [x]; ld.param.b32 b, [y];
            add.s32 a, a, b; st.param.b32 [sum], a; ret;
        }}
        .const .b8 table[4] = {{1, 2, 3, 255}};
        .entry k(.param .u64 out) {{
            .reg .b32 r, t, u; .reg .b64 m, d; .reg .b16 h; .reg .pred p, q;
            .shared .align 4 .b8 tile[16];
            ld.param.u64 m, [out]; mov.u32 t, %tid.x; mad.wide.u32 m, t, 4, m;
            {body};
            st.global.u32 [m], r;
        }}"
    );
    let mut launch = Launch::new([1; 3], [threads, 1, 1]);
    launch.buffer(&mut fastrand::Rng::with_seed(0), vec![0; 4 * threads as usize]);
    let outcome = run(&Module::parse(&text)?, "k", &launch, None)?;
    Ok(outcome.memory[0].as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect())
}

#[test]
fn instructions_give_the_values_of_the_manual() {
    for (body, expected) in [
        ("mul.hi.s32 r, -2, 3", u32::MAX),
        ("mul.hi.u32 r, -2, 3", 2),
        ("mul.hi.u64 d, -1, -1; cvt.u32.u64 r, d", u32::MAX - 1),
        ("mul.wide.s16 r, -2, 3", -6i32 as u32),
        ("mad.wide.u32 d, -1, 2, 2; mov.b64 {_, r}, d", 2),
        ("rem.s32 r, -7, 2", u32::MAX),
        ("div.s32 r, -7, 2", -3i32 as u32),
        ("shr.s32 r, -8, 40", u32::MAX),
        ("shl.b32 r, 1, 32", 0),
        ("add.sat.s32 r, 0x7fffffff, 1", 0x7fff_ffff),
        ("bfe.s32 r, 0xf0, 4, 4", u32::MAX),
        ("bfe.u32 r, 0xf0000000, 30, 8", 3),
        ("bfi.b32 r, 0xab, 0xffff, 4, 8", 0xfabf),
        ("prmt.b32 r, 0x83020100, 0x07060504, 0xb704", 0xff07_0004),
        ("shf.l.wrap.b32 r, 0x80000000, 1, 33", 3),
        ("shf.r.clamp.b32 r, 5, 9, 33", 9),
        ("lop3.b32 r, 0xf0, 0xcc, 0xaa, 0x1a", 0x1a),
        ("bfind.s32 r, -2", 0),
        ("clz.b32 r, 1", 31),
        ("mov.b32 u, 0x180; cvt.s32.s8 r, u", -128i32 as u32),
        ("mov.b32 u, -5; cvt.sat.u8.s32 r, u", 0),
        ("mov.b16 h, 7; mov.b32 r, {h, h}", 0x7_0007),
        ("setp.lt.s32 p, -1, 0; setp.lt.and.u32 p|q, -1, 0, p; selp.b32 r, 1, 2, q", 1),
        ("setp.neu.f32 p, 0f7FC00000, 0f00000000; selp.b32 r, 1, 2, p", 1),
        ("fma.rn.f32 r, 0f40000000, 0f40400000, 0f3F800000", 7f32.to_bits()),
        ("add.rp.f32 r, 0f3F800000, 0f30000000", 1f32.to_bits() + 1),
        ("cvt.rmi.s32.f32 r, 0fBFC00000", -2i32 as u32),
        ("cvt.rn.f16.f32 h, 0f3FC00000; cvt.u32.u16 r, h", 0x3e00),
        ("ld.const.s8 r, [table+3]", u32::MAX),
        ("mov.b32 r, 1; { .reg .b32 r; mov.b32 r, 2; }", 1),
        ("atom.global.add.u32 u, [m], 5; atom.inc.u32 r, [m], 9", 5),
        ("mov.pred p, 0; and.pred p, p, q; selp.b32 r, u, 4, p", 4),
        (
            "{ .param .b32 a; .param .b32 c; st.param.b32 [a], 21; call.uni (c), plus, (a, a);
               ld.param.b32 r, [c]; }",
            42,
        ),
    ] {
        assert_eq!(results(body, 1), Ok(vec![expected]), "{body}");
    }
}

#[test]
fn threads_meet() {
    for (body, expected) in [
        ("shfl.sync.bfly.b32 r, t, 1, 31, -1", [1, 0, 3, 2]),
        ("shfl.sync.up.b32 r, t, 1, 0, -1", [0, 0, 1, 2]),
        ("shfl.sync.down.b32 r, t, 1, 0x1e1f, -1", [1, 1, 3, 3]),
        ("setp.gt.u32 p, t, 1; vote.sync.ballot.b32 r, p, -1", [12; 4]),
        ("setp.gt.u32 p, t, 0; bar.red.popc.u32 r, 0, p", [3; 4]),
        ("st.shared.u32 [tile], t; bar.sync 0; ld.shared.u32 r, [tile]", [3; 4]),
    ] {
        assert_eq!(results(body, 4), Ok(expected.to_vec()), "{body}");
    }
}

#[test]
fn faults_are_errors() {
    for (body, expected) in [
        ("ld.global.u32 r, [m+8]", "out of bounds"),
        ("ld.global.u32 r, [m+2]", "misaligned"),
        ("ld.shared.u32 r, [m]", "out of bounds"),
        ("add.u32 r, u, 1", "stored value is undefined"),
        ("ld.shared.u32 r, [tile]", "stored value is undefined"),
        ("ld.global.u32 r, [d]", "address is undefined"),
        ("@p bra L; L: mov.u32 r, 0", "guard is undefined"),
        ("setp.eq.u32 p, t, 0; @p bar.sync 0; @!p bar.sync 0", "a warp is split"),
        ("setp.eq.u32 p, t, 0; @p bar.sync 0; bar.warp.sync 3", "deadlock"),
        ("mov.u32 r, missing", "not declared"),
        ("frobnicate.u32 r", "lacks"),
    ] {
        let error = results(body, 2).expect_err(body);
        assert!(error.contains(expected), "{body}: {error}");
    }
}
