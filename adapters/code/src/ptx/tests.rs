use super::*;

const HEADER: &str = ".version 8.0\n.target sm_90\n.address_size 64\n";

/// The rewritten text, and the sorted names of the kernels that were prepared.
fn rewrite(text: &str) -> Option<(String, Vec<String>)> {
    let rewritten = make_programmatic(&Ptx::parse(text)?)?;
    let mut kernels: Vec<_> = rewritten.kernels.into_iter().map(source_name).collect();
    kernels.sort();
    Some((rewritten.text, kernels))
}

fn kernel(body: &str) -> String {
    format!("{HEADER}.visible .entry k(.param .u64 p)\n{{\n{body}\n}}\n")
}

/// Checks that a body gets a wait at each `WAIT`, and nowhere else. `<guard>WAIT` has that guard.
#[track_caller]
fn assert_waits(marked: &str) {
    let body: Vec<_> = marked.split(' ').filter(|word| !word.ends_with("WAIT")).collect();
    let (text, _) = rewrite(&kernel(&body.join(" "))).unwrap();
    let expected = marked.replace("WAIT", " griddepcontrol.wait;");
    let expected = kernel(&format!("griddepcontrol.launch_dependents; {expected}"));
    assert!(text.split_whitespace().eq(expected.split_whitespace()), "{text}");
}

#[test]
fn the_wait_follows_what_uses_only_registers_and_parameters() {
    let prologue = ".reg .b64 %a; ld.param.u64 %a, [p]; mov.u32 %i, %tid.x; add.s64 %a, %a, 4;";
    for first in [
        "ld.global.u32 %r, [%a];",
        "@!%p ld.u32 %r, [%a];",
        "ld.const.u32 %r, [table];",
        "st.global.u32 [%a], %i;",
        "red.add.u32 [%a], 1;",
        "mov.u64 %t, %globaltimer;",
        "mov.u64 %t, %clock64;",
        "nanosleep.u32 100;",
        "{ inner: bra inner; }",
        "brx.idx %i, targets;",
        "trap;",
        "@%p exit;",
        "ret;",
        "",
    ] {
        assert_waits(&format!("{prologue} WAIT {first}"));
    }
    assert_waits("WAIT");
}

#[test]
fn every_way_out_of_the_prologue_waits() {
    assert_waits("@!%pWAIT @!%p bra end; WAIT st.global.u32 [%a], 1; end: ret;");
    assert_waits("@%p bra near; WAIT bra.uni end; near: WAIT st.global.u32 [%a], 1; end: ret;");
    assert_waits("@%p bra near; add.s32 %i, %i, 1; near: WAIT ret;");
}

#[test]
fn the_wait_enters_only_a_loop_whose_loads_are_held_back_anyway() {
    let load = "ld.global.u32 %r, [%a];";
    assert_waits("WAIT again: @!%p bra again;");
    assert_waits(&format!("WAIT again: {load} @%p bra again; st.global.u32 [%a], %r;"));
    assert_waits(&format!("@%qWAIT @%q bra again; WAIT again: {load} @%p bra again;"));
    assert_waits(&format!("again: WAIT {load} st.global.u32 [%a], %r; @%p bra again;"));
    assert_waits(&format!("again: WAIT {load} bar.sync 0; @%p bra again;"));
}

#[test]
fn non_coherent_loads_become_ordinary() {
    let body = "ld.global.nc.L1::no_allocate.v2.u32 {%a, %b}, [%c]; @%p ldu.global.f32 %f, [%c];";
    let (text, _) = rewrite(&kernel(body)).unwrap();
    assert!(text.contains("ld.global.L1::no_allocate.v2.u32 {%a, %b}, [%c]; @%p ld.global.f32 %f"));
}

#[test]
fn comments_and_strings_are_not_code() {
    let body = "// } tex.2d é\r\n/* ld.global.nc { */ .pragma \"tex; }\";\r\nret;";
    let (text, _) = rewrite(&kernel(body)).unwrap();
    assert!(text.replace("griddepcontrol.wait; ", "").contains(body));
}

