//! The translation, built for the CPU, against the OpenCL device that `CMDGRAPH_DEVICE` names.

use cmdgraph::{Backend, Device};
use cmdgraph_opencl_c_check::{Subject, check_all};

#[test]
#[ignore = "needs g++ and an OpenCL driver"]
fn the_translation_agrees_with_an_opencl_driver() {
    let reference = Device::best().unwrap();
    assert_eq!(reference.info().backend(), Backend::OpenCl);
    check_all(Subject::Cpu, Some(&reference));
}
