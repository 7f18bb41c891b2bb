//! Checks OpenCL drivers' binaries: PoCL's own format, ELF and LLVM bitcode.

use cmdgraph_adapter::{DriverError, Fault, Result};

use super::{Defect, ELFMAGIC, Elf, field, part};

const POCL: &[u8] = b"poclbin\0";
const BITCODE: &[u8] = b"BC\xc0\xde";

/// Checks an OpenCL driver's binary. An unknown format is left to the driver, unless `only_pocl`.
///
/// # Errors
///
/// [`Fault::Compile`] if a part of the binary lies outside it, or if it must be PoCL's and is not.
pub fn check_opencl(binary: &[u8], only_pocl: bool) -> Result<()> {
    let refuse = |why: &str| Err(DriverError::new(Fault::Compile, format!("the binary {why}")));
    let checked = if binary.starts_with(POCL) {
        pocl(binary)
    } else if only_pocl {
        return refuse("was not made by PoCL");
    } else if binary.starts_with(&ELFMAGIC) {
        Elf::parse(binary).map(drop)
    } else if binary.starts_with(BITCODE) {
        bitcode(binary)
    } else {
        // Drivers read a header before they look at the length.
        end(binary, 0, 64).map(drop)
    };
    checked.or_else(|_| refuse("is truncated or damaged"))
}

/// The end of the `length` bytes at `start`, if they are all there.
fn end(binary: &[u8], start: u64, length: u64) -> Result<u64, Defect> {
    part(binary, "a record", start, length).map(|_| start + length)
}

/// PoCL writes a header, then files that each follow their length, then kernels whose lengths
/// include the length field.
fn pocl(binary: &[u8]) -> Result<(), Defect> {
    let has_globals_size = field(binary, 24, 4)? & 2 != 0;
    let mut at = if has_globals_size { 85 } else { 77 };
    end(binary, at, 8)?;
    for _file in 0..field(binary, 32, 4)? {
        at = end(binary, at + 8, field(binary, at, 8)?)?;
    }
    for _kernel in 0..field(binary, 20, 4)? {
        at = match field(binary, at, 8)? {
            ..8 => return Err(Defect::Malformed("a kernel is shorter than its length field")),
            length => end(binary, at, length)?,
        };
    }
    Ok(())
}

/// Bitcode is a list of blocks and then zeros. A block's second word counts the words after it.
fn bitcode(binary: &[u8]) -> Result<(), Defect> {
    let mut at = BITCODE.len() as u64;
    loop {
        at = end(binary, at + 8, field(binary, at + 4, 4)? * 4)?;
        if binary[at as usize..].iter().all(|&byte| byte == 0) {
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(length: usize, magic: &[u8], fields: &[(usize, u8)]) -> Vec<u8> {
        let mut binary = vec![0; length];
        binary[..magic.len()].copy_from_slice(magic);
        for &(at, value) in fields {
            binary[at] = value;
        }
        binary
    }

    fn assert_only_the_whole_passes(binary: &[u8]) {
        assert!(check_opencl(binary, false).is_ok());
        for length in 0..binary.len() {
            let fault = check_opencl(&binary[..length], false).err().map(|error| error.fault);
            assert_eq!(fault, Some(Fault::Compile), "{length} bytes");
        }
    }

    #[test]
    fn pocl_binaries_with_either_header() {
        assert_only_the_whole_passes(&with(115, POCL, &[(20, 1), (32, 1), (77, 10), (95, 20)]));
        let with_globals = [(20, 1), (24, 2), (32, 1), (85, 10), (103, 20)];
        assert_only_the_whole_passes(&with(123, POCL, &with_globals));
    }

    #[test]
    fn elf_with_a_section_after_its_table() {
        // The version is left at 0, as Intel's CPU runtime leaves it.
        let header = [(4, 2), (5, 1), (58, 64), (60, 1)];
        let fields = [&header[..], &[(40, 64), (68, 1), (88, 128), (96, 30)]].concat();
        assert_only_the_whole_passes(&with(158, &ELFMAGIC, &fields));
    }

    #[test]
    fn bitcode_of_one_block() {
        assert_only_the_whole_passes(&with(32, BITCODE, &[(4, 0x35), (8, 5)]));
    }

    #[test]
    fn an_unknown_format_reaches_any_driver_but_pocl() {
        assert!(check_opencl(&[b'x'; 100], false).is_ok());
        assert!(check_opencl(&[b'x'; 100], true).is_err());
    }
}
