use cmdgraph_code::ptx::{Outline, Ptx, Rewritten, make_programmatic, source_name};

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
__global__ void asserting(int *out, int n) { assert(n > 0); *out = n; }
__global__ void allocating(void **out) { free(*out); *out = malloc(8); }
__global__ void controlling(int *out) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    *out = 1;
}
__global__ void sampling(float *out, cudaTextureObject_t t) { *out = tex1Dfetch<float>(t, 0); }
"#;

const VARIABLES: &str = r#"
static const __device__ int table[4] = {3, 1, 4, 1};
__device__ int count = 1, from_host;
__constant__ int scale;
__device__ __noinline__ int swap(const int *from) {
    __shared__ int tile[32];
    tile[threadIdx.x] = __ldg(from) + count;
    __syncthreads();
    return tile[31 - threadIdx.x];
}
__global__ void looking_up(int *out) { out[threadIdx.x] = table[threadIdx.x & 3]; }
__global__ void counting() { atomicAdd(&count, 1); }
__global__ void swapping(int *out) {
    __shared__ int own[32];
    own[threadIdx.x] = swap(out);
    __syncthreads();
    *out = own[*out];
}
__global__ void hosted(int *out) { *out = from_host; }
__global__ void scaling(int *out) { assert(scale); *out *= scale; }
__global__ void unrelated(int *out) { *out = 1; }
"#;

fn sorted<'a>(symbols: impl IntoIterator<Item = &'a str>) -> String {
    let mut names: Vec<_> = symbols.into_iter().map(source_name).collect();
    names.sort();
    names.join(" ")
}

/// Assembles each part of a module, as it was written and as it is prepared.
fn check_parts(text: &str, outline: &Outline) {
    for part in outline.parts() {
        let cut = outline.cut(text, part.iter().copied());
        let ptx = Ptx::parse(&cut).unwrap();
        assert_eq!(sorted(ptx.entries().map(|entry| entry.name)), sorted(part));
        assert_eq!(toolkit::ptxas(&cut, "sm_90").err(), None);
        if let Some(rewritten) = make_programmatic(&ptx) {
            assert_eq!(toolkit::ptxas(&rewritten.text, "sm_90").err(), None);
        }
    }
}

fn check_compiler_output(original: &str) {
    assert!(original.contains("ld.global.nc"));
    let outline = Outline::new(&Ptx::parse(original).unwrap()).unwrap();
    assert_eq!((outline.opaque_kernels().len(), outline.parts().len()), (0, 9));
    check_parts(original, &outline);
    for original in [original.to_owned(), original.replace('\n', "\r\n")] {
        let Rewritten { text, kernels, has_originals } =
            make_programmatic(&Ptx::parse(&original).unwrap()).unwrap();
        let all_but_sampling =
            "allocating asserting calling controlling printing reducing restricted spinning";
        assert_eq!((&*sorted(kernels), has_originals), (all_but_sampling, false));
        assert_eq!(text.matches("griddepcontrol.launch_dependents").count(), 8);
        let mut bodies = text.split("griddepcontrol.launch_dependents").skip(1);
        assert!(bodies.all(|body| body.contains("griddepcontrol.wait")), "{text}");
        assert!(!text.contains("ld.global.nc"));
        assert_eq!(toolkit::ptxas(&text, "sm_90").err(), None);
    }
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn variables_bind_only_the_kernels_that_use_them() {
    let nvrtc = toolkit::nvrtc().compile(c"a.cu", VARIABLES, &[], Version(9, 0)).unwrap();
    let source = format!("#include <cassert>\n{VARIABLES}");
    let nvcc = toolkit::nvcc(&source, &["-ptx", "-lineinfo", "-arch=sm_80"]);
    for text in [nvrtc, String::from_utf8(nvcc).unwrap()] {
        let ptx = Ptx::parse(&text).unwrap();
        let outline = Outline::new(&ptx).unwrap();
        assert_eq!(outline.opaque_kernels().len(), 6, "a writable global makes its module opaque");
        let parts: Vec<_> = outline.parts().into_iter().map(sorted).collect();
        assert_eq!(parts, ["looking_up", "counting swapping", "hosted", "scaling", "unrelated"]);
        check_parts(&text, &outline);

        let rewritten = make_programmatic(&ptx).unwrap();
        assert_eq!((rewritten.kernels.len(), rewritten.has_originals), (6, true));
        assert_eq!(toolkit::ptxas(&rewritten.text, "sm_90").err(), None);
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
        let text = toolkit::nvcc(
            &format!("#include <cassert>\n#include <cstdio>\n{SOURCE}"),
            &["-ptx", "-lineinfo", chip],
        );
        check_compiler_output(&String::from_utf8(text).unwrap());
    }
}
