//! The configurations that run real GPU drivers with no GPU.
//!
//! Their drivers are large and cannot be pinned, so each runs only when it is asked for by name. It
//! then fails if it cannot be set up.

use std::path::Path;

use super::rows::{Absent, Machine, Row};

// The folders that e2e/install makes, which are also its names for them.
const INTEL_GPU: &str = "intel-gpu";
const RUSTICL: &str = "rusticl";
const LAUNCHER: &str = "in-debian-tree";
const LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";

const GET: &str = "e2e/run installs the driver from Debian unstable, on Debian for x86-64";

/// Intel's name for a product, and its slices, subslices and execution units.
const INTEL_PRODUCTS: [(&str, &str); 3] = [("bmg", "5x4x8"), ("pvc", "8x8x8"), ("dg2", "8x4x16")];

#[derive(Clone)]
pub struct OptIn {
    /// What e2e/install has to be asked for.
    pub runtime: &'static str,
    /// The parts of the row's name that no ordinary row has.
    words: Vec<&'static str>,
}

impl OptIn {
    /// A filter must hold a whole word, so that `-c level-zero` or `-c intel` installs nothing.
    pub fn is_asked_for(&self, row: &str, filters: &[String]) -> bool {
        let names = |filter: &String| self.words.iter().any(|word| filter.contains(word));
        filters.iter().any(|filter| row.contains(filter) && names(filter))
    }
}

impl Machine {
    pub fn opt_in_rows(&self) -> Vec<Row> {
        let intel = INTEL_PRODUCTS.map(|(product, size)| self.intel_shim(product, size));
        intel.into_iter().chain([self.rusticl()]).collect()
    }

    fn intel_shim(&self, product: &'static str, size: &str) -> Row {
        let name = format!("level-zero/intel-shim/{product}");
        let (shim, test) = (self.library("level_zero_shim"), self.library("level_zero_driver"));
        let opt_in = OptIn { runtime: INTEL_GPU, words: vec!["shim", product] };
        let cache = self.runtimes.join("cache");
        let row = self.in_tree(Row::new(&name, "level-zero:0", GET), opt_in, &[]);
        let intel = self.runtimes.join(INTEL_GPU).join(LIBRARIES).join("libze_intel_gpu.so.1");
        self.with_test_driver(row)
            .needs(&shim, "e2e/run builds the shim")
            .set("CMDGRAPH_LOWERING", "native")
            .set("ZE_ENABLE_ALT_DRIVERS", shim)
            .set("CMDGRAPH_ZE_TEST_DRIVER", test)
            .set("CMDGRAPH_ZE_INTEL_DRIVER", intel)
            // Intel's driver compiles OpenCL C itself, in a format that the validation layer refuses.
            .unset("CMDGRAPH_ZE_COMPILER")
            .unset("ZE_ENABLE_VALIDATION_LAYER")
            .unset("ZE_ENABLE_TRACING_LAYER")
            // These make it encode commands for a simulator that is not there, and drop them.
            .set("NEOReadDebugKeys", "1")
            .set("SetCommandStreamReceiver", "1")
            .set("UseAubStream", "0")
            .set("UseExternalAllocatorForSshAndDsh", "0")
            .set("TrackNumCsrClientsOnSyncPoints", "0")
            .set("ProductFamilyOverride", product)
            .set("HardwareInfoOverride", size)
            .set("NEO_CACHE_PERSISTENT", "1")
            .set("NEO_CACHE_DIR", cache.join(INTEL_GPU))
            // The device calls itself a GPU, but the CPU does the work.
            .set("CMDGRAPH_NESTS", std::env::var_os("CMDGRAPH_NESTS").unwrap_or("10".into()))
    }

    fn rusticl(&self) -> Row {
        let opt_in = OptIn { runtime: RUSTICL, words: vec![RUSTICL] };
        self.in_tree(Row::new("opencl/rusticl", "opencl:0", GET), opt_in, &["--overlay"])
            .set("CMDGRAPH_LOWERING", "replay")
            .set("OCL_ICD_VENDORS", self.runtimes.join(RUSTICL).join("etc/OpenCL/vendors"))
            .set("RUSTICL_ENABLE", "llvmpipe")
            .set("MESA_SHADER_CACHE_DIR", self.runtimes.join("cache").join(RUSTICL))
            .unset("OCL_ICD_FILENAMES")
            .unset("OPENCL_DYLIB_PATH")
            .unset("CMDGRAPH_OPENCL_MEMORY")
    }

    /// Makes `row` run its programs on the libraries of its runtime.
    fn in_tree(&self, mut row: Row, opt_in: OptIn, options: &[&str]) -> Row {
        let (tree, launcher) = (self.runtimes.join(opt_in.runtime), self.runtimes.join(LAUNCHER));
        if !tree.join(".installed").exists() {
            row.device = Some(Err(Absent::Missing(why_not_installed(&tree))));
        }
        row.opt_in = Some(opt_in);
        row.launcher.push(launcher.clone().into());
        row.launcher.extend(options.iter().map(Into::into).chain([tree.into()]));
        row.needs(&launcher, GET)
    }
}

/// The last words of the installation, if one was tried.
fn why_not_installed(tree: &Path) -> String {
    let log = std::fs::read_to_string(tree.with_extension("log")).unwrap_or_default();
    match log.lines().rfind(|line| !line.trim().is_empty()) {
        Some(line) => format!("{} did not install: {line}", tree.display()),
        None => format!("there is no {}; {GET}", tree.display()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(runtimes: &Path) -> Vec<Row> {
        Machine::new(Some(runtimes)).unwrap().opt_in_rows()
    }

    #[test]
    fn only_its_own_name_asks_for_a_row() {
        let asked = |filters: &[&str]| {
            let filters: Vec<_> = filters.iter().map(ToString::to_string).collect();
            let mut rows = rows("/nowhere".as_ref());
            rows.retain(|row| row.is_chosen(&filters));
            rows.into_iter().map(|row| row.name).collect::<Vec<_>>()
        };
        assert_eq!(asked(&[]), [""; 0]);
        assert_eq!(asked(&["level-zero", "opencl", "intel", "g"]), [""; 0]);
        assert_eq!(asked(&["bmg", "rusticl"]), ["level-zero/intel-shim/bmg", "opencl/rusticl"]);
        assert_eq!(asked(&["intel-shim/pvc"]), ["level-zero/intel-shim/pvc"]);
        assert_eq!(asked(&["intel-shim"]).len(), 3);
    }

    #[test]
    fn a_failed_installation_is_the_reason() {
        let runtimes = tempfile::tempdir().unwrap();
        std::fs::write(runtimes.path().join("rusticl.log"), "Reading\nE: no mirror\n\n").unwrap();
        let device = rows(runtimes.path()).pop().unwrap().device;
        assert!(matches!(device, Some(Err(Absent::Missing(why))) if why.ends_with("E: no mirror")));
    }
}
