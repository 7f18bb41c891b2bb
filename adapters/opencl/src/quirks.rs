//! The table of workarounds for particular drivers.
//!
//! No other module looks at a driver's name: they ask for one of the [`Quirks`], each of which
//! states its reason. A device's quirks are fixed when it is found, so any thread may read them.

use cmdgraph_adapter::DeviceType;

/// An extension's major, minor and patch version.
pub(crate) type Revision = (u32, u32, u32);

/// The drivers that the table tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Driver {
    Pocl,
    Intel,
    Oclgrind,
    Nvidia,
    Other,
}

impl Driver {
    pub fn of(platform_name: &str) -> Self {
        match platform_name {
            "Portable Computing Language" => Self::Pocl,
            "Oclgrind" => Self::Oclgrind,
            "NVIDIA CUDA" => Self::Nvidia,
            name if name.starts_with("Intel(R) OpenCL") => Self::Intel,
            _ => Self::Other,
        }
    }
}

/// What the table is looked up by.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Identity {
    pub driver: Driver,
    pub device_type: DeviceType,
    /// The revision of `cl_khr_command_buffer`.
    pub command_buffer: Option<Revision>,
    /// The revision of `cl_khr_command_buffer_mutable_dispatch`.
    pub mutable_dispatch: Option<Revision>,
}

impl Identity {
    fn is_cpu_with(&self, driver: Driver, revision: Revision) -> bool {
        (self.driver, self.device_type, self.command_buffer)
            == (driver, DeviceType::Cpu, Some(revision))
    }
}

bitflags::bitflags! {
    /// The ways in which a driver needs its own treatment. [`Quirks::of`] says who has each.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Quirks: u32 {
        /// Signatures and rules differ between revisions, so only tested ones are used.
        const TESTED_COMMAND_BUFFERS = 1 << 0;
        /// The update call has changed between revisions, so only the tested one is used.
        const TESTED_MUTABLE_DISPATCH = 1 << 1;
        /// Copy and fill commands have other signatures or are missing, so kernels stand in.
        const EARLY_SIGNATURES = 1 << 2;
        /// Arguments are read when a buffer is enqueued, so each command has its own kernel.
        const LATE_ARGUMENTS = 1 << 3;
        /// A buffer is still pending just after its event completes, so updates are retried.
        const LINGERING_PENDING_STATE = 1 << 4;
        /// PoCL enqueues a command buffer with 16 bytes of the caller's stack a command.
        const COMMANDS_ON_STACK = 1 << 5;
        /// This driver runs a command buffer more slowly than the same commands one by one.
        const SLOW_COMMAND_BUFFERS = 1 << 6;
        /// Each run of a command buffer leaks about 2 KiB a kernel.
        const LEAKY_COMMAND_BUFFERS = 1 << 7;
        /// PoCL aborts on a binary that it cannot parse, so only its own format is passed on.
        const UNCHECKED_BINARIES = 1 << 8;
        /// An enqueue walks a buffer's sub-buffers unlocked, while workers may destroy them.
        const UNLOCKED_SUB_BUFFERS = 1 << 9;
        /// Program-scope variables compile but have no size, so OpenCL C 2.0 code is opaque.
        const UNREPORTED_GLOBALS = 1 << 10;
        /// Constants count as program-scope variables, so OpenCL C 1.x code is not asked.
        const CONSTANTS_COUNT_AS_GLOBALS = 1 << 11;
        /// Oclgrind keeps its commands in unlocked global tables, so calls take turns.
        const NOT_THREAD_SAFE = 1 << 12;
        /// A kernel object breaks once a parameter changes between SVM and a `cl_mem` or null.
        const FIXED_ARGUMENT_CLASSES = 1 << 13;
        /// A marker's profile holds no times, so a fill of one word is timed in its place.
        const UNTIMED_MARKERS = 1 << 14;
        /// `clWaitForEvents` keeps the calling thread busy, so long waits poll and sleep.
        const SPINNING_WAITS = 1 << 15;
        /// An event's callback comes up to 20 ms late, so events are polled.
        const LATE_CALLBACKS = 1 << 16;
        /// `clSVMFree` waits for the device, so it is called only where the core frees memory. The
        /// driver reads a kernel's list of allocations at the enqueue, and needs no later free.
        const BLOCKING_FREES = 1 << 17;
        /// Messages ignore `#line`, and give the source a name of the driver's.
        const IGNORED_LINE_DIRECTIVES = 1 << 18;
        /// A launch takes up to a fifth longer with SVM pointers than with `cl_mem` objects, so it
        /// gets [buffers over that memory](crate::svm_buffers) where it can.
        const SLOW_SVM_ARGUMENTS = 1 << 19;
    }
}

