//! Rust functions as kernels.
//!
//! Nothing is compiled, and a kernel never changes, so any number of threads may run one at once.

use std::sync::Arc;

use cmdgraph_adapter::{self as adapter, HostFn, HostKernel, KernelInfo, Result, invalid};

pub struct Program(Vec<Arc<Kernel>>);

pub struct Kernel {
    pub info: KernelInfo,
    pub body: Arc<dyn HostFn>,
}

impl Program {
    pub fn new(kernels: &[HostKernel]) -> Self {
        let kernel = |HostKernel { name, args, body }: HostKernel| {
            let info = KernelInfo {
                name,
                args: Some(args),
                group_items: crate::GROUP_ITEMS,
                takes_offset: true,
                ..KernelInfo::default()
            };
            Arc::new(Kernel { info, body })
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
}
