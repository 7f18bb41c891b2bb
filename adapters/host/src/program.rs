//! Rust functions as kernels.
//!
//! Nothing is compiled, and a kernel never changes, so any number of threads may run one at once.

use std::sync::Arc;

use cmdgraph_adapter::{
    self as adapter, HostFn, HostForm, HostKernel, KernelInfo, Launch, Result, invalid,
};

use crate::chunks;
use crate::pace::Pace;

pub struct Program(Vec<Arc<Kernel>>);

pub struct Kernel {
    pub info: KernelInfo,
    pub form: HostForm,
    pub body: Arc<dyn HostFn>,
    /// The time of an item in its latest launch that was timed.
    pub pace: Pace,
}

impl Program {
    pub fn new(kernels: &[HostKernel]) -> Self {
        let kernel = |HostKernel { name, args, form, body }: HostKernel| {
            let info = KernelInfo {
                name,
                args: Some(args),
                group_items: crate::GROUP_ITEMS,
                borrows_outputs: matches!(form, HostForm::Chunks { .. }),
                takes_offset: matches!(form, HostForm::Groups),
                ..KernelInfo::default()
            };
            Arc::new(Kernel { info, form, body, pace: Pace::default() })
        };
        Self(kernels.iter().cloned().map(kernel).collect())
    }
}

impl adapter::Program for Program {
    fn kernel(&self, name: &str) -> Result<Arc<dyn adapter::Kernel>> {
        let found =
            self.0.iter().find(|kernel| kernel.info.name == name).map(|kernel| kernel.clone() as _);
        found.ok_or_else(|| invalid(format!("the program has no kernel `{name}`")))
    }
}

impl adapter::Kernel for Kernel {
    fn info(&self) -> &KernelInfo {
        &self.info
    }

    fn native(&self) -> usize {
        0
    }

    fn check(&self, launch: &Launch) -> Result<()> {
        match &self.form {
            HostForm::Groups => Ok(()),
            HostForm::Chunks { outputs } => chunks::check(launch, outputs),
        }
    }
}
