//! What the passes decide, on small kernels. That the results compute the same is checked by running
//! them, in `e2e/ptx-interpreter`.

use cmdgraph_adapter::Geometry;

use super::*;

const RECIPE: Recipe = Recipe {
    unroll: true,
    trigger: Trigger::First,
    early_words: 32,
    prompt_words: 32,
    registers: None,
};

/// A kernel with `out`, `in` and `n` in registers, the item in `%i`, and `in + 4 * i` in `%at`.
fn module(body: &str) -> String {
    format!(
        ".version 8.0\n.target sm_90\n.address_size 64\n.global .u32 counter;
        .entry k(.param .u64 out, .param .u64 in, .param .u32 n) {{
            .reg .b64 %out, %in, %at; .reg .b32 %n, %i, %r<4>; .reg .f32 %f<4>; .reg .pred %p;
            ld.param.u64 %out, [out]; ld.param.u64 %in, [in]; ld.param.u32 %n, [n];
            mov.u32 %i, %tid.x; mad.wide.u32 %at, %i, 4, %in;
            {body}
        }}"
    )
}

fn memory(bytes: u64, stability: Stability) -> ArgFact {
    ArgFact::Memory { bytes, stability }
}

/// Specialises for one group of 32 items, where `in` has 128 words.
fn specialized(body: &str, input: Stability, n: Option<u32>) -> Result<Output, String> {
    specialized_module(&module(body), input, n)
}

fn specialized_module(text: &str, input: Stability, n: Option<u32>) -> Result<Output, String> {
    let n = n.map_or(ArgFact::Unknown, |n| ArgFact::Value(n.to_le_bytes()[..].into()));
    let facts = Facts {
        geometry: Geometry { dimensions: 1, groups: [1; 3], local: [32, 1, 1], offset: [0; 3] },
        args: vec![memory(512, Stability::Changing), memory(512, input), n],
        likely: Vec::new(),
    };
    specialize(text, "k", &facts, RECIPE, true)
}

fn changes(body: &str) -> Changes {
    specialized(body, Stability::Constant, Some(96)).unwrap().changes
}

const SUM: &str = "mov.u32 %r0, 0;
    again: ld.global.nc.u32 %r1, [%at]; add.u32 %r0, %r0, %r1; add.u64 %at, %at, 128;
    add.u32 %i, %i, 32; setp.lt.u32 %p, %i, %n; @%p bra again; st.global.u32 [%out], %r0;";

#[test]
fn loads_move_as_far_as_their_bytes_allow() {
    use Stability::*;
    for (input, early, prompt) in [(Constant, 3, 0), (Settled, 0, 3), (Changing, 0, 0)] {
        let Output { text, changes, assumed, .. } = specialized(SUM, input, Some(96)).unwrap();
        assert_eq!(
            (changes.unrolled_loops, changes.early_loads, changes.prompt_loads),
            (1, early, prompt)
        );
        let (above, _) = text.split_once("griddepcontrol.wait").unwrap();
        assert_eq!(above.matches("ld.global").count(), early as usize, "{text}");
        assert!(!text.contains(".nc") && !text.contains("bra"), "{text}");
        assert_eq!(assumed.args[1], memory(if input == Changing { 0 } else { 384 }, input));
    }
}

#[test]
fn a_loop_that_the_launch_does_not_decide_stays() {
    for n in [None, Some(1 << 20)] {
        let Changes { unrolled_loops, kept_loops, early_loads, .. } =
            specialized(SUM, Stability::Constant, n).unwrap().changes;
        assert_eq!((unrolled_loops, kept_loops, early_loads), (0, 1, 0));
    }
}

#[test]
fn a_branch_is_dropped_only_if_every_item_agrees() {
    for (limit, dropped) in [(0, 1), (1, 0), (31, 0), (32, 1)] {
        let body = format!("setp.lt.u32 %p, %i, {limit}; @%p bra end; st.u32 [%out], 1; end:");
        assert_eq!(changes(&body).dropped_branches, dropped, "{limit}");
    }
}

