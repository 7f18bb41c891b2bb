//! The configurations. Each is a device and the environment that selects it.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::child::{self, Found};
use super::opt_in::OptIn;
use super::{chooses, process};

// The folders that e2e/install makes.
const POCL: &str = "pocl-7.1";
const INTEL: &str = "intel-2026.2.1";
const OCLGRIND: &str = "oclgrind";
const LOADER: &str = "level-zero-1.33.1";
const VENDORS: &str = "etc/OpenCL/vendors";

const GET_POCL: &str = "e2e/run installs PoCL if micromamba, mamba or conda is on PATH";
const GET_INTEL: &str = "e2e/run installs Intel's runtime if Python has pip, on x86-64";
const GET_OCLGRIND: &str = "install the system package oclgrind, then use e2e/run";
const GET_SYSTEM: &str = "install an OpenCL runtime, such as Debian's pocl-opencl-icd";
const GET_LOADER: &str = "use e2e/run with micromamba, mamba or conda on PATH";
const GET_OLD_LOADER: &str =
    "install Debian's libze1, and use e2e/run with micromamba, mamba or conda";
const GET_SPIRV: &str = "install Debian's clang-15 and llvm-spirv-15, then use e2e/run";
const GET_NVIDIA: &str = "it needs an NVIDIA GPU and its driver";

/// Oclgrind goes on after a report, and exits with status 0. Each report holds one of these.
const OCLGRIND_REPORTS: &[&str] =
    &["Oclgrind - ", "Oclgrind: ", "OCLGRIND FATAL", "\tKernel: ", "\tEntity: "];

const PROBE_LIMIT: Duration = Duration::from_secs(60);

/// Why a configuration cannot run.
#[derive(Clone)]
pub enum Absent {
    /// Something is not installed. Says how to get it.
    Missing(String),
    /// The driver crashed or hung while listing its devices.
    Broken(String),
}

#[derive(Clone, Default)]
pub struct Row {
    pub name: String,
    /// The device and its driver; or why there is none.
    pub device: Option<Result<String, Absent>>,
    pub is_gpu: bool,
    /// Output that fails a case, whatever its exit status.
    pub reports: &'static [&'static str],
    /// Set if the row runs only when it is asked for.
    pub opt_in: Option<OptIn>,
    /// The program, with its first arguments, that starts each of the row's programs; or nothing.
    pub launcher: Vec<OsString>,
    /// `None` removes a variable. Later entries win.
    environment: Vec<(&'static str, Option<OsString>)>,
    how_to_get: &'static str,
}

impl Row {
    pub fn new(name: &str, device: &str, how_to_get: &'static str) -> Self {
        Self { name: name.into(), how_to_get, ..Self::default() }.set("CMDGRAPH_DEVICE", device)
    }

    pub fn set(mut self, variable: &'static str, value: impl AsRef<OsStr>) -> Self {
        self.environment.push((variable, Some(value.as_ref().into())));
        self
    }

    pub fn unset(mut self, variable: &'static str) -> Self {
        self.environment.push((variable, None));
        self
    }

    fn variant(&self, suffix: &str, lowering: &str) -> Self {
        let name = format!("{}/{suffix}", self.name);
        Self { name, ..self.clone() }.set("CMDGRAPH_LOWERING", lowering)
    }

    fn native_and_replayed(&self) -> [Self; 2] {
        [self.variant("native", "native"), self.variant("replayed", "replay")]
    }

    fn missing(&self, why: &str) -> Absent {
        Absent::Missing(format!("{why}; {}", self.how_to_get))
    }

    /// Marks it as missing unless `path` exists.
    pub fn needs(mut self, path: &Path, how_to_get: &str) -> Self {
        if self.device.is_none() && !path.exists() {
            let why = format!("there is no {}; {how_to_get}", path.display());
            self.device = Some(Err(Absent::Missing(why)));
        }
        self
    }

