//! Reads, checks and normalizes kernel code before a driver sees it.
//!
//! Code is limited in size, text is decoded to UTF-8 with `\n` line ends, and SPIR-V is checked to
//! be whole. These functions keep no state, and run on the thread that builds a source or a
//! program.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use crate::error::{Result, ensure, error};

/// The most bytes in one form of a source.
const MAX_BYTES: u64 = 64 << 20;

fn check_limit(bytes: u64) -> Result<()> {
    ensure!(bytes <= MAX_BYTES, Limit, "it has {bytes} bytes; the limit is {MAX_BYTES}");
    Ok(())
}

/// A copy of code that is within the limit.
pub(super) fn copy(bytes: &[u8]) -> Result<Vec<u8>> {
    check_limit(bytes.len() as u64).and_then(|()| crate::ir::copied(bytes))
}

/// The contents of a file that is within the limit.
pub(super) fn read(path: &Path) -> Result<Vec<u8>> {
    let name = path.display();
    let failed = |cause: std::io::Error| match cause.kind() {
        ErrorKind::OutOfMemory => error!(OutOfMemory, "the host has no room to read {name}"),
        _ => error!(InvalidArgument, "cannot read {name}: {cause}"),
    };
    let file = File::open(path).map_err(failed)?;
    check_limit(file.metadata().map_err(failed)?.len()).map_err(|error| error.about(&name))?;
    // A pipe or a device reports no length, and a file may grow, so the read is bounded too.
    let mut bytes = Vec::new();
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(failed)?;
    ensure!(
        bytes.len() as u64 <= MAX_BYTES,
        Limit,
        "{name} has more than {MAX_BYTES} bytes; the limit is {MAX_BYTES}"
    );
    Ok(bytes)
}

pub(super) fn check_not_empty(bytes: &[u8]) -> Result<()> {
    ensure!(!bytes.is_empty(), InvalidArgument, "it is empty");
    Ok(())
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> String {
    String::from_utf16_lossy(
        &bytes.as_chunks().0.iter().map(|pair| unit(*pair)).collect::<Vec<_>>(),
    )
}

/// Source text with no byte-order mark, only `\n` line ends, and a final one. Bytes that are not
/// UTF-8, as in a Latin-1 comment, are replaced; so is all that is not ASCII if `ascii` is set.
pub(super) fn text(bytes: &[u8], ascii: bool) -> Result<String> {
    check_not_empty(bytes)?;
    let decoded = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes).into(),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes).into(),
        _ => String::from_utf8_lossy(bytes),
    };
    // A C string ends with a NUL, and a DOS file may end with Ctrl-Z.
    let trimmed = decoded.trim_end_matches(['\0', '\x1a']);
    ensure!(
        !trimmed.contains('\0'),
        InvalidArgument,
        "it holds a NUL byte, so it is a binary, or UTF-16 with no byte-order mark"
    );
    let mut text = String::with_capacity(trimmed.len() + 1);
    let mut letters = trimmed.chars().peekable();
    while let Some(letter) = letters.next() {
        match letter {
            // Files that were joined have a mark in the middle too.
            '\u{feff}' => {}
            '\r' if letters.peek() == Some(&'\n') => {}
            '\r' => text.push('\n'),
            // What a web page or a word processor leaves in place of a space.
            '\u{a0}' => text.push(' '),
            _ if ascii && !letter.is_ascii() => text.push('?'),
            _ => text.push(letter),
        }
    }
    if !text.ends_with('\n') {
        text.push('\n');
    }
    Ok(text)
}

/// `text` behind a directive that makes the compiler's messages name `file`.
pub(super) fn named(text: &str, file: &Path) -> String {
    let name = file.to_string_lossy().replace(char::is_control, "?");
    format!("#line 1 \"{}\"\n{text}", name.replace('\\', "\\\\").replace('"', "\\\""))
}

/// The flags that let the OpenCL C `text` find includes beside `file`. The handle, if there is one,
/// must stay open until the compiler has run.
pub(super) fn include_flags(text: &str, file: &Path) -> (Vec<String>, Option<File>) {
    let Some(folder) = file.parent().filter(|_| text.contains("include")) else {
        return (Vec::new(), None);
    };
    let name = folder.to_string_lossy().into_owned();
    // OpenCL's flags are one string, and some drivers pass over a folder in quotes without a word. So
    // a folder that would need quotes goes by another name, which Linux has for each open file.
    #[cfg(target_os = "linux")]
    if name.contains(|letter: char| !letter.is_ascii_graphic() || "\"'\\".contains(letter))
        && let Ok(open) = File::open(folder)
    {
        let number = std::os::fd::AsRawFd::as_raw_fd(&open);
        let alias = format!("/proc/{}/fd/{number}", std::process::id());
        return (vec!["-I".to_owned(), alias], Some(open));
    }
    (vec!["-I".to_owned(), name], None)
}

/// Checks that a SPIR-V module is whole, since drivers crash on one that is cut short.
pub(super) fn check_spirv(bytes: &[u8]) -> Result<()> {
    check_not_empty(bytes)?;
    let module = cmdgraph_code::spirv::Module::parse(bytes);
    module.map(drop).map_err(|cause| error!(InvalidArgument, "{cause}"))
}
