//! Describes kernels as the native binaries of Intel's driver do: as YAML in a section of an ELF
//! file. The file holds no code.

use crate::protocol::{Parameter, Signature};

const HEADER_BYTES: usize = 64;
const SECTION_TYPE_ZE_INFO: usize = 0xff00_0011;

pub fn describe(kernels: &[&Signature]) -> Vec<u8> {
    let mut yaml = String::from("---\nkernels_misc_info:\n");
    for kernel in kernels {
        yaml += &format!("  - name: {}\n    args_info:\n", kernel.name);
        for (index, parameter) in kernel.parameters.iter().enumerate() {
            // The runner tells sizes and not names, so a type of the same size stands in.
            let (space, name) = match parameter {
                Parameter::Memory => ("global", "char*;8".into()),
                Parameter::Local => ("local", "char*;8".into()),
                Parameter::Value(Some(1)) => ("private", "char;1".into()),
                Parameter::Value(Some(n @ (2 | 4 | 8 | 16))) => ("private", format!("char{n};{n}")),
                Parameter::Value(_) => ("private", "struct Data;8".into()),
            };
            yaml += &format!("      - index: {index}\n        address_qualifier: __{space}\n");
            yaml += &format!("        type_name: '{name}'\n");
        }
    }
    yaml += "...\n";

    // The file's header, the one section's header, and the section.
    let mut file = vec![0; 2 * HEADER_BYTES];
    file[..6].copy_from_slice(b"\x7fELF\x02\x01");
    for (at, width, value) in [
        (0x28, 8, HEADER_BYTES),
        (0x3a, 2, HEADER_BYTES),
        (0x3c, 2, 1),
        (HEADER_BYTES + 4, 4, SECTION_TYPE_ZE_INFO),
        (HEADER_BYTES + 0x18, 8, 2 * HEADER_BYTES),
        (HEADER_BYTES + 0x20, 8, yaml.len()),
    ] {
        file[at..][..width].copy_from_slice(&(value as u64).to_le_bytes()[..width]);
    }
    [file, yaml.into()].concat()
}