    pub fn is_chosen(&self, filters: &[String]) -> bool {
        match &self.opt_in {
            Some(opt_in) => opt_in.is_asked_for(&self.name, filters),
            None => chooses(filters, &self.name),
        }
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut words = self.launcher.iter().map(OsString::as_os_str).chain([program.as_ref()]);
        let mut command = Command::new(words.next().expect("the program is among them"));
        command.args(words);
        for (variable, value) in &self.environment {
            match value {
                Some(value) => command.env(variable, value),
                None => command.env_remove(variable),
            };
        }
        command
    }

    fn backend(&self) -> &str {
        self.name.split('/').next().unwrap_or_default()
    }
}

/// Where the runner and its runtimes are.
pub struct Machine {
    pub runner: PathBuf,
    pub runtimes: PathBuf,
}

impl Machine {
    pub fn new(runtimes: Option<&Path>) -> std::io::Result<Self> {
        let runner = std::env::current_exe()?;
        let target = runner.ancestors().nth(2).unwrap_or(Path::new("/"));
        let runtimes = std::path::absolute(runtimes.unwrap_or(&target.join("runtimes")))?;
        Ok(Self { runner, runtimes })
    }

    /// Every configuration. Those of the pinned runtimes have yet to [`look`](Self::look).
    pub fn rows(&self) -> Vec<Row> {
        let pocl = self.opencl("pocl-7.1", POCL, GET_POCL);
        let oclgrind = self.opencl("oclgrind", OCLGRIND, GET_OCLGRIND);
        let oclgrind = oclgrind.set("OCLGRIND_CHECK_API", "1").set("OCLGRIND_DATA_RACES", "1");

        let mut rows = Vec::from(Row::new("host", "host", "").native_and_replayed());
        rows.extend(pocl.native_and_replayed());
        rows.push(pocl.variant("coarse-svm", "replay").set("CMDGRAPH_OPENCL_MEMORY", "coarse-svm"));
        rows.extend(self.opencl("intel-cpu", INTEL, GET_INTEL).native_and_replayed());
        rows.push(Row { reports: OCLGRIND_REPORTS, ..oclgrind.set("CMDGRAPH_LOWERING", "replay") });
        rows.extend(self.test_driver_rows());
        rows.extend(self.opt_in_rows());
        rows.extend(self.system_rows());
        rows
    }

    /// Finds out whether the row has its device, unless that is known.
    pub fn look(&self, row: &Row) -> Result<String, Absent> {
        row.device.clone().unwrap_or_else(|| Ok(self.probe(row)?.swap_remove(0).description))
    }

    /// At least one device, as the row's environment shows them.
    fn probe(&self, row: &Row) -> Result<Vec<Found>, Absent> {
        let mut command = row.command(&self.runner);
        command.args(["--probe", row.backend()]);
        let ended = process::run(command, PROBE_LIMIT);
        if let Some(failure) = ended.failure {
            return Err(Absent::Broken(format!("listing devices: {failure}\n{}", ended.output)));
        }
        child::devices(&ended.output).map_err(|why| row.missing(&why))
    }

    /// Shows `row` one pinned OpenCL runtime, through `variable`.
    fn with_runtime(&self, row: Row, variable: &'static str, folder: &str) -> Row {
        let (prefix, how_to_get) = (self.runtimes.join(folder), row.how_to_get);
        // A machine with no OpenCL loader of its own uses the runtime's.
        let mut loaders = OsString::from("libOpenCL.so.1;");
        loaders.push(prefix.join("lib/libOpenCL.so.1"));
        row.needs(&prefix.join(VENDORS), how_to_get)
            .set(variable, prefix.join(VENDORS))
            .set("OPENCL_DYLIB_PATH", loaders)
            .set("POCL_CACHE_DIR", self.runtimes.join("cache").join(folder))
            .unset("OCL_ICD_FILENAMES")
            .unset("CMDGRAPH_OPENCL_MEMORY")
    }

    fn opencl(&self, name: &str, folder: &str, how_to_get: &'static str) -> Row {
        let row = Row::new(&format!("opencl/{name}"), "opencl:0", how_to_get);
        self.with_runtime(row, "OCL_ICD_VENDORS", folder)
    }

    /// A library of this project that was built beside the runner.
    pub fn library(&self, name: &str) -> PathBuf {
        self.runner.with_file_name(format!("{DLL_PREFIX}cmdgraph_{name}{DLL_SUFFIX}"))
    }

