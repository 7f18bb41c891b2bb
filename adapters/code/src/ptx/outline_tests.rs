use super::*;

const HEADER: &str = ".version 8.0\n.target sm_90\n.address_size 64\n";
const TABLE: &str = ".global .align 4 .u32 g[2] = {1, 2};";
const READ: &str = "mov.u64 %a, g; add.s64 %b, %a, %i; ld.global.nc.u32 %r, [%b+4];";

fn outline(text: &str) -> Outline {
    Outline::new(&Ptx::parse(text).unwrap()).unwrap()
}

/// Which of `user`, whose body is given, and of an `idle` kernel beside it are opaque.
fn opaque(items: &str, body: &str) -> String {
    let outline = outline(&format!("{items} .entry user() {{ {body} }} .entry idle() {{ ret; }}"));
    let mut names = Vec::from_iter(outline.opaque_kernels());
    names.sort_unstable();
    names.join(" ")
}

#[test]
fn a_constant_table_makes_no_kernel_opaque() {
    assert_eq!(opaque(TABLE, READ), "");
    assert_eq!(opaque(TABLE, &format!("{READ} st.global.u32 [%o], %r;")), "");
    assert_eq!(opaque(".const .u32 g[2];", "ld.const.u32 %r, [g];"), "");
    assert_eq!(opaque(".global .u32 unused;", "ret;"), "");
    assert_eq!(opaque(".global .b8 $str[1];", "mov.u64 %a, $str; st.param.b64 [p], %a;"), "");
    assert_eq!(opaque(".entry k(.param .u64 .ptr .global .align 4 g) { ret; }", "ret;"), "");
}

#[test]
fn a_global_that_the_host_may_write_is_not_a_table() {
    for declaration in [
        ".global .u32 g[2];",
        ".global.u32 g[2];",
        ".global .u32 first = 1, g[2];",
        ".visible .global .u32 g[2] = {1, 2};",
        ".weak .global .u32 g[2] = {1, 2};",
        ".extern .global .u32 g[2];",
        ".global .attribute(.managed) .u32 g[2] = {1, 2};",
        ".global .texref g;",
        ".global .samplerref g = { filter_mode = nearest };",
    ] {
        assert_eq!(opaque(declaration, READ), "idle user", "{declaration}");
    }
}

#[test]
fn a_global_that_any_code_writes_makes_its_module_opaque() {
    for write in [
        "st.global.u32 [g+4], 1;",
        "again: @%p st.u32 [%c], 1; cvta.global.u64 %c, %b; mov.u64 %b, g; bra again;",
        "mov.u64 %a, g; selp.b64 %b, %x, %a, %p; atom.add.u32 %r, [%b], 1;",
        "mov.u64 %a, g; mov.b64 {%l, %h}, %a; mov.b64 %b, {%x, %h}; red.add.u32 [%b], 1;",
        "ld.volatile.global.u32 %r, [g];",
    ] {
        let items = format!("{TABLE} .func f() {{ {write} }} .entry writer() {{ call f; }}");
        assert_eq!(opaque(&items, READ), "idle user writer", "{write}");
    }
}

#[test]
fn an_address_that_is_handed_on_may_reach_every_kernel() {
    for (items, body) in [
        ("", "mov.u64 %a, g; st.global.u64 [%o], %a;"),
        ("", "mov.u64 %v.x, g; st.global.v2.u64 [%o], %v;"),
        ("", "mov.u64 %a, g; atom.exch.b64 %r, [%o], %a;"),
        ("", "mov.u64 %a, g; novel.op %a;"),
        ("", "mov.u64 %a, g; .novel;"),
        ("", ".global .u32 inner; ret;"),
        (".func (.reg .b64 r) f() { mov.u64 r, g; }", "call (%a), f;"),
        (".const .u64 p = generic(g);", "ld.const.u64 %a, [p];"),
        (".global .u64 p = generic(p);", "ld.global.u64 %a, [p];"),
        (".func f() { st.global.u32 [g], 1; }", "mov.u64 %a, f; st.global.u64 [%o], %a;"),
    ] {
        assert_eq!(opaque(&format!("{TABLE} {items}"), body), "idle user", "{items} {body}");
    }
}

#[test]
fn kernels_that_print_beside_a_global_keep_their_order() {
    let printer = ".extern .func vprintf(); .entry printer() { call vprintf; }";
    assert_eq!(opaque(printer, "ret;"), "");
    assert_eq!(opaque(&format!("{TABLE} {printer}"), READ), "printer");
}

#[test]
fn an_opcode_does_not_name_a_kernel() {
    let outline = outline(".entry add() { ret; } .entry other() { add.s32 %r, %r, 1; }");
    assert_eq!(outline.parts(), [["add"], ["other"]]);
}

const MODULE: &str = r#"
.extern .shared .b8 block[];
.global .b8 $str[1] = {0};
.global .u32 count;
.const .u32 scale;
.func (.param .b32 r) helper();
.entry a() { call (r), helper, (); mov.u64 %a, $str; }
.entry b() { mov.u64 %a, $str; mov.u32 %s, block; }
.entry c() { ld.const.u32 %r, [scale]; }
.entry d() { ld.const.u32 %r, [scale]; st.global.u32 [count], %r; }
.entry e() { mov.u32 %s, block; }
.func (.param .b32 r) helper() { ld.global.u32 %r, [count]; }
.file 1 "a.cu", 0, 0
.section .debug_str { name: .b8 0 }
.section .debug_info { .b64 begin }
"#;

#[test]
fn kernels_that_share_a_variable_stay_together() {
    let parts = |text: &str| Vec::from_iter(outline(text).parts().iter().map(|it| it.concat()));
    assert_eq!(parts(&format!("{HEADER}{MODULE}")), ["acd", "b", "e"]);
    assert_eq!(parts(&format!("{HEADER}{MODULE} .global .u64 p = helper;")), ["abcde"]);
    assert_eq!(parts(&format!(".version 8.0 .target sm_90, debug {MODULE}")), ["abcde"]);
}

#[test]
fn a_cut_keeps_exactly_what_its_kernels_need() {
    let text = format!("{HEADER}{MODULE}");
    let lines = |numbers: &[usize]| {
        let lines: Vec<_> = MODULE.lines().collect();
        HEADER.to_owned() + &String::from_iter(numbers.iter().flat_map(|at| [lines[*at], "\n"]))
    };
    let outline = outline(&text);
    assert_eq!(outline.cut(&text, ["a"]), lines(&[2, 3, 5, 6, 11, 12, 13]));
    assert_eq!(outline.cut(&text, ["e", "c"]), lines(&[1, 4, 8, 10, 12, 13]));
    assert_eq!(outline.cut(&text, []), lines(&[12, 13]));
}

#[test]
fn an_unknown_item_gives_no_outline_and_no_truncation_panics() {
    for item in [".novel x;", ".global .u32 g<4>;", "word", ".file 1 \"a\","] {
        assert!(Outline::new(&Ptx::parse(item).unwrap()).is_none(), "{item}");
    }
    let text = format!("{HEADER}{MODULE}");
    for ptx in (0..text.len()).filter_map(|end| Ptx::parse(&text[..end])) {
        if let Some(outline) = Outline::new(&ptx) {
            assert!(Ptx::parse(&outline.cut(ptx.text, outline.parts().concat())).is_some());
        }
    }
}
