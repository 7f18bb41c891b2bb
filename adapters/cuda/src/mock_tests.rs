//! Tests the adapter on a mock driver, which lies beside a stub `libcuda.so` as a real one may.
//!
//! A process loads one driver, so each test runs itself again in a child with the mock on its library path.

use std::process::Command;
use std::{env, fs, ptr, thread};

use cmdgraph_adapter::testing::launch;
use cmdgraph_adapter::{
    Code, Fault, KernelInfo, Launch, MemoryKind, Op, ProgramOptions, VariableUse,
};
use cudarc::driver::CudaContext;
use cudarc::driver::sys::{CUcontext, CUfunction_attribute};

use crate::driver::{cu, stable};
use crate::{open, wrap};

const MOCK: &str = include_str!("mock_driver.c");
const IN_CHILD: &str = "CMDGRAPH_TEST_ON_MOCK";

/// Runs `test` in a child. With `stub`, `libcuda.so` fails every call; otherwise it is the mock.
fn on_mock(stub: bool, test: impl FnOnce()) {
    if env::var_os(IN_CHILD).is_some() {
        return test();
    }
    let folder = tempfile::tempdir().unwrap();
    let build = |library: &str, own: &str, code: u32| {
        let missing = stable::NAMES.iter().filter(|name| !own.contains(&format!(" {name}(")));
        let rest: String =
            missing.map(|name| format!("int {name}(void) {{ return {code}; }}\n")).collect();
        fs::write(folder.path().join("driver.c"), own.to_owned() + &rest).unwrap();
        let flags = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "driver.c", "-o", library];
        assert!(Command::new("cc").args(flags).current_dir(&folder).status().unwrap().success());
    };
    build("libcuda.so.1", MOCK, 0);
    match stub {
        true => build("libcuda.so", "", 34),
        false => {
            std::os::unix::fs::symlink("libcuda.so.1", folder.path().join("libcuda.so")).unwrap()
        }
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args([thread::current().name().unwrap(), "--exact", "--include-ignored"]);
    child.env(IN_CHILD, "1").env("LD_LIBRARY_PATH", folder.path());
    child.envs(env::var_os("CMDGRAPH_CUDA_TOOLKIT").map(|root| ("CUDA_HOME", root)));
    let ended = child.output().unwrap();
    let printed = String::from_utf8_lossy(&ended.stdout);
    assert!(printed.contains("1 passed"), "{}: {printed}", ended.status);
}

/// Replaces one of the mock's integers, and returns its old value.
fn swap(name: &str, value: i32) -> i32 {
    // SAFETY: the mock stays loaded, the symbol is an `int`, and no other thread uses it.
    unsafe {
        let mock = libloading::Library::new("libcuda.so.1").unwrap();
        mock.get::<*mut i32>(name).unwrap().replace(value)
    }
}

// Rules: INT-22
#[test]
fn a_stub_does_not_hide_the_driver() {
    on_mock(true, || assert_eq!(open(0).unwrap().info().driver, "CUDA 12.8 (sm_90)"));
}

// Rules: INT-21
#[test]
fn a_drop_leaves_the_current_context_alone() {
    on_mock(false, || {
        for own in [ptr::null_mut(), 0x1000 as CUcontext] {
            for device in [open(0).unwrap(), wrap(CudaContext::new(0).unwrap()).unwrap()] {
                let memory = device.allocate(MemoryKind::Device, 4).unwrap();
                let mut after = ptr::null_mut();
                // SAFETY: the mock takes any handle.
                unsafe { cu!(cuCtxSetCurrent(own)) }.unwrap();
                drop((device, memory));
                // SAFETY: the call only writes the handle.
                unsafe { cu!(cuCtxGetCurrent(&mut after)) }.unwrap();
                assert_eq!(after, own);
            }
        }
        assert_eq!(swap("retained", 0), 0);
    });
}

