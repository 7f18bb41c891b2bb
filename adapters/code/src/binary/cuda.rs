//! Checks cubins and fatbins, and finds whether their kernels can write global variables.

use std::ffi::c_void;

use cmdgraph_adapter::{DriverError, Fault, Result};
use elf::abi::{EM_CUDA, SHT_STRTAB, SHT_SYMTAB, STT_OBJECT};
use elf::file::Class;
use elf::string_table::StringTable;
use elf::symbol::SymbolTable;

use super::{Defect, ELFMAGIC, Elf, field, part};
use crate::ptx::is_compiler_constant;

const FATBIN_MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();
const SYMBOL_BYTES: usize = 24;

/// An aligned copy of a cubin or a fatbin that has been checked.
pub struct CudaBinary {
    words: Vec<u64>,
    /// Whether it has writable globals, or parts that cannot be inspected for them.
    pub opaque: bool,
}

impl CudaBinary {
    /// Checks and copies a binary.
    ///
    /// # Errors
    ///
    /// [`Fault::Compile`] if it is truncated or damaged, or is not for an NVIDIA GPU.
    pub fn new(bytes: &[u8]) -> Result<Self> {
        let opaque = match bytes.first_chunk() {
            Some(&ELFMAGIC) => inspect_cubin(bytes),
            Some(&FATBIN_MAGIC) => inspect_fatbin(bytes),
            _ => Err(Defect::Malformed("it does not start as a cubin or a fatbin does")),
        };
        let opaque = opaque.map_err(|defect| {
            let why = match defect {
                Defect::Truncated(what, end) => {
                    &format!("it is truncated, as {what} ends at byte {end}")
                }
                Defect::OtherTarget => "it is an ELF file, but not for a 64-bit NVIDIA GPU",
                Defect::Malformed(why) => why,
            };
            let message =
                format!("the CUDA binary of {} bytes cannot be loaded: {why}", bytes.len());
            DriverError::new(Fault::Compile, message)
        })?;
        let word = |chunk: &[u8]| {
            u64::from_ne_bytes(std::array::from_fn(|i| chunk.get(i).copied().unwrap_or(0)))
        };
        // A last word of zeros ends any string that the file leaves open.
        Ok(Self { words: bytes.chunks(8).map(word).chain([0]).collect(), opaque })
    }

    /// The image, as `cuModuleLoadDataEx` takes it.
    pub fn as_ptr(&self) -> *const c_void {
        self.words.as_ptr().cast()
    }
}

/// Returns whether the cubin has writable globals.
fn inspect_cubin(bytes: &[u8]) -> Result<bool, Defect> {
    let Elf { header, sections } = Elf::parse(bytes)?;
    if (header.class, header.e_machine) != (Class::ELF64, EM_CUDA) {
        return Err(Defect::OtherTarget);
    }
    let strings = |index: u32| match sections.get(index as usize) {
        Some((section, data)) if section.sh_type == SHT_STRTAB => Ok(StringTable::new(data)),
        _ => Err(Defect::Malformed("a string table is missing")),
    };
    let outside = |_| Defect::Malformed("a name lies outside its string table");
    let names = strings(header.e_shstrndx.into())?;
    let is_global = (sections.iter())
        .map(|(section, _)| Ok(names.get(section.sh_name as usize)?.starts_with(".nv.global")))
        .collect::<Result<Vec<_>, _>>()
        .map_err(outside)?;

    let mut writable = false;
    for (table, data) in sections.iter().filter(|(section, _)| section.sh_type == SHT_SYMTAB) {
        if !data.len().is_multiple_of(SYMBOL_BYTES) {
            return Err(Defect::Malformed("a symbol table is truncated"));
        }
        let names = strings(table.sh_link)?;
        for symbol in SymbolTable::new(header.endianness, header.class, data) {
            let name = names.get(symbol.st_name as usize).map_err(outside)?;
            writable |= symbol.st_symtype() == STT_OBJECT
                && is_global.get(usize::from(symbol.st_shndx)) == Some(&true)
                && !is_compiler_constant(name);
        }
    }
    Ok(writable)
}

/// Returns whether any image of the fatbin may have writable globals.
fn inspect_fatbin(bytes: &[u8]) -> Result<bool, Defect> {
    let mut rest = part(bytes, "the list of images", field(bytes, 6, 2)?, field(bytes, 8, 8)?)?;
    if rest.is_empty() {
        return Err(Defect::Malformed("the fatbin is empty"));
    }
    let mut opaque = false;
    while !rest.is_empty() {
        let (header, length) = (field(rest, 4, 4)?, field(rest, 8, 8)?);
        if header < 64 {
            return Err(Defect::Malformed("an image's header is too short"));
        }
        let image = part(rest, "an image", header, length)?;
        let compressed = part(image, "a compressed image", 0, field(rest, 16, 4)?)?;
        let readable = compressed.is_empty() && image.starts_with(&ELFMAGIC);
        opaque |= !readable || inspect_cubin(image)?;
        rest = &rest[(header + length) as usize..];
    }
    Ok(opaque)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(bytes: &[u8]) -> String {
        CudaBinary::new(bytes).err().expect("the binary should be refused").message
    }

    #[test]
    fn wrong_input_is_named() {
        assert!(refusal(b"").contains("does not start"));
        assert!(refusal(b".version 8.0\n").contains("does not start"));
        assert!(refusal(b"\x7fELF\x02\x01").contains("truncated"));
        assert!(refusal(&[b"\x7fELF\x02\x01".as_slice(), &[0; 58]].concat()).contains("NVIDIA"));
        assert!(
            refusal(&[&FATBIN_MAGIC[..], &[1, 0, 16, 0], &[0xff; 8]].concat())
                .contains("truncated")
        );
    }
}
