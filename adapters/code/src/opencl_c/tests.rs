//! What needs no compiler. The kernels of `e2e/opencl-c` check what the translation computes.

use std::fs;

use super::flags::Flags;
use super::preprocess::preprocess;
use super::to_cuda;

const SAMPLE: &str = include_str!("sample.cl");

fn expanded(source: &str, flags: &[String]) -> String {
    let tokens = preprocess(source, "a.cl", &Flags::parse(flags).unwrap()).unwrap();
    tokens.iter().map(|token| &*token.text).collect::<Vec<_>>().join(" ")
}

fn error(source: &str) -> String {
    to_cuda(source, &[]).err().unwrap_or_else(|| panic!("{source} was translated")).message
}

#[test]
fn macros_expand_as_in_c() {
    for (source, right) in [
        ("#define a b a\n#define b a\na", "a a"),
        ("#define f(x) x g\n#define g(x) f(x)\nf(1)(2)", "1 2 g"),
        ("#define p(a, b, c) 0 a##b##c\np(,,) p(,x,) p(1,,2)", "0 0 x 0 12"),
        ("#define v(a, ...) f(a, ##__VA_ARGS__)\nv(1) v(1, 2, 3)", "f ( 1 ) f ( 1 , 2 , 3 )"),
        ("#define f(x) x\nf(\n#if 0\n1\n#else\n2\n#endif\n) f", "2 f"),
        ("\u{feff}#define a \\\r\n1\r\na // b \\\r\nc\r\n__LINE__", "1 5"),
    ] {
        assert_eq!(expanded(source, &[]), right);
    }
}

#[test]
fn headers_are_found_beside_their_includer_and_named_in_errors() {
    let folder = std::env::temp_dir().join(format!("cmdgraph-includes-{}", std::process::id()));
    fs::create_dir_all(folder.join("inner")).unwrap();
    fs::write(folder.join("inner/a.h"), "\u{feff}#pragma once\r\n#include \"b.h\"\r\n").unwrap();
    fs::write(folder.join("inner/b.h"), b"// \xe9\nnear").unwrap();
    fs::write(folder.join("b.h"), "far").unwrap();
    let flags = [format!("-I{}", folder.display())];
    let source = "#include <inner/a.h>\n#include \"inner/a.h\"\n#include \"b.h\"";
    let (text, error) = (expanded(source, &flags), to_cuda(source, &flags).unwrap_err());
    fs::remove_dir_all(folder).unwrap();
    assert_eq!(text, "near far");
    assert!(error.message.contains("b.h(2)"), "{error}");
}

#[test]
fn what_is_refused_names_its_line_and_cause() {
    for (line, cause) in [
        ("#error no such size", "no such size"),
        ("#include \"absent.h\"", "absent.h"),
        ("#if 1", "#endif"),
        ("/* open", "not closed"),
        ("kernel void k(read_only image2d_t a) {}", "images"),
        ("kernel void k(sampler_t s) {}", "sampler_t"),
        ("void f(int4 v) { v * 0.5f; }", "floating-point"),
        ("void f(int4 v) { (float4)v; }", "convert_float4"),
        ("void f(int2 v) { v.z; }", "lanes"),
        ("void f(int n) { int a[n]; }", "constant"),
        ("constant int a[1] = {1, 2};", "too many"),
        ("typedef int t __attribute__((mode(QI)));", "mode"),
    ] {
        let message = error(&format!("\n{line}"));
        assert!(message.starts_with("program.cl(2)") && message.contains(cause), "{message}");
    }
}

#[test]
fn nesting_is_bounded() {
    for (start, open, close) in [
        ("int a = ", "(", ")"),
        ("int a = ", "-", ""),
        ("int a = ", "{", "}"),
        ("void f() ", "{", "}"),
        ("int ", "*", ""),
        ("int a", "[1]", ""),
        ("", "struct {", "};"),
        ("#define f(x) x\n", "f(", ")"),
    ] {
        let message = error(&format!("{start}{}1{}", open.repeat(2500), close.repeat(2500)));
        assert!(message.contains("too deeply"), "{open}: {message}");
    }
}

#[test]
fn flags_and_pragmas_reach_nvrtc() {
    let flags = ["-cl-std=CL1.2", "-D", "A", "-lineinfo"].map(String::from);
    let (_, options) = to_cuda("#pragma OPENCL FP_CONTRACT OFF\n", &flags).unwrap();
    assert_eq!(options[3..], ["-lineinfo", "-fmad=false"]);
}

#[test]
fn a_truncated_source_is_translated_or_has_an_error_at_a_line() {
    let flags = ["-DWIDTH=8".to_owned()];
    to_cuda(SAMPLE, &flags).unwrap();
    for end in (0..SAMPLE.len()).step_by(7) {
        if let Err(error) = to_cuda(&SAMPLE[..end], &flags) {
            assert!(error.message.starts_with("program.cl("), "{error}");
        }
    }
}

#[test]
fn restrict_is_kept_only_where_no_load_can_pass_a_barrier() {
    for (parameter, body, is_kept) in [
        ("global int *restrict p", "", true),
        ("global const int *restrict p", "barrier(2);", true),
        ("global int *restrict p", "barrier(2);", false),
        ("local const int *restrict p", "barrier(1);", false),
        ("pointer restrict p", "mem_fence(1);", false),
    ] {
        let source = format!("typedef local int *pointer; void f({parameter}) {{ {body} }}");
        let (text, _) = to_cuda(&source, &[]).unwrap();
        assert_eq!(text[super::PRELUDE.len()..].contains("__restrict__"), is_kept, "{source}");
    }
}

#[test]
fn a_pointer_keeps_the_alignment_that_its_typedef_lowers() {
    for (align, is_lowered) in [(4, true), (16, false)] {
        let source =
            format!("typedef int4 __attribute__((aligned({align}))) t; void f(t *p) {{ *p; }}");
        let (text, _) = to_cuda(&source, &[]).unwrap();
        assert_eq!(text[super::PRELUDE.len()..].contains("unaligned"), is_lowered);
    }
}
