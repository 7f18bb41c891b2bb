//! Input as people save and type it. A simulated driver shows the code that a real one would get.

mod rig;

use cmdgraph::{Capabilities, Device, ErrorKind, Forms, Source, test_hooks};
use cmdgraph_simulator::Simulator;
use rig::Outcome;

const TEXT: &str = "#define TWICE(x) \\\n    (2 * (x))\n// a comment\nkernel void nothing() {}\n";
const TEXT_FORMS: [fn(Vec<u8>) -> Source; 3] = [Source::opencl_c, Source::cuda, Source::ptx];

struct Driver(Simulator, Device);

impl Driver {
    fn new() -> Outcome<Self> {
        let simulator = Simulator::new(0, Capabilities::empty());
        simulator.take_every_form();
        Ok(Self(simulator.clone(), test_hooks::device(simulator.adapter())?))
    }

    fn gets(&self, source: Source) -> Outcome<Vec<u8>> {
        self.1.program(source)?;
        Ok(self.0.latest_code())
    }

    #[track_caller]
    fn refuses(&self, source: Source, kind: ErrorKind, cause: &str) {
        let before = self.0.latest_code();
        assert_refused(self.1.program(source), kind, cause);
        assert_eq!(self.0.latest_code(), before, "the driver saw it");
    }
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: cmdgraph::Result<T>, kind: ErrorKind, cause: &str) {
    let error = result.expect_err(cause);
    assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

// Rules: ROB-14
#[test]
fn text_reaches_the_driver_the_same_however_it_was_saved() -> Outcome {
    let driver = Driver::new()?;
    let encodings: [fn(&str) -> Vec<u8>; 6] = [
        |text| text.into(),
        |text| format!("\u{feff}{text}").into(),
        |text| format!("{text}\0").into(),
        |text| format!("{text}\x1a").into(),
        |text| utf16(&format!("\u{feff}{text}"), u16::to_le_bytes),
        |text| utf16(&format!("\u{feff}{text}"), u16::to_be_bytes),
    ];
    for line_end in ["\n", "\r\n", "\r"] {
        for text in [TEXT, TEXT.trim_end()].map(|text| text.replace('\n', line_end)) {
            for saved in encodings.map(|encode| encode(&text)) {
                for form in TEXT_FORMS {
                    assert_eq!(driver.gets(form(saved.clone()))?, TEXT.as_bytes(), "{saved:?}");
                }
            }
        }
    }
    Ok(())
}

// Rules: ROB-14
#[test]
fn comments_may_be_in_any_language_and_encoding() -> Outcome {
    let (driver, text) = (Driver::new()?, "// größer, 大きい\nx\n");
    assert_eq!(driver.gets(Source::opencl_c(text))?, text.as_bytes());
    assert_eq!(driver.gets(Source::cuda(text))?, text.as_bytes());
    // NVIDIA's assembler takes only ASCII, even in a comment.
    assert_eq!(driver.gets(Source::ptx(text))?, b"// gr??er, ???\nx\n");
    assert_eq!(driver.gets(Source::opencl_c(b"// caf\xe9\nx"))?, "// caf\u{fffd}\nx\n".as_bytes());
    assert_eq!(driver.gets(Source::opencl_c("int\u{a0}x;\n\u{feff}y"))?, b"int x;\ny\n");
    Ok(())
}

// Rules: ROB-15
#[test]
fn what_is_not_text_is_refused() -> Outcome {
    let driver = Driver::new()?;
    for form in TEXT_FORMS {
        driver.refuses(form(Vec::new()), ErrorKind::InvalidArgument, "empty");
        driver.refuses(form(spirv()), ErrorKind::InvalidArgument, "binary");
        driver.refuses(form(utf16(TEXT, u16::to_le_bytes)), ErrorKind::InvalidArgument, "UTF-16");
        driver.refuses(form(vec![b' '; (64 << 20) + 1]), ErrorKind::Limit, "the limit is");
    }
    Ok(())
}

/// A module with one empty kernel, `k`.
fn spirv() -> Vec<u8> {
    let instructions: [(u32, &[u32]); 10] = [
        (17, &[4]),          // OpCapability Addresses
        (17, &[6]),          // OpCapability Kernel
        (14, &[2, 2]),       // OpMemoryModel Physical64 OpenCL
        (15, &[6, 1, 107]),  // OpEntryPoint Kernel %1 "k"
        (19, &[2]),          // %2 = OpTypeVoid
        (33, &[3, 2]),       // %3 = OpTypeFunction %2
        (54, &[2, 1, 0, 3]), // %1 = OpFunction %2 None %3
        (248, &[4]),         // %4 = OpLabel
        (253, &[]),          // OpReturn
        (56, &[]),           // OpFunctionEnd
    ];
    let words = instructions.into_iter().flat_map(|(code, operands)| {
        [&[(operands.len() as u32 + 1) << 16 | code], operands].concat()
    });
    [0x0723_0203, 0x0001_0000, 0, 5, 0]
        .into_iter()
        .chain(words)
        .flat_map(u32::to_ne_bytes)
        .collect()
}

// Rules: ROB-15
#[test]
fn spirv_that_is_cut_anywhere_is_refused() -> Outcome {
    let (driver, whole) = (Driver::new()?, spirv());
    for len in 4..whole.len() {
        driver.refuses(Source::spirv(&whole[..len]), ErrorKind::InvalidArgument, "truncated");
    }
    assert_eq!(driver.gets(Source::spirv(&whole))?, whole);
    Ok(())
}

// Rules: ROB-15
#[test]
fn what_is_not_spirv_is_refused() -> Outcome {
    let driver = Driver::new()?;
    let swapped: Vec<u8> = spirv().chunks(4).flat_map(|word| word.iter().rev()).copied().collect();
    for wrong in [TEXT.as_bytes(), b"\x7fELF\x02\x01\x01\0", &swapped, &spirv()[..3]] {
        driver.refuses(Source::spirv(wrong), ErrorKind::InvalidArgument, "magic number");
    }
    let padded = [spirv(), vec![0; 8]].concat();
    driver.refuses(Source::spirv(padded), ErrorKind::InvalidArgument, "no length");
    // SAFETY: no bytes are in no driver's format.
    for empty in [Source::spirv([]), Source::cubin([]), unsafe { Source::binary([]) }] {
        driver.refuses(empty, ErrorKind::InvalidArgument, "empty");
    }
    Ok(())
}

// Rules: ROB-15
#[test]
fn a_form_that_the_device_cannot_run_is_named() -> Outcome {
    let refused = Device::open("host")?.program(Source::spirv(spirv()));
    assert_refused(refused, ErrorKind::Unsupported, "needs one of: Rust; the source has: SPIR-V");
    Ok(())
}

// Rules: ROB-14, ROB-15
#[test]
fn a_file_has_the_form_of_its_extension_in_any_case() -> Outcome {
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("input as saved");
    std::fs::create_dir_all(&folder)?;
    for (name, form) in
        [("größe.v2.cl", Forms::OPENCL_C), ("A.PTX", Forms::PTX), ("b.Cu", Forms::CUDA)]
    {
        std::fs::write(folder.join(name), format!("\u{feff}{}", TEXT.replace('\n', "\r\n")))?;
        let source = Source::file(folder.join(name))?;
        // Source starts with a directive that has the compiler's messages name the file.
        let directive = format!("#line 1 \"{}\"\n", folder.join(name).display());
        let expected = if form == Forms::PTX { TEXT.to_owned() } else { directive + TEXT };
        assert_eq!((source.forms(), Driver::new()?.gets(source)?), (form, expected.into()));
    }
    assert_refused(
        Source::file(folder.join("a.cl.txt")),
        ErrorKind::InvalidArgument,
        "a.cl.txt is not",
    );
    assert_refused(Source::file(folder.join("absent.cl")), ErrorKind::InvalidArgument, "absent.cl");
    Ok(())
}

// Rules: ROB-32
#[cfg(unix)]
#[test]
fn a_file_that_is_too_long_or_endless_is_not_read_whole() -> Outcome {
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("long input");
    _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder)?;
    std::fs::File::create(folder.join("sparse.cl"))?.set_len(1 << 36)?;
    std::os::unix::fs::symlink("/dev/zero", folder.join("endless.cl"))?;
    let results = ["sparse.cl", "endless.cl"].map(|name| (name, Source::file(folder.join(name))));
    std::fs::remove_dir_all(&folder)?;
    results.into_iter().for_each(|(name, result)| assert_refused(result, ErrorKind::Limit, name));
    Ok(())
}

// Rules: ROB-16
#[test]
fn device_names_are_taken_as_typed() -> Outcome {
    let host = Device::open("host")?;
    for name in ["HOST", "Host:0", " host : 0 ", "host\r\n"] {
        assert_eq!(Device::open(name)?, host, "{name:?}");
    }
    // No machine has this many devices, so each name is understood and then found missing.
    for name in ["CUDA:999", "OpenCL:999", "Level-Zero:999", "level_zero:999", "LevelZero:999"] {
        assert_eq!(Device::open(name).err().map(|it| it.kind()), Some(ErrorKind::Unavailable));
    }
    for name in
        ["", "gpu", "host:", "host:-1", "host:0:0", "cuda:x", "höst", "host:99999999999999999999"]
    {
        assert_refused(Device::open(name), ErrorKind::InvalidArgument, "names look like cuda:0");
    }
    Ok(())
}
