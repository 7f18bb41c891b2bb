//! Builds a file's translation with g++, and runs it in a process of its own.
//!
//! `cuda.h` stands in for CUDA, and `launch.h` for the driver. So this checks the translator and the
//! prelude's own logic, but neither CUDA's maths library nor the prelude's inline PTX.

use std::fmt::Write;
use std::fs;
use std::process::Command;

use cmdgraph_code::opencl_c;

use crate::file::{Argument, File};
use crate::{Outputs, Result};

/// As on a GPU, integers wrap and memory has no type.
const OPTIONS: &str = "-std=c++17 -w -fsigned-char -fwrapv -fno-strict-aliasing -ffp-contract=off \
                       -frounding-math -fmax-errors=3 -pipe -o program program.cpp";

/// The CUDA C++ for a file.
fn translate(file: &File) -> Result<String> {
    Ok(opencl_c::to_cuda(&file.text, &file.flags).map_err(|error| error.message)?.0)
}

/// The C++ expression for a kernel of the translation.
fn symbol(kernel: &str) -> String {
    format!("__cl::user::__cl_name_{kernel}")
}

pub fn run(file: &File) -> Result<Outputs> {
    let folder = tempfile::tempdir().map_err(|error| error.to_string())?;
    let write = |name: &str, bytes: &[u8]| {
        fs::write(folder.path().join(name), bytes).map_err(|error| error.to_string())
    };
    let (mut main, mut input) = (String::new(), Vec::new());
    for run in &file.runs {
        let mut args = String::new();
        for argument in &run.args {
            let (kind, size, bytes) = match argument {
                Argument::Buffer(_, bytes) => ("buffer", bytes.len(), bytes.as_slice()),
                Argument::Value(bytes) => ("value", bytes.len(), bytes.as_slice()),
                Argument::Local(size) => ("local", *size, [].as_slice()),
            };
            write!(args, "{{__cpu::{kind}, {size}}}, ").unwrap();
            input.extend_from_slice(bytes);
        }
        let [items, group] = [run.items, run.group].map(|[x, y, z]| format!("{{{x}, {y}, {z}}}"));
        let (kernel, dimensions) = (symbol(&run.kernel), run.dimensions());
        writeln!(main, "__cpu::launch({kernel}, {dimensions}, {items}, {group}, {{{args}}});")
            .unwrap();
    }
    let (cuda, launch) = (include_str!("cuda.h"), include_str!("launch.h"));
    let program = format!(
        "{cuda}{launch}#line 1 \"prelude\"\n{}\nint main() {{\n{main}}}\n",
        translate(file)?
    );
    write("program.cpp", program.as_bytes())?;
    write("input", &input)?;

    let includes = file.flags.iter().filter(|flag| flag.starts_with("-I"));
    let mut compiler = Command::new("g++");
    complete(compiler.args(OPTIONS.split_whitespace()).args(includes).current_dir(&folder))?;
    complete(Command::new(folder.path().join("program")).current_dir(&folder))?;

    let output = fs::read(folder.path().join("output")).map_err(|error| error.to_string())?;
    let mut rest = output.as_slice();
    let mut take = |len| rest.split_off(..len).map(Vec::from).ok_or("its output is short".into());
    file.runs
        .iter()
        .map(|run| run.buffers().map(|(_, bytes)| take(bytes.len())).collect())
        .collect()
}

fn complete(command: &mut Command) -> Result<()> {
    let name = command.get_program().to_string_lossy().into_owned();
    let ended = command.output().map_err(|error| format!("cannot run {name}: {error}"))?;
    if ended.status.success() {
        return Ok(());
    }
    let log = String::from_utf8_lossy(&ended.stderr);
    let telling = log
        .lines()
        .filter(|line| ["error", "required from here"].iter().any(|it| line.contains(it)));
    Err(format!("{name}: {}\n{}", ended.status, telling.collect::<Vec<_>>().join("\n")))
}