#[test]
fn what_is_not_understood_is_left_alone() {
    for body in [
        "tex.1d.v4.f32.s32 {%a, %b, %c, %d}, [%t, {%x}];",
        "suld.b.1d.b32.trap %r, [%s, {%x}];",
        "novel.op %r;",
        "ld.global .nc .u32 %r, [%a];",
        "mov.u32 %r, %envreg1;",
        "call.uni (result), cudaLaunchDevice, (a, b);",
        "prefetch.tensormap [%a];",
        "call %rd1, (a), prototype;",
        ".reg .b64 k; call k, (a), prototype;",
        "cp.async.bulk.tensor.1d.shared::cluster.global [%a], [%b], [%c];",
        ".loc 1 2 3 tex.1d.v4.f32.s32 {%a}, [%t];",
        "#define X",
        "/* open",
        "{ ret;",
    ] {
        assert_eq!(rewrite(&kernel(body)), None, "{body}");
    }
}

#[test]
fn only_targets_with_the_same_scheduling_are_raised() {
    let with =
        |header: &str| rewrite(&kernel("ret;").replace(".version 8.0\n.target sm_90", header));
    assert!(
        with(".version 7.0\n.target sm_80").unwrap().0.starts_with(".version 7.8\n.target sm_90\n")
    );
    assert!(with(".version 8.0\n.target sm_90a").unwrap().0.contains("sm_90a"));
    assert_eq!(with(".version 8.0\n.target sm_52"), None);
    assert_eq!(with(".version 8.0\n.target sm_90, debug"), None);
}

#[test]
fn every_truncation_is_survived() {
    let text = kernel("a: .loc 1 2 3, function_name f, inlined_at 1 2 3 @!%p call (r), k, (a);");
    assert!(rewrite(&text).is_some());
    assert!((0..text.len() - 2).all(|end| rewrite(&text[..end]).is_none()));
}

#[test]
fn system_calls_and_a_kernels_own_control_follow_our_wait() {
    assert_waits("WAIT call.uni (result), vprintf, (a, b);");
    assert_waits("@%pWAIT @%p bra end; WAIT call.uni __assertfail, (a); end: ret;");
    assert_waits("WAIT ld.global.u32 %r, [%a]; griddepcontrol.wait;");
    assert_waits("@%pWAIT @%p bra end; WAIT griddepcontrol.wait; end: ret;");
    assert_waits("WAIT griddepcontrol.launch_dependents; ret;");
    // A module's own function of such a name is read like any other.
    assert_eq!(rewrite(&(kernel("call malloc;") + ".func malloc() { novel.op; }")), None);
}

#[test]
fn a_texture_stops_only_the_kernels_that_use_it() {
    let other = ".global .texref t; .entry sample() { tex.1d.v4.f32.s32 {%a}, [t, {%x}]; }";
    assert_eq!(rewrite(&(kernel("ret;") + other)).unwrap().1, ["k"]);
}

#[test]
fn kernels_that_use_a_variable_are_prepared_as_copies_in_the_one_module() {
    let module = |space: &str| {
        let helper = format!(".func f() {{ ld.{space}.u32 %r, [g]; ld.global.nc.u32 %r, [%a]; }}");
        format!("{HEADER}.{space} .u32 g;\n.func f();\n.entry k() {{call f;}}\n{helper}")
    };
    let text = module("shared");
    let apart = make_programmatic(&Ptx::parse(&text).unwrap()).unwrap();
    assert!(!apart.has_originals && apart.symbol("k") == "k" && !apart.text.contains(".nc"));

    for space in ["global", "const"] {
        let text = module(space);
        let beside = make_programmatic(&Ptx::parse(&text).unwrap()).unwrap();
        assert!(beside.has_originals && beside.symbol("k") == "k$programmatic");
        let (copies, originals): (Vec<_>, Vec<_>) =
            beside.text.lines().partition(|line| line.contains("$programmatic"));
        assert_eq!(originals.join("\n"), text);
        let expected = [
            ".func f$programmatic();",
            ".entry k$programmatic() { griddepcontrol.launch_dependents; griddepcontrol.wait; call f$programmatic;}",
            &format!(
                ".func f$programmatic() {{ ld.{space}.u32 %r, [g]; ld.global.u32 %r, [%a]; }}"
            ),
        ];
        assert_eq!(copies, expected);
    }
}

#[test]
fn the_required_group_is_read() {
    let ptx = Ptx::parse(".entry k() .reqntid 8, 4 .minnctapersm 2 { ret; }").unwrap();
    assert_eq!(ptx.required_group(&ptx.functions[0]), Some([8, 4, 1]));
}

#[test]
fn symbols_give_their_source_names() {
    assert_eq!(source_name("plain"), "plain");
    assert_eq!(source_name("_Z5scale6float4"), "scale");
    assert_eq!(source_name("_ZN2nn4gemmIfEEvPT_"), "nn::gemm");
    assert_eq!(source_name("_Z99short"), "_Z99short");
}
