//! Compiles CUDA C++ that was written for `nvcc`, and reads the variables of what NVRTC and `nvcc` write.

use std::fs;

use cmdgraph_adapter::Result;
use cmdgraph_code::binary::CudaBinary;
use cmdgraph_code::ptx::{ModuleVariable, Outline, Ptx, lower_version};

use crate::driver::Version;
use crate::source::CudaSource;
use crate::toolkit;

fn compile(text: &str, flags: &[String]) -> Result<String> {
    let toolkits = [toolkit::root()].into_iter();
    let source =
        CudaSource::new(toolkit::nvrtc(), (text, None), flags.to_vec(), toolkits, Version(9, 0))?;
    Ok(source.compile(None, false)?.ptx)
}

// Rules: SRC-20
#[test]
#[ignore = "needs the CUDA toolkit"]
fn the_headers_hold_the_right_values_before_and_after_the_toolkits() {
    let toolkits = "#include <cuda/std/cmath>\n#include <cuda/std/cstdint>\n#include <cuda.h>\n";
    let ours = include_str!("headers.cu");
    for text in [format!("{toolkits}{ours}"), format!("{ours}{toolkits}")] {
        compile(&text, &[]).unwrap_or_else(|error| panic!("{error}"));
    }
}

// Rules: SRC-20
#[test]
#[ignore = "needs the CUDA toolkit"]
fn our_headers_hide_none_of_the_users() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("lib")).unwrap();
    for (name, text) in [
        ("float.h", "#define ON_THE_PATH 1\n"),
        ("lib/lib.h", "#include \"math.h\"\n"),
        ("lib/math.h", "#define BESIDE 2\n"),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let text = "#include <math.h>\n#include <float.h>\n#include <lib/lib.h>\n\
        static_assert(ON_THE_PATH + BESIDE == (int)M_PI, \"\");\n";
    compile(text, &[format!("-I{}", folder.path().display())]).unwrap();
    let error = compile("#include <absent.h>\n", &[]).unwrap_err();
    assert!(error.message.contains("absent.h"), "{error}");
}

// Rules: SRC-21
#[test]
#[ignore = "needs the CUDA toolkit"]
fn a_header_beside_the_file_comes_first_only_in_quotes() {
    let [beside, on_path] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    for (folder, name, value) in
        [(&beside, "both.h", 1), (&on_path, "both.h", 2), (&beside, "only.h", 3)]
    {
        fs::write(folder.path().join(name), format!("#define VALUE {value}\n")).unwrap();
    }
    let file = beside.path().join("mine.cu");
    for (name, value) in [("\"both.h\"", 1), ("<both.h>", 2), ("<only.h>", 3)] {
        let text = format!("#include {name}\nstatic_assert(VALUE == {value}, \"\");\n");
        let (flags, toolkits) = (vec![format!("-I{}", on_path.path().display())], [].into_iter());
        CudaSource::new(toolkit::nvrtc(), (&text, Some(&file)), flags, toolkits, Version(9, 0))
            .and_then(|source| source.compile(None, false))
            .unwrap_or_else(|error| panic!("{name}: {error}"));
    }
}

const VARIABLES: &str = r#"
    __device__ int count; __constant__ int factor; __device__ int table[2] = {3, 4};
    extern "C" __global__ void counts() { count += factor; }
    extern "C" __global__ void reads(int* x) { *x = count + table[*x]; }
    extern "C" __global__ void pure(int* x) { *x = 1; }
"#;

fn described(variables: &[ModuleVariable]) -> Vec<(&str, bool, bool)> {
    variables.iter().map(|it| (it.symbol.as_str(), it.is_constant, it.is_written)).collect()
}

// Rules: SRC-23
#[test]
#[ignore = "needs the CUDA toolkit"]
fn a_kernel_lists_the_variables_that_it_reaches() {
    let of = |source: &str, kernel| {
        let text = compile(source, &[]).unwrap();
        Outline::new(&Ptx::parse(&text).unwrap()).unwrap().variables_of(kernel)
    };
    let (count, factor) = (("count", false, true), ("factor", true, false));
    assert_eq!(described(&of(VARIABLES, "counts")), [count, factor]);
    let read = [("count", false, false), ("table", false, false)];
    assert_eq!(described(&of(VARIABLES, "reads")), read);
    assert_eq!(of(VARIABLES, "pure"), []);

    let all = [count, factor, ("table", false, true)];
    let leaking = format!("{VARIABLES} __global__ void leaks(int** to) {{ *to = table; }}");
    assert_eq!(described(&of(&leaking, "pure")), all);
    for (form, chip) in [("-cubin", "-arch=sm_120"), ("-fatbin", "-arch=sm_90")] {
        let binary = CudaBinary::new(&toolkit::nvcc(VARIABLES, &[form, chip])).unwrap();
        assert_eq!(described(&binary.variables), all, "{form}");
    }
}

// Rules: SRC-25
#[test]
#[ignore = "needs the CUDA toolkit"]
fn opencl_c_assembles_under_the_oldest_drivers_version() {
    let source = "kernel void k(global float* x) { x[get_global_id(0)] = sin(x[1]); }\n";
    let text = toolkit::nvrtc().compile_opencl_c(source, &[], Version(9, 0)).unwrap().ptx;
    assert_eq!(lower_version(&text, (99, 0)), None);
    let older = lower_version(&text, (7, 8)).unwrap();
    assert!(older.contains(".version 7.8\n"));
    toolkit::ptxas(&older, "sm_90").unwrap();
}