// Rules: INT-20
#[test]
fn a_wrapped_function_runs_after_its_owner_lowers_its_limit() {
    on_mock(true, || {
        let device = open(0).unwrap();
        let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the mock takes any handle, and runs nothing.
        unsafe {
            let kernel = device.wrap_kernel(1, Box::new(())).unwrap();
            for shared_bytes in [100_000, 100_000, 64] {
                let kernel = kernel.clone();
                let op =
                    Op::Launch(Launch { kernel, shared_bytes, ..launch(KernelInfo::default()) });
                device.stream(cmdgraph_adapter::Priority::Normal).unwrap().run(&op, None).unwrap();
                cu!(cuFuncSetAttribute(ptr::null_mut(), limit, 0)).unwrap();
            }
        }
    });
}

// Rules: SRC-27
#[test]
fn a_query_waits_once_code_may_print() {
    on_mock(true, || {
        let device = open(0).unwrap();
        let signal = device.signals(1).unwrap().remove(0);
        assert_eq!((signal.query().unwrap(), swap("event_waits", 0)), (true, 0));
        let prints = ".version 8.0\n.target sm_90\n.extern .func vprintf();\n";
        device.program(Code::Ptx(prints), &ProgramOptions::default()).unwrap();
        assert_eq!((signal.query().unwrap(), swap("event_waits", 0)), (true, 1));
    });
}

// Rules: SRC-25
#[test]
#[ignore = "needs the CUDA toolkit"]
fn a_newer_nvrtc_serves_an_older_driver() {
    on_mock(true, || {
        let (device, options) = (open(0).unwrap(), ProgramOptions::default());
        let cuda = || device.program(Code::Cuda("__global__ void k() {}\n"), &options)?.kernel("k");
        assert_eq!((cuda().map(drop).unwrap(), swap("cubins", 0)), ((), 1));
        swap("refuses_cubins", 1);
        cuda().unwrap();
        let program = device.program(Code::OpenClC("kernel void k() {}\n"), &options).unwrap();
        assert!(program.kernel("k").unwrap().info().takes_offset);

        let refused = "__global__ void too_new_instruction() {}\n";
        let error = device.program(Code::Cuda(refused), &options).err().unwrap();
        assert!(error.message.contains("NVRTC is newer than the driver"), "{error}");
    });
}

// Rules: SRC-22, SRC-23, PDL-3
#[test]
#[ignore = "needs the CUDA toolkit"]
fn templates_share_variables_or_are_refused() {
    on_mock(true, || {
        let source = "__device__ int count; __constant__ int factor;
            template <class T, int N> __global__ void pure(T* x) { *x *= N; }
            template <int N> __global__ void counts() { count += N; }
            template __global__ void counts<1>();
            __global__ void scales(int* x) { *x *= factor; }\n";
        let options = ProgramOptions { programmatic: true, ..ProgramOptions::default() };
        for refuses_cubins in [0, 1] {
            swap("refuses_cubins", refuses_cubins);
            let program = open(0).unwrap().program(Code::Cuda(source), &options).unwrap();
            let kernel = |name| program.kernel(name).unwrap();
            let pure = kernel("pure<float, 4>");
            assert_eq!(
                (pure.variables(), pure.info().programmatic),
                (&[][..], refuses_cubins == 1)
            );
            let count = VariableUse { address: u64::from(b'c') << 8, bytes: 4, writes: true };
            assert_eq!(kernel("counts<1>").variables(), [count]);
            assert!(!kernel("scales").info().programmatic);
            assert_eq!(program.variable("factor").unwrap().1, 4);

            for (name, fault, words) in [
                ("counts<2>", Fault::Unsupported, "variable `count`"),
                ("absent<2>", Fault::Invalid, "no kernel"),
                ("pure<void, 2>", Fault::Compile, "cannot instantiate"),
            ] {
                let error = program.kernel(name).err().unwrap();
                assert!(error.fault == fault && error.message.contains(words), "{name}: {error:?}");
            }
        }
    });
}

// Rules: SRC-24
#[test]
#[ignore = "needs the CUDA toolkit"]
fn only_a_kernel_that_launches_kernels_is_linked() {
    on_mock(true, || {
        for (space, inputs) in [("__global__", 2), ("", 0)] {
            let source = format!(
                "__global__ void child() {{}} {space} void parent() {{ child<<<1, 1>>>(); }}\n"
            );
            let program = open(0).unwrap().program(Code::Cuda(&source), &ProgramOptions::default());
            program.unwrap().kernel("child").unwrap();
            assert_eq!(swap("linked_inputs", 0), inputs, "{source}");
        }
    });
}
