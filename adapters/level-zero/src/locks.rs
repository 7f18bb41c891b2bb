//! The locks that guard the arguments and sizes which a driver's kernel holds.
//!
//! A lock is chosen by the kernel's handle, because a foreign kernel can be wrapped twice. A thread
//! holds several only while it also holds [`MANY`], so no order among them is needed to avoid
//! deadlock.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard};

use cmdgraph_adapter::lock;

pub(crate) type Guard = MutexGuard<'static, ()>;

static STRIPES: [Mutex<()>; 61] = [const { Mutex::new(()) }; _];
static MANY: Mutex<()> = Mutex::new(());

fn stripe(kernel: usize) -> usize {
    kernel % STRIPES.len()
}

pub(crate) fn lock_kernel(kernel: usize) -> Guard {
    lock(&STRIPES[stripe(kernel)])
}

/// Locks `kernels`, but leaves `own` for the caller to [`lock_kernel`] while it holds these.
pub(crate) fn lock_others(own: usize, kernels: impl Iterator<Item = usize>) -> Vec<Guard> {
    let stripes: BTreeSet<_> = kernels.map(stripe).filter(|it| *it != stripe(own)).collect();
    [&MANY].into_iter().chain(stripes.into_iter().map(|it| &STRIPES[it])).map(lock).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alternatives_are_held_whichever_of_them_is_appended() {
        let kernels = [1, 2, 2 + STRIPES.len(), 3];
        std::thread::scope(|scope| {
            for own in kernels {
                scope.spawn(move || {
                    for _ in 0..200 {
                        let _others = lock_others(own, kernels.into_iter());
                        let _own = lock_kernel(own);
                        assert!(kernels.iter().all(|it| STRIPES[stripe(*it)].try_lock().is_err()));
                    }
                });
            }
        });
    }
}
