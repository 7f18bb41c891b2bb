//! Checks compiled binaries before a driver reads them.
//!
//! Drivers believe the offsets and lengths inside a binary, and CUDA is not even told how long it
//! is. A binary passes only if every part that its headers name lies inside it.

mod cuda;
mod opencl;

pub use cuda::CudaBinary;
use elf::abi::{ELFMAGIC, SHT_NOBITS};
use elf::endian::LittleEndian;
use elf::section::SectionHeader;
use elf::{ElfBytes, ParseError};
pub use opencl::check_opencl;

/// What is wrong with a binary. Each public entry point words it for its own kind of binary.
enum Defect {
    /// The part that is named ends at this byte, which is past the end.
    Truncated(&'static str, u64),
    /// It is an ELF file of another class, byte order, version or machine.
    OtherTarget,
    Malformed(&'static str),
}

impl From<ParseError> for Defect {
    fn from(error: ParseError) -> Self {
        use ParseError::*;
        match error {
            SliceReadError((_, end)) => Self::Truncated("a header or a table", end as u64),
            IntegerOverflow | TryFromIntError(_) => Self::Truncated("a table", u64::MAX),
            BadEntsize(_) => Self::Malformed("a table has entries of the wrong size"),
            _ => Self::OtherTarget,
        }
    }
}

/// The `length` bytes at `start`, which an error calls `what`.
fn part<'a>(
    bytes: &'a [u8],
    what: &'static str,
    start: u64,
    length: u64,
) -> Result<&'a [u8], Defect> {
    let end = start.saturating_add(length);
    let range = usize::try_from(end).ok().map(|end| start as usize..end);
    range.and_then(|range| bytes.get(range)).ok_or(Defect::Truncated(what, end))
}

/// The little-endian number of `width` bytes at `start`.
fn field(bytes: &[u8], start: u64, width: u64) -> Result<u64, Defect> {
    let field = part(bytes, "a header", start, width)?;
    Ok(field.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte)))
}

/// A little-endian ELF file whose tables, segments and sections all lie inside it.
struct Elf<'a> {
    header: elf::file::FileHeader<LittleEndian>,
    /// Each section's header and contents.
    sections: Vec<(SectionHeader, &'a [u8])>,
}

impl<'a> Elf<'a> {
    fn parse(bytes: &'a [u8]) -> Result<Self, Defect> {
        let file = ElfBytes::<LittleEndian>::minimal_parse(bytes)?;
        let header = file.ehdr;
        // The parser takes an offset of zero for no table, but a driver may go by the count.
        if (header.e_phoff == 0 && header.e_phnum > 0)
            || (header.e_shoff == 0 && header.e_shnum > 0)
        {
            return Err(Defect::Malformed("a table has entries but no offset"));
        }
        for segment in file.segments().into_iter().flatten() {
            part(bytes, "a segment", segment.p_offset, segment.p_filesz)?;
        }
        let read = |section: SectionHeader| match section.sh_type {
            SHT_NOBITS => Ok((section, &[][..])),
            _ => {
                part(bytes, "a section", section.sh_offset, section.sh_size).map(|it| (section, it))
            }
        };
        let sections = file.section_headers().into_iter().flatten().map(read);
        Ok(Self { header, sections: sections.collect::<Result<_, _>>()? })
    }
}
