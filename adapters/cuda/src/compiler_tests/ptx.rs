use cmdgraph_code::ptx::{Ptx, Rewritten, make_programmatic, source_name};

use crate::driver::Version;
use crate::toolkit;

const SOURCE: &str = r#"
__device__ __noinline__ float fetch(const float *from, int i) { return __ldg(from + i); }
__device__ __noinline__ void report(int i) { printf("%d\n", i); }
__device__ inline float twice(float x) { return 2 * x; }

__global__ void restricted(float *__restrict__ out, const float *__restrict__ in, int n) {
    if (threadIdx.x >= n) return;
    out[threadIdx.x] = twice(sinf(in[threadIdx.x]));
}
__global__ void calling(float *out, const float *in) { *out = fetch(in, threadIdx.x); }
__global__ void reducing(double *out) {
    __shared__ double tile[32];
    tile[threadIdx.x] = __shfl_down_sync(~0u, cos(*out), 1);
    __syncthreads();
    atomicAdd(out, pow(tile[3], tile[4]));
}
__global__ void spinning(volatile int *flag) { while (*flag) {} }
__global__ void printing() { report(threadIdx.x); }
__global__ void sampling(float *out, cudaTextureObject_t t) { *out = tex1Dfetch<float>(t, 0); }
"#;

fn check_compiler_output(original: &str) {
    assert!(original.contains("ld.global.nc"));
    assert!(!Ptx::parse(original).unwrap().has_writable_globals);
    for original in [original.to_owned(), original.replace('\n', "\r\n")] {
        let Rewritten { text, kernels } =
            make_programmatic(&Ptx::parse(&original).unwrap()).unwrap();
        let mut kernels: Vec<_> = kernels.into_iter().map(source_name).collect();
        kernels.sort();
        assert_eq!(kernels, ["calling", "reducing", "restricted", "spinning"]);
        assert_eq!(text.matches("griddepcontrol.launch_dependents").count(), 4);
        let mut bodies = text.split("griddepcontrol.launch_dependents").skip(1);
        assert!(bodies.all(|body| body.contains("griddepcontrol.wait")), "{text}");
        assert!(!text.contains("ld.global.nc"));
        assert_eq!(toolkit::ptxas(&text, "sm_90").err(), None);
    }
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn rewritten_nvrtc_output_assembles() {
    for flags in [vec![], vec!["-lineinfo".to_owned()]] {
        let text = toolkit::nvrtc().compile(c"a.cu", SOURCE, &flags, Version(9, 0)).unwrap();
        check_compiler_output(&text);
    }
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn rewritten_nvcc_output_assembles() {
    for chip in ["-arch=sm_75", "-arch=sm_90"] {
        let text =
            toolkit::nvcc(&format!("#include <cstdio>\n{SOURCE}"), &["-ptx", "-lineinfo", chip]);
        check_compiler_output(&String::from_utf8(text).unwrap());
    }
}
