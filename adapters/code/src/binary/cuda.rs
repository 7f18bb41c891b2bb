//! Checks cubins and fatbins, and lists their variables.

use std::ffi::c_void;

use cmdgraph_adapter::{DriverError, Fault, Result};
use elf::abi::{EM_CUDA, SHT_STRTAB, SHT_SYMTAB, STT_OBJECT};
use elf::file::Class;
use elf::string_table::StringTable;
use elf::symbol::SymbolTable;

use super::{Defect, ELFMAGIC, Elf, field, part};
use crate::ptx::{ModuleVariable, is_compiler_constant};

const FATBIN_MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();
const SYMBOL_BYTES: usize = 24;

/// An aligned copy of a cubin or a fatbin that has been checked.
pub struct CudaBinary {
    words: Vec<u64>,
    /// Whether it has writable globals, or parts that cannot be inspected for them.
    pub opaque: bool,
    /// The variables of the cubins that could be read. Any kernel may write those in global memory.
    pub variables: Vec<ModuleVariable>,
    /// Whether it is a fatbin with PTX or compressed images, which may have other variables.
    pub has_unread_images: bool,
}

impl CudaBinary {
    /// Whether its uncompressed parts hold `symbol`, or a symbol that starts so.
    pub fn mentions(&self, symbol: &str) -> bool {
        let bytes: Vec<u8> = self.words.iter().flat_map(|word| word.to_ne_bytes()).collect();
        bytes.windows(symbol.len().max(1)).any(|window| window == symbol.as_bytes())
    }

    /// Checks and copies a binary.
    ///
    /// # Errors
    ///
    /// [`Fault::Compile`] if it is truncated or damaged, or is not for an NVIDIA GPU.
    pub fn new(bytes: &[u8]) -> Result<Self> {
        let mut variables = Vec::new();
        let inspected = match bytes.first_chunk() {
            Some(&ELFMAGIC) => inspect_cubin(bytes, &mut variables).map(|()| false),
            Some(&FATBIN_MAGIC) => inspect_fatbin(bytes, &mut variables),
            _ => Err(Defect::Malformed("it does not start as a cubin or a fatbin does")),
        };
        let has_unread_images = inspected.map_err(|defect| {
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
        variables.sort_unstable();
        variables.dedup();
        let opaque = has_unread_images || variables.iter().any(|variable| variable.is_written);
        let word = |chunk: &[u8]| {
            u64::from_ne_bytes(std::array::from_fn(|i| chunk.get(i).copied().unwrap_or(0)))
        };
        // A last word of zeros ends any string that the file leaves open.
        Ok(Self {
            words: bytes.chunks(8).map(word).chain([0]).collect(),
            opaque,
            variables,
            has_unread_images,
        })
    }

    /// The image, as `cuModuleLoadDataEx` takes it.
    pub fn as_ptr(&self) -> *const c_void {
        self.words.as_ptr().cast()
    }
}

/// Adds the variables of a cubin to `variables`.
fn inspect_cubin(bytes: &[u8], variables: &mut Vec<ModuleVariable>) -> Result<(), Defect> {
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
    let section_names = (sections.iter())
        .map(|(section, _)| names.get(section.sh_name as usize))
        .collect::<Result<Vec<_>, _>>()
        .map_err(outside)?;

    for (table, data) in sections.iter().filter(|(section, _)| section.sh_type == SHT_SYMTAB) {
        if !data.len().is_multiple_of(SYMBOL_BYTES) {
            return Err(Defect::Malformed("a symbol table is truncated"));
        }
        let names = strings(table.sh_link)?;
        for symbol in SymbolTable::new(header.endianness, header.class, data) {
            let name = names.get(symbol.st_name as usize).map_err(outside)?;
            let section = section_names.get(usize::from(symbol.st_shndx)).unwrap_or(&"");
            let is_written = section.starts_with(".nv.global");
            // Bank 0 of constant memory holds the kernels' parameters.
            let is_constant =
                section.starts_with(".nv.constant") && !section.starts_with(".nv.constant0");
            if symbol.st_symtype() == STT_OBJECT
                && (is_written || is_constant)
                && !is_compiler_constant(name)
            {
                variables.push(ModuleVariable { symbol: name.to_owned(), is_constant, is_written });
            }
        }
    }
    Ok(())
}

/// Adds the variables of a fatbin's cubins, and returns whether some image could not be read.
fn inspect_fatbin(bytes: &[u8], variables: &mut Vec<ModuleVariable>) -> Result<bool, Defect> {
    let mut rest = part(bytes, "the list of images", field(bytes, 6, 2)?, field(bytes, 8, 8)?)?;
    if rest.is_empty() {
        return Err(Defect::Malformed("the fatbin is empty"));
    }
    let mut has_unread_images = false;
    while !rest.is_empty() {
        let (header, length) = (field(rest, 4, 4)?, field(rest, 8, 8)?);
        if header < 64 {
            return Err(Defect::Malformed("an image's header is too short"));
        }
        let image = part(rest, "an image", header, length)?;
        let compressed = part(image, "a compressed image", 0, field(rest, 16, 4)?)?;
        if compressed.is_empty() && image.starts_with(&ELFMAGIC) {
            inspect_cubin(image, variables)?;
        } else {
            has_unread_images = true;
        }
        rest = &rest[(header + length) as usize..];
    }
    Ok(has_unread_images)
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