/// The most commands in a buffer, under [`Quirks::COMMANDS_ON_STACK`]: 128 KiB of stack.
pub(crate) const STACK_COMMANDS: usize = 8192;

impl Quirks {
    pub fn of(id: &Identity) -> Self {
        let pocl = id.driver == Driver::Pocl;
        let pocl_3 = id.is_cpu_with(Driver::Pocl, (0, 9, 0));
        let pocl_7 = id.is_cpu_with(Driver::Pocl, (0, 9, 6));
        let intel_cpu = id.is_cpu_with(Driver::Intel, (1, 0, 0));
        let table = [
            (Self::TESTED_COMMAND_BUFFERS, pocl_3 || pocl_7 || intel_cpu),
            (Self::TESTED_MUTABLE_DISPATCH, id.mutable_dispatch == Some((0, 9, 3))),
            (Self::EARLY_SIGNATURES, id.command_buffer.is_some_and(|found| found < (0, 9, 5))),
            (Self::LATE_ARGUMENTS, pocl_3),
            (Self::LINGERING_PENDING_STATE, pocl_7),
            (Self::COMMANDS_ON_STACK, pocl),
            (Self::SLOW_COMMAND_BUFFERS, pocl || intel_cpu),
            (Self::LEAKY_COMMAND_BUFFERS, intel_cpu),
            (Self::UNCHECKED_BINARIES, pocl),
            (Self::UNLOCKED_SUB_BUFFERS, pocl && id.command_buffer > Some((0, 9, 0))),
            (Self::UNREPORTED_GLOBALS, id.driver == Driver::Oclgrind || pocl_3),
            (Self::CONSTANTS_COUNT_AS_GLOBALS, id.driver == Driver::Intel),
            (Self::NOT_THREAD_SAFE, id.driver == Driver::Oclgrind),
            (Self::FIXED_ARGUMENT_CLASSES, id.driver == Driver::Nvidia),
            (Self::UNTIMED_MARKERS, id.driver == Driver::Nvidia),
            (Self::SPINNING_WAITS, id.driver == Driver::Nvidia),
            (Self::LATE_CALLBACKS, id.driver == Driver::Nvidia),
            (Self::BLOCKING_FREES, id.driver == Driver::Nvidia),
            (Self::IGNORED_LINE_DIRECTIVES, matches!(id.driver, Driver::Nvidia | Driver::Oclgrind)),
            (Self::SLOW_SVM_ARGUMENTS, id.driver == Driver::Nvidia || intel_cpu),
        ];
        table.into_iter().filter(|(_, applies)| *applies).map(|(quirk, _)| quirk).collect()
    }

    /// Why replay is the better default although command buffers work.
    pub fn replay_reason(self) -> Option<String> {
        let mut reasons = Vec::new();
        if self.contains(Self::SLOW_COMMAND_BUFFERS) {
            reasons.push(
                "this driver runs a command buffer more slowly than the same commands one by one",
            );
        }
        if self.contains(Self::LEAKY_COMMAND_BUFFERS) {
            reasons.push("each run of a command buffer leaks about 2 KiB a kernel");
        }
        (!reasons.is_empty()).then(|| reasons.join(", and "))
    }
}

#[cfg(test)]
mod tests {
    use DeviceType::{Cpu, Gpu};