#[test]
fn ordered_loads_and_loads_that_depend_on_data_stay() {
    let test = "ld.global.u32 %r0, [%out]; setp.eq.u32 %p, %r0, 0;";
    for (body, early) in [
        ("ld.volatile.global.u32 %r0, [%at];".to_owned(), 0),
        ("ld.acquire.gpu.global.u32 %r0, [%at];".to_owned(), 0),
        ("ld.global.cv.u32 %r0, [%at];".to_owned(), 0),
        ("ld.global.u32 %r0, [%at+512];".to_owned(), 0),
        (format!("{test} mad.wide.u32 %at, %r0, 4, %in; ld.global.u32 %r1, [%at];"), 0),
        (format!("{test} @%p ld.global.u32 %r1, [%at];"), 0),
        (format!("{test} @%p ret; ld.global.u32 %r1, [%at];"), 0),
        (format!("{test} @%p bra on; st.global.u32 [%out], 1; on: ld.global.u32 %r1, [%at];"), 1),
    ] {
        assert_eq!(changes(&body).early_loads, early, "{body}");
    }
}

#[test]
fn an_address_that_is_not_proved_is_tested_by_each_item() {
    let body = "mad.wide.u32 %at, %n, 4, %at; ld.global.u32 %r0, [%at];";
    let Output { text, assumed, .. } = specialized(body, Stability::Constant, None).unwrap();
    assert!(text.contains("setp.le.u64") && text.matches("ld.global").count() == 2, "{text}");
    assert_eq!(assumed.args[1..], [memory(512, Stability::Constant), ArgFact::Unknown]);
}

#[test]
fn a_multiply_and_an_add_that_could_meet_keep_the_shape() {
    let product = "ld.global.v2.f32 {%f0, %f1}, [%out]; mul.f32 %f2, %f0, %f1;";
    for (rest, is_kept) in [
        ("add.f32 %f3, %f2, %f0;", false),
        ("setp.eq.u32 %p, %n, 0; @%p ret; add.rn.f32 %f3, %f2, %f0;", false),
        ("setp.eq.u32 %p, %n, 0; @%p ret; add.f32 %f3, %f2, %f0;", true),
        ("add.f32 %f3, %f2, %f0; add.f32 %f3, %f2, %f3;", true),
        ("add.f32 %f3, %f2, %f0; ex2.approx.f32 %f1, %f2;", true),
        ("neg.f32 %f2, %f2; add.f32 %f3, %f2, %f0;", true),
    ] {
        let Changes { not_unrolled, dropped_branches, .. } = changes(&format!("{product} {rest}"));
        assert_eq!(not_unrolled.is_some(), is_kept, "{rest}");
        assert!(!is_kept || dropped_branches == 0);
    }
}

#[test]
fn a_product_that_is_also_stored_stays_unfused_when_the_store_is_dropped() {
    let body = "mul.f32 %f2, %f0, %f1; add.f32 %f3, %f2, %f0; st.global.f32 [%out], %f3;
        setp.eq.u32 %p, %n, 0; @%p st.global.f32 [%out+4], %f2;";
    let text = specialized(body, Stability::Constant, Some(1)).unwrap().text;
    assert!(text.contains("mul.rn.f32") && text.matches("st.global").count() == 1, "{text}");
}

#[test]
fn a_loop_whose_fused_product_never_changes_is_not_unrolled() {
    for (step, unrolled) in [("add.u64 %at, %at, 128;", 1), ("", 0)] {
        let body = format!(
            "again: ld.global.f32 %f0, [%at]; mul.f32 %f1, %f0, %f0; add.f32 %f2, %f2, %f1; {step}
            add.u32 %i, %i, 32; setp.lt.u32 %p, %i, %n; @%p bra again; st.global.f32 [%out], %f2;"
        );
        assert_eq!(changes(&body).unrolled_loops, unrolled, "{step}");
    }
}

