use cmdgraph_adapter::ArgInfo::{Local, Memory, Value};
use cmdgraph_adapter::{Fault, Result};
use cmdgraph_code::opencl_c::Compiled;
use cmdgraph_code::ptx::{Outline, Ptx, make_programmatic};

use crate::driver::Version;
use crate::toolkit;

const SAMPLE: &str = include_str!("../../../code/src/opencl_c/sample.cl");

fn build(source: &str, flags: &[&str]) -> Result<Compiled> {
    let flags: Vec<String> = flags.iter().map(|flag| (*flag).to_owned()).collect();
    toolkit::nvrtc().compile_opencl_c(source, &flags, Version(9, 0))
}

#[track_caller]
fn assembled(source: &str, flags: &[&str]) -> Compiled {
    let compiled = build(source, flags).unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(toolkit::ptxas(&compiled.ptx, "sm_90").err(), None);
    compiled
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn the_prelude_computes_what_opencl_specifies() {
    let failures = |source: &str| -> Vec<String> {
        let ptx = assembled(source, &[]).ptx;
        ptx.lines().filter(|line| line.contains("failed:")).map(str::to_owned).collect()
    };
    let checks = include_str!("checks.cl");
    assert_eq!(failures(checks), [""; 0]);
    assert_eq!(failures(&checks.replace("norm(v) == 30", "norm(v) == 31")).len(), 1);
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn signatures_survive_compilation() {
    let compiled = assembled(SAMPLE, &["-D", "WIDTH=32", "-DN=1", "-DT=int", "-cl-std=CL1.2"]);
    let kernel = |name| compiled.kernels.iter().find(|kernel| kernel.name == name).unwrap();
    assert_eq!(kernel("norm").args, [Memory, Memory, Value(None)].map(Some));
    assert_eq!(kernel("reduce").args, [Memory, Local, Local, Value(None)].map(Some));
    assert_eq!(kernel("scale_int").args, [Memory, Local, Value(None)].map(Some));

    let ptx = Ptx::parse(&compiled.ptx).unwrap();
    let reduce = ptx.entries().find(|entry| entry.name == kernel("reduce").symbol).unwrap();
    assert_eq!(ptx.required_group(reduce), Some([64, 1, 1]));
    assert!(Outline::new(&ptx).unwrap().opaque_kernels().is_empty());

    let rewritten = make_programmatic(&ptx).unwrap();
    assert_eq!(rewritten.kernels.len(), compiled.kernels.len());
    assert_eq!(toolkit::ptxas(&rewritten.text, "sm_90").err(), None);
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn a_helper_that_is_not_inlined_sees_the_offset() {
    let source = "__attribute__((noinline)) size_t at(void) { return get_global_id(0); }
        kernel void k(global int *out) { out[at()] = get_work_dim(); }";
    assert!(assembled(source, &[]).ptx.contains("ld.shared.u64"));
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn a_program_scope_variable_is_a_writable_global() {
    for source in [
        "global int n; kernel void k() { n++; }",
        "kernel void k() { static volatile int n; n++; }",
    ] {
        let outline = Outline::new(&Ptx::parse(&assembled(source, &[]).ptx).unwrap()).unwrap();
        assert_eq!(outline.opaque_kernels().len(), 1);
    }
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn vectors_move_as_one_access() {
    let source = "kernel void k(global float4 *a) { a[get_global_id(0)] *= 2; }";
    let ptx = assembled(source, &[]).ptx;
    assert!(ptx.contains("ld.global.v4") && ptx.contains("st.global.v4"), "{ptx}");
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn what_cannot_be_translated_is_an_error_at_its_line() {
    for body in ["SHARED int a = 1;", "(int4)(1, 2, 3);", "int4 v; v.xx = 1;", "missing();"] {
        let source = format!("#define SHARED __local\nkernel void k() {{\n{body}\n}}\n");
        let error = build(&source, &[]).err().unwrap_or_else(|| panic!("{body} compiled"));
        assert_eq!(error.fault, Fault::Compile);
        assert!(error.message.contains("program.cl(3)"), "{error}");
    }
    let error = build("\nint x = missing;\n", &["-DA=1"]).err().unwrap();
    assert!(error.message.contains("program.cl(2)"), "{error}");
}