    use super::*;

    const POCL: &str = "Portable Computing Language";

    fn quirks(
        platform: &str,
        device_type: DeviceType,
        command_buffer: Option<Revision>,
        mutable_dispatch: Option<Revision>,
    ) -> Quirks {
        let driver = Driver::of(platform);
        Quirks::of(&Identity { driver, device_type, command_buffer, mutable_dispatch })
    }

    #[test]
    fn pocl_3_1() {
        assert_eq!(
            quirks(POCL, Cpu, Some((0, 9, 0)), None),
            Quirks::TESTED_COMMAND_BUFFERS
                | Quirks::EARLY_SIGNATURES
                | Quirks::LATE_ARGUMENTS
                | Quirks::COMMANDS_ON_STACK
                | Quirks::SLOW_COMMAND_BUFFERS
                | Quirks::UNCHECKED_BINARIES
                | Quirks::UNREPORTED_GLOBALS
        );
    }

    #[test]
    fn pocl_7_1() {
        assert_eq!(
            quirks(POCL, Cpu, Some((0, 9, 6)), Some((0, 9, 3))),
            Quirks::TESTED_COMMAND_BUFFERS
                | Quirks::TESTED_MUTABLE_DISPATCH
                | Quirks::LINGERING_PENDING_STATE
                | Quirks::COMMANDS_ON_STACK
                | Quirks::SLOW_COMMAND_BUFFERS
                | Quirks::UNCHECKED_BINARIES
                | Quirks::UNLOCKED_SUB_BUFFERS
        );
    }

    #[test]
    fn intel_cpu_runtime() {
        assert_eq!(
            quirks("Intel(R) OpenCL", Cpu, Some((1, 0, 0)), Some((0, 9, 3))),
            Quirks::TESTED_COMMAND_BUFFERS
                | Quirks::TESTED_MUTABLE_DISPATCH
                | Quirks::SLOW_COMMAND_BUFFERS
                | Quirks::LEAKY_COMMAND_BUFFERS
                | Quirks::CONSTANTS_COUNT_AS_GLOBALS
                | Quirks::SLOW_SVM_ARGUMENTS
        );
    }

    #[test]
    fn replay_is_preferred_for_every_reason_that_applies() {
        assert_eq!(Quirks::TESTED_COMMAND_BUFFERS.replay_reason(), None);
        let both = (Quirks::SLOW_COMMAND_BUFFERS | Quirks::LEAKY_COMMAND_BUFFERS).replay_reason();
        assert!(both.is_some_and(|reason| reason.contains("slowly") && reason.contains("leaks")));
    }

    #[test]
    fn oclgrind() {
        assert_eq!(
            quirks("Oclgrind", DeviceType::Other, None, None),
            Quirks::UNREPORTED_GLOBALS | Quirks::NOT_THREAD_SAFE | Quirks::IGNORED_LINE_DIRECTIVES
        );
    }

    #[test]
    fn nvidia() {
        assert_eq!(
            quirks("NVIDIA CUDA", Gpu, None, None),
            Quirks::FIXED_ARGUMENT_CLASSES
                | Quirks::UNTIMED_MARKERS
                | Quirks::SPINNING_WAITS
                | Quirks::LATE_CALLBACKS
                | Quirks::BLOCKING_FREES
                | Quirks::IGNORED_LINE_DIRECTIVES
                | Quirks::SLOW_SVM_ARGUMENTS
        );
    }

    #[test]
    fn untested_drivers_and_revisions_get_no_command_buffers() {
        for found in [
            quirks(POCL, Cpu, Some((0, 9, 4)), None),
            quirks(POCL, Gpu, Some((0, 9, 6)), None),
            quirks("Intel(R) OpenCL Graphics", Gpu, Some((1, 0, 0)), None),
            quirks("NVIDIA CUDA", Gpu, None, None),
        ] {
            assert!(!found.contains(Quirks::TESTED_COMMAND_BUFFERS), "{found:?}");
        }
    }
}