#[test]
fn no_guard_comes_between_a_multiply_and_its_add() {
    let body = "mad.wide.u32 %at, %n, 4, %at; mul.f32 %f2, %f0, %f1; ld.global.f32 %f0, [%at];";
    for (add, early) in [("add.rn.f32", 1), ("add.f32", 0)] {
        let output =
            specialized(&format!("{body} {add} %f3, %f2, %f0;"), Stability::Constant, None);
        assert_eq!(output.unwrap().changes.early_loads, early, "{add}");
    }
}

#[test]
fn a_group_is_never_given_more_registers_than_it_can_have() {
    let bound = |items, wanted| module::register_bound([items, 1, 1], wanted);
    assert_eq!([bound(256, None), bound(512, None)], ["", ".maxntid 512, 1, 1\n"]);
    assert_eq!([bound(64, Some(128)), bound(800, Some(128))], [".maxnreg 128\n", ".maxnreg 72\n"]);
}

#[test]
fn only_an_input_that_becomes_a_constant_is_shielded() {
    for (input, is_shielded) in [
        ("cvt.rn.f32.u32 %f0, %n;", true),
        ("ld.global.f32 %f0, [%at];", false),
        ("mov.f32 %f0, 0f40400000;", false),
    ] {
        let body = format!("{input} ex2.approx.f32 %f1, %f0;");
        let text = specialized(&body, Stability::Constant, Some(3)).unwrap().text;
        assert_eq!(text.contains("%dynamic_smem_size"), is_shielded, "{text}");
    }
}

#[test]
fn what_is_not_known_is_refused_by_name() {
    for (body, reason) in [
        ("novel.op %r0;", "`novel.op`"),
        ("activemask.b32 %r0;", "`activemask.b32`"),
        ("griddepcontrol.wait;", "`griddepcontrol.wait`"),
        ("ld.global .nc .u32 %r0, [%at];", "not understood"),
        ("mov.u32 %r0, %r1.x;", "not understood"),
        ("ld.global.u32 %r0, [counter];", "`counter`"),
        ("@%p bra b; a: st.u32 [%out], 1; b: @%p bra a;", "middle of a loop"),
    ] {
        let refusal = specialized(body, Stability::Constant, None).err().unwrap_or_default();
        assert!(refusal.contains(reason), "{body}: {refusal}");
    }
}

/// Specialises a kernel that has `items` before it in its module.
fn specialized_beside(items: &str, body: &str) -> Result<Output, String> {
    let text = module(body).replace(".entry k", &format!("{items}\n.entry k"));
    specialized_module(&text, Stability::Constant, Some(96))
}

#[test]
fn an_address_that_belongs_to_one_module_is_refused() {
    let items = ".global .v2 .u32 pair; .func leaf() { ret; }
        .func dispatch(.param .b64 target) {
            .reg .b64 %to; ld.param.b64 %to, [target];
            shape: .callprototype ()_ (); call %to, (), shape; ret;
        }";
    assert!(specialized_beside(items, "call leaf, ();").is_ok());
    for (body, reason) in [
        ("mov.u64 %at, leaf; st.global.u64 [%out], %at;", "address of a function"),
        (
            "{ .param .b64 to; st.param.b64 [to], %at; call dispatch, (to); }",
            "address of a function",
        ),
        ("ld.global.u32 %r0, [pair.y];", "`pair`"),
    ] {
        let refusal = specialized_beside(items, body).err().unwrap_or_default();
        assert!(refusal.contains(reason), "{body}: {refusal}");
    }
}