    /// Gives `row` what the test driver needs to run.
    pub fn with_test_driver(&self, row: Row) -> Row {
        let row = row
            .needs(&self.library("level_zero_driver"), "e2e/run builds the test driver")
            .needs(&self.runtimes.join(POCL), GET_POCL);
        self.with_runtime(row, "CMDGRAPH_ZE_OPENCL", POCL)
            .unset("CMDGRAPH_ZE_HIDE")
            .unset("CMDGRAPH_ZE_RELEASE")
    }

    fn test_driver_rows(&self) -> [Row; 3] {
        let compiler = self.runtimes.join("opencl-c-to-spirv");
        let loader = self.runtimes.join(LOADER).join("lib");
        let row = self
            .with_test_driver(Row::new("level-zero", "level-zero:0", GET_LOADER))
            .needs(&compiler, GET_SPIRV)
            .set("ZE_ENABLE_ALT_DRIVERS", self.library("level_zero_driver"))
            .set("ZE_ENABLE_VALIDATION_LAYER", "1")
            .set("ZE_ENABLE_PARAMETER_VALIDATION", "1")
            .set("ZE_ENABLE_TRACING_LAYER", "1")
            .set("CMDGRAPH_ZE_COMPILER", &compiler)
            .set("CMDGRAPH_ZE_SPIRV_CACHE", self.runtimes.join("cache/spirv"));
        let new = row.clone().needs(&loader, GET_LOADER).set("LD_LIBRARY_PATH", &loader);
        [
            new.variant("mutable", "native"),
            new.variant("immutable", "native").set("CMDGRAPH_ZE_HIDE", "mutable"),
            Row { how_to_get: GET_OLD_LOADER, ..row.variant("old-loader", "native") },
        ]
    }

    /// The devices of the drivers that the machine has.
    fn system_rows(&self) -> Vec<Row> {
        let is_nvidia = |found: &Found| found.description.contains("NVIDIA");
        let only = |row: &Row, keep: &dyn Fn(&Found) -> bool| {
            let found: Vec<_> = self.probe(row)?.into_iter().filter(keep).collect();
            if found.is_empty() { Err(row.missing("no such device")) } else { Ok(found) }
        };
        let system = Row::new("opencl/system", "opencl:0", GET_SYSTEM);
        let gpu = |name, device, how| Row { is_gpu: true, ..Row::new(name, device, how) };
        // Containers have NVIDIA's library, but seldom the file that registers it.
        let nvidia = gpu("opencl/nvidia", "opencl:0", GET_NVIDIA)
            .set("OCL_ICD_FILENAMES", "libnvidia-opencl.so.1");
        let level_zero =
            gpu("level-zero/system", "level-zero:0", "it needs an Intel GPU and its driver")
                .unset("ZE_ENABLE_ALT_DRIVERS");
        let cuda = gpu("cuda", "cuda:0", GET_NVIDIA);
        [
            (only(&system, &|found| !is_nvidia(found)), system),
            (only(&nvidia, &is_nvidia), nvidia),
            (self.probe(&level_zero), level_zero),
            (self.probe(&cuda), cuda),
        ]
        .into_iter()
        .flat_map(|(found, row)| match found {
            Ok(found) => found.iter().enumerate().flat_map(|it| device_rows(&row, it)).collect(),
            Err(absent) => {
                Vec::from(Row { device: Some(Err(absent)), ..row }.native_and_replayed())
            }
        })
        .collect()
    }
}

/// The rows of a driver's device `index`. All but the first have the index in their names.
fn device_rows(driver: &Row, (index, found): (usize, &Found)) -> Vec<Row> {
    let mut row = driver.clone().set("CMDGRAPH_DEVICE", &found.name);
    if index > 0 {
        row.name = format!("{}/{index}", row.name);
    }
    (row.device, row.is_gpu) = (Some(Ok(found.description.clone())), found.is_gpu);
    let [native, replayed] = row.native_and_replayed();
    // With no native graphs, both rows would replay.
    found.has_graphs.then_some(native).into_iter().chain([replayed]).collect()
}
