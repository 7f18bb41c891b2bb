//! Kernels of our own, in PTX so that they need no compiler but the driver's.
//!
//! A kernel node can be patched into any other kernel node. With copies, fills and doing nothing
//! as kernels, one node can become any of them. Each of those waits for its predecessors itself, so
//! it may follow a programmatic edge.
//!
//! These kernels are loaded when the device is opened, so that no submit loads code. Only the
//! condition kernel is loaded later, by the first thread that builds a loop or a branch.

mod launch;

use std::sync::{Arc, OnceLock};

use cmdgraph_adapter::{Capabilities, Result};
use cudarc::driver::sys::CUfunction;
pub(crate) use launch::{BuiltinLaunch, copy, fill, fill_parts, set_words};

use crate::context::Context;
use crate::driver::refused;
use crate::module::Module;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Routine {
    Nothing,
    Copy1,
    Copy2,
    Copy4,
    Copy8,
    Copy16,
    /// A fill with a short pattern. Parameter bytes cost time at each launch and patch, so the
    /// usual patterns get a kernel with a small parameter.
    FillShort,
    FillLong,
    FillBytes,
}

impl Routine {
    const ALL: [Self; 9] = [
        Self::Nothing,
        Self::Copy1,
        Self::Copy2,
        Self::Copy4,
        Self::Copy8,
        Self::Copy16,
        Self::FillShort,
        Self::FillLong,
        Self::FillBytes,
    ];

    /// The bytes that one thread moves at a time.
    fn unit(self) -> usize {
        match self {
            Self::Nothing | Self::Copy1 | Self::FillBytes => 1,
            Self::Copy2 => 2,
            Self::Copy4 => 4,
            Self::Copy8 => 8,
            Self::Copy16 | Self::FillShort | Self::FillLong => 16,
        }
    }

    /// The size of a fill's parameter.
    fn fill_bytes(self) -> usize {
        launch::FILL_HEADER
            + if self == Self::FillShort { launch::SHORT_PIECE } else { launch::LONG_PIECE }
    }

    fn name(self) -> String {
        format!("cmdgraph_{self:?}")
    }

    fn source(self) -> String {
        let template = match self {
            Self::Nothing => include_str!("nothing.ptx"),
            Self::FillShort | Self::FillLong | Self::FillBytes => include_str!("fill.ptx"),
            _ => include_str!("copy.ptx"),
        };
        let (kind, value) = match self.unit() {
            1 => (".u8", "%v0"),
            2 => (".u16", "%v0"),
            4 => (".u32", "%v0"),
            8 => (".v2.u32", "{%v0, %v1}"),
            _ => (".v4.u32", "{%v0, %v1, %v2, %v3}"),
        };
        (template.replace("@NAME", &self.name()))
            .replace("@UNIT", &self.unit().to_string())
            .replace("@BYTES", &self.fill_bytes().to_string())
            .replace("@TYPE", kind)
            .replace("@VALUE", value)
    }
}

const CONDITION: &str = "cmdgraph_Condition";

fn module_source(kernels: &str, programmatic: bool) -> String {
    let (target, trigger, wait) = match programmatic {
        true => ("sm_90", "griddepcontrol.launch_dependents;", "griddepcontrol.wait;"),
        false => ("sm_50", "", ""),
    };
    let kernels = kernels.replace("@TRIGGER", trigger).replace("@WAIT", wait);
    format!(".version 7.8\n.target {target}\n.address_size 64\n{kernels}")
}

fn routines_source(programmatic: bool) -> String {
    module_source(&Routine::ALL.map(Routine::source).concat(), programmatic)
}

fn condition_source() -> String {
    module_source(&include_str!("condition.ptx").replace("@NAME", CONDITION), false)
}

pub(crate) struct Builtins {
    functions: Vec<CUfunction>,
    module: Module,
    /// The condition kernel has a module of its own, because drivers without conditional nodes
    /// cannot link it.
    condition: OnceLock<(Module, CUfunction)>,
}

// SAFETY: function handles are not tied to a thread.
unsafe impl Send for Builtins {}
// SAFETY: the driver's calls on functions are thread-safe.
unsafe impl Sync for Builtins {}

impl Builtins {
    pub fn load(context: &Arc<Context>) -> Result<Self> {
        let programmatic = context.properties.has(Capabilities::PROGRAMMATIC_EDGES);
        let module = Module::from_ptx(context, &routines_source(programmatic))?;
        let functions = Routine::ALL.iter().map(|routine| module.handle(&routine.name()));
        Ok(Self {
            functions: functions.collect::<Result<_>>()?,
            module,
            condition: OnceLock::new(),
        })
    }

    pub fn function(&self, routine: Routine) -> CUfunction {
        self.functions[routine as usize]
    }

    /// The kernel that sets a conditional node's value.
    pub fn condition(&self) -> Result<CUfunction> {
        if let Some((_, function)) = self.condition.get() {
            return Ok(*function);
        }
        let context = self.module.context();
        let module = Module::from_ptx(context, &condition_source()).map_err(refused)?;
        let function = module.handle(CONDITION).map_err(refused)?;
        Ok(self.condition.get_or_init(|| (module, function)).1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::toolkit;

    #[test]
    fn routines_are_listed_in_index_order() {
        assert!(Routine::ALL.iter().enumerate().all(|(index, routine)| *routine as usize == index));
    }

    #[test]
    #[ignore = "needs the CUDA toolkit"]
    fn every_kernel_assembles() {
        for (programmatic, chip) in [(false, "sm_75"), (true, "sm_90"), (true, "sm_120")] {
            assert_eq!(toolkit::ptxas(&routines_source(programmatic), chip).err(), None);
            assert_eq!(toolkit::ptxas(&condition_source(), chip).err(), None);
        }
    }
}
