//! Helpers for the adapters' unit tests. They need no driver.

use std::sync::Arc;

use crate::{Arg, Capabilities, Geometry, Kernel, KernelInfo, Launch, Op, Patcher};

struct Described(KernelInfo);

impl Kernel for Described {
    fn info(&self) -> &KernelInfo {
        &self.0
    }

    fn native(&self) -> usize {
        0
    }
}

/// A launch of one item, of a new kernel that no driver knows.
pub fn launch(info: KernelInfo) -> Launch {
    Launch {
        kernel: Arc::new(Described(info)),
        geometry: Geometry { dimensions: 1, groups: [1; 3], local: [1; 3], offset: [0; 3] },
        args: Default::default(),
        data: Default::default(),
        shared_bytes: 0,
        cluster: None,
        cooperative: false,
    }
}

/// The `PATCH_*` flags that `patcher` lives up to when its node 0 is `old`, a launch with an even
/// number of groups. `other` is the kernel to swap in.
pub fn patch_flags(patcher: &dyn Patcher, old: &Launch, other: &Arc<dyn Kernel>) -> Capabilities {
    let flag_if_taken = |flag, change: &dyn Fn(&mut Launch)| {
        let mut new = old.clone();
        change(&mut new);
        let refusal = patcher.refusal(0, &Op::Launch(old.clone()), &Op::Launch(new));
        if refusal.is_none() { flag } else { Capabilities::empty() }
    };
    flag_if_taken(Capabilities::PATCH_ARGUMENTS, &|new| new.args.push(Arg::Null))
        | flag_if_taken(Capabilities::PATCH_GLOBAL_SIZE, &|new| new.geometry.groups[0] += 1)
        | flag_if_taken(Capabilities::PATCH_OFFSET, &|new| new.geometry.offset[0] += 1)
        | flag_if_taken(Capabilities::PATCH_KERNEL, &|new| new.kernel = other.clone())
        | flag_if_taken(Capabilities::PATCH_LOCAL_SIZE, &|new| {
            new.geometry.local[0] *= 2;
            new.geometry.groups[0] /= 2;
        })
}

/// Two launches of different kernels, as [`patch_flags`] takes them.
pub fn two_launches() -> [Launch; 2] {
    [(); 2].map(|()| {
        let mut launch = launch(KernelInfo::default());
        launch.geometry.groups[0] = 4;
        launch
    })
}
