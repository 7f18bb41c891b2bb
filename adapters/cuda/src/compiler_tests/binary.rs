use cmdgraph_code::binary::CudaBinary;

use crate::toolkit;

fn refusal(bytes: &[u8]) -> String {
    CudaBinary::new(bytes).err().expect("the binary should be refused").message
}

const PURE: &str = r#"extern "C" __global__ void k(float *a) {
    __shared__ float tile[8192];
    tile[threadIdx.x] = sinf(*a); __syncthreads(); *a = tile[1];
}"#;
const COUNTING: &str = r#"__device__ int n; extern "C" __global__ void k() { n++; }"#;

#[test]
#[ignore = "needs the CUDA toolkit"]
fn whole_binaries_pass_and_every_truncation_fails() {
    for form in ["-cubin", "-fatbin"] {
        for chip in ["-arch=sm_75", "-arch=sm_90", "-arch=sm_120"] {
            let bytes = toolkit::nvcc(PURE, &[form, chip]);
            assert_eq!(CudaBinary::new(&bytes).err().map(|error| error.message), None);
            assert!((4..bytes.len()).all(|end| refusal(&bytes[..end]).contains("truncated")));
        }
    }
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn writable_globals_make_a_binary_opaque() {
    for form in ["-cubin", "-fatbin"] {
        let flags = [form, "-gencode=arch=compute_90,code=sm_90"];
        assert!(!CudaBinary::new(&toolkit::nvcc(PURE, &flags)).unwrap().opaque);
        assert!(CudaBinary::new(&toolkit::nvcc(COUNTING, &flags)).unwrap().opaque);
    }
}