// Rules: SPEC-3
#[test]
fn no_load_moves_in_a_kernel_that_may_wait_for_a_flag() {
    let helper = ".func poll(.param .b64 flag) {
        .reg .b64 %flag; .reg .b32 %seen; ld.param.b64 %flag, [flag];
        ld.acquire.sys.u32 %seen, [%flag]; ret;
    }";
    for (poll, moved) in [
        ("ld.acquire.sys.global.u32 %r0, [%out];", 0),
        ("ld.volatile.u32 %r0, [%out];", 0),
        ("ld.relaxed.gpu.global.u32 %r0, [%out];", 0),
        ("ld.global.cv.u32 %r0, [%out];", 0),
        ("atom.global.add.u32 %r0, [%out], 0;", 0),
        ("{ .param .b64 at; st.param.b64 [at], %out; call poll, (at); }", 0),
        // These learn nothing from outside the group.
        ("ld.volatile.shared.u32 %r0, [%n];", 1),
        ("atom.global.add.u32 %r2, [%out], 1;", 1),
    ] {
        let body = format!(
            "spin: {poll} setp.eq.u32 %p, %r0, 0; @%p bra spin;
            ld.global.u32 %r1, [%at]; st.global.u32 [%out+4], %r1;"
        );
        let changes = specialized_beside(helper, &body).unwrap().changes;
        assert_eq!(changes.early_loads + changes.prompt_loads, moved, "{poll}");
    }
}

#[test]
fn no_new_constant_reaches_a_helper_that_could_round_differently() {
    let body =
        "cvt.rn.f32.u32 %f0, %n; { .param .f32 x; st.param.f32 [x], %f0; call helper, (x); }";
    for (work, is_kept) in [
        ("rcp.approx.f32 %x, %x;", true),
        ("mul.f32 %x, %x, %x;", true),
        ("add.f32 %x, %x, %x;", true),
        ("mul.rn.f32 %x, %x, %x;", false),
    ] {
        let helper = format!(
            ".func helper(.param .f32 input) {{ .reg .f32 %x; ld.param.f32 %x, [input]; {work} }}"
        );
        let Output { text, changes, .. } = specialized_beside(&helper, body).unwrap();
        assert_eq!(changes.not_unrolled.is_some(), is_kept, "{work}");
        assert_eq!(text.contains("[n]"), is_kept, "{work}: {text}");
    }
}

/// Specialises where `in` is a table that probably starts with 7.
fn specialized_with_table(body: &str) -> Output {
    let facts = Facts {
        geometry: Geometry { dimensions: 1, groups: [1; 3], local: [32, 1, 1], offset: [0; 3] },
        args: vec![
            memory(512, Stability::Changing),
            memory(4, Stability::Constant),
            ArgFact::Unknown,
        ],
        likely: vec![(1, 7u32.to_le_bytes().into())],
    };
    specialize(&module(body), "k", &facts, RECIPE, true).unwrap()
}

#[test]
fn a_word_of_a_folded_table_is_shielded() {
    for (input, is_shielded) in [
        ("ld.global.u32 %r0, [%in]; cvt.rn.f32.u32 %f0, %r0;", true),
        ("ld.global.f32 %f0, [%in];", false),
    ] {
        let Output { text, changes, .. } =
            specialized_with_table(&format!("{input} rcp.approx.f32 %f1, %f0;"));
        assert_eq!(changes.folded_words, u32::from(is_shielded));
        assert_eq!(text.contains("%dynamic_smem_size"), is_shielded, "{text}");
    }
}

// Rules: SPEC-3
#[test]
fn no_table_is_folded_in_a_kernel_that_may_wait_for_a_flag() {
    for (load, folded) in [("ld.acquire.sys", 0), ("ld", 1)] {
        let body = format!(
            "spin: {load}.u32 %r0, [%out]; setp.eq.u32 %p, %r0, 0; @%p bra spin;
            ld.global.u32 %r1, [%in]; st.global.u32 [%out+4], %r1;"
        );
        assert_eq!(specialized_with_table(&body).changes.folded_words, folded, "{load}");
    }
}

#[test]
fn a_kernel_with_any_word_missing_is_survived() {
    let words: Vec<&str> = SUM.split(' ').collect();
    let without = |gap| [&words[..gap], &words[gap + 1..]].concat().join(" ");
    let is_accepted =
        |gap: &usize| specialized(&without(*gap), Stability::Constant, Some(96)).is_ok();
    assert!((0..words.len()).filter(is_accepted).count() < words.len());
}
