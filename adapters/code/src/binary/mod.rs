//! Checks compiled binaries before a driver reads them.
//!
//! Drivers believe the offsets and lengths inside a binary, and CUDA is not even told how long it
//! is. A binary passes only if every part that its headers name lies inside it.

mod cuda;
mod opencl;

pub use cuda::CudaBinary;
use elf::abi::{EI_NIDENT, ELFMAGIC, SHT_NOBITS};
use elf::endian::LittleEndian;
use elf::file::{Class, FileHeader};
use elf::parse::ParseAt;
use elf::section::{SectionHeader, SectionHeaderTable};
use elf::segment::{ProgramHeader, SegmentTable};
pub use opencl::check_opencl;

/// What is wrong with a binary. Each public entry point words it for its own kind of binary.
enum Defect {
    /// The part that is named ends at this byte, which is past the end.
    Truncated(&'static str, u64),
    /// It is an ELF file of another class, byte order or machine.
    OtherTarget,
    Malformed(&'static str),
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
    header: FileHeader<LittleEndian>,
    /// Each section's header and contents.
    sections: Vec<(SectionHeader, &'a [u8])>,
}

impl<'a> Elf<'a> {
    /// `ElfBytes` is not used, because it refuses the version of 0 that Intel's CPU runtime writes.
    fn parse(bytes: &'a [u8]) -> Result<Self, Defect> {
        let (class, length) = match part(bytes, "the ELF header", 4, 2)? {
            [1, 1] => (Class::ELF32, 52),
            [2, 1] => (Class::ELF64, 64),
            _ => return Err(Defect::OtherTarget),
        };
        let tail = &part(bytes, "the ELF header", 0, length)?[EI_NIDENT..];
        let header = FileHeader::parse_tail((LittleEndian, class, 0, 0), tail)
            .map_err(|_| Defect::OtherTarget)?;
        let table = |what, start, count: u16, stride: u16, entry_bytes: usize| {
            if count > 0 && usize::from(stride) != entry_bytes {
                return Err(Defect::Malformed("a table has entries of the wrong size"));
            }
            part(bytes, what, start, u64::from(count) * u64::from(stride))
        };
        let FileHeader { e_phoff, e_phnum, e_phentsize, e_shoff, e_shnum, e_shentsize, .. } =
            header;
        let sizes = (ProgramHeader::size_for(class), SectionHeader::size_for(class));
        let segments = table("the segment table", e_phoff, e_phnum, e_phentsize, sizes.0)?;
        let sections = table("the section table", e_shoff, e_shnum, e_shentsize, sizes.1)?;
        for segment in SegmentTable::new(LittleEndian, class, segments) {
            part(bytes, "a segment", segment.p_offset, segment.p_filesz)?;
        }
        let read = |section: SectionHeader| match section.sh_type {
            SHT_NOBITS => Ok((section, &[][..])),
            _ => {
                part(bytes, "a section", section.sh_offset, section.sh_size).map(|it| (section, it))
            }
        };
        let sections = SectionHeaderTable::new(LittleEndian, class, sections).into_iter().map(read);
        Ok(Self { header, sections: sections.collect::<Result<_, _>>()? })
    }
}
