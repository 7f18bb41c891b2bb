//! The table of workarounds for particular drivers.
//!
//! No other module looks at a driver's name: they ask for a [`Quirk`], and each quirk has its
//! reason in the table. A device's quirks are fixed when it is found, so any thread may read them.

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

/// One way in which a driver needs its own treatment; [`TABLE`] says why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Quirk {
    TestedCommandBuffers,
    TestedMutableDispatch,
    EarlySignatures,
    LateArguments,
    LingeringPendingState,
    CommandsOnStack,
    SlowCommandBuffers,
    LeakyCommandBuffers,
    UncheckedBinaries,
    UnlockedSubBuffers,
    UnreportedGlobals,
    ConstantsCountAsGlobals,
    NotThreadSafe,
    FixedArgumentClasses,
    UntimedMarkers,
    SpinningWaits,
    LateCallbacks,
}

/// The most commands in a buffer, under [`Quirk::CommandsOnStack`]: 128 KiB of stack.
pub(crate) const STACK_COMMANDS: usize = 8192;

struct Row {
    quirk: Quirk,
    applies: fn(&Identity) -> bool,
    reason: &'static str,
}

const TABLE: &[Row] = &[
    Row {
        quirk: Quirk::TestedCommandBuffers,
        applies: |id| {
            id.is_cpu_with(Driver::Pocl, (0, 9, 0))
                || id.is_cpu_with(Driver::Pocl, (0, 9, 6))
                || id.is_cpu_with(Driver::Intel, (1, 0, 0))
        },
        reason: "signatures and rules differ between revisions, so only tested ones are used",
    },
    Row {
        quirk: Quirk::TestedMutableDispatch,
        applies: |id| id.mutable_dispatch == Some((0, 9, 3)),
        reason: "the update call has changed between revisions, so only the tested one is used",
    },
    Row {
        quirk: Quirk::EarlySignatures,
        applies: |id| id.command_buffer.is_some_and(|revision| revision < (0, 9, 5)),
        reason: "copy and fill commands have other signatures or are missing, so kernels stand in",
    },
    Row {
        quirk: Quirk::LateArguments,
        applies: |id| id.is_cpu_with(Driver::Pocl, (0, 9, 0)),
        reason: "arguments are read when a buffer is enqueued, so each command has its own kernel",
    },
    Row {
        quirk: Quirk::LingeringPendingState,
        applies: |id| id.is_cpu_with(Driver::Pocl, (0, 9, 6)),
        reason: "a buffer is still pending just after its event completes, so updates are retried",
    },
    Row {
        quirk: Quirk::CommandsOnStack,
        applies: |id| id.driver == Driver::Pocl,
        reason: "PoCL enqueues a command buffer with 16 bytes of the caller's stack a command",
    },
    Row {
        quirk: Quirk::SlowCommandBuffers,
        applies: |id| id.driver == Driver::Pocl || id.is_cpu_with(Driver::Intel, (1, 0, 0)),
        reason: "this driver runs a command buffer more slowly than the same commands one by one",
    },
    Row {
        quirk: Quirk::LeakyCommandBuffers,
        applies: |id| id.is_cpu_with(Driver::Intel, (1, 0, 0)),
        reason: "each run of a command buffer leaks about 2 KiB a kernel",
    },
    Row {
        quirk: Quirk::UncheckedBinaries,
        applies: |id| id.driver == Driver::Pocl,
        reason: "PoCL aborts on a binary that it cannot parse, so only its own format is passed on",
    },
    Row {
        quirk: Quirk::UnlockedSubBuffers,
        applies: |id| id.driver == Driver::Pocl && id.command_buffer > Some((0, 9, 0)),
        reason: "an enqueue walks a buffer's sub-buffers unlocked, while workers may destroy them",
    },
    Row {
        quirk: Quirk::UnreportedGlobals,
        applies: |id| id.driver == Driver::Oclgrind || id.is_cpu_with(Driver::Pocl, (0, 9, 0)),
        reason: "program-scope variables compile but have no size, so OpenCL C 2.0 code is opaque",
    },
    Row {
        quirk: Quirk::ConstantsCountAsGlobals,
        applies: |id| id.driver == Driver::Intel,
        reason: "constants count as program-scope variables, so OpenCL C 1.x code is not asked",
    },
    Row {
        quirk: Quirk::NotThreadSafe,
        applies: |id| id.driver == Driver::Oclgrind,
        reason: "Oclgrind keeps its commands in unlocked global tables, so calls take turns",
    },
    Row {
        quirk: Quirk::FixedArgumentClasses,
        applies: |id| id.driver == Driver::Nvidia,
        reason: "a kernel object breaks once a parameter changes between SVM and a cl_mem or null",
    },
    Row {
        quirk: Quirk::UntimedMarkers,
        applies: |id| id.driver == Driver::Nvidia,
        reason: "a marker's profile holds no times, so a fill of one word is timed in its place",
    },
    Row {
        quirk: Quirk::SpinningWaits,
        applies: |id| id.driver == Driver::Nvidia,
        reason: "clWaitForEvents keeps the calling thread busy, so long waits poll and sleep",
    },
    Row {
        quirk: Quirk::LateCallbacks,
        applies: |id| id.driver == Driver::Nvidia,
        reason: "an event's callback comes up to 20 ms late, so events are polled",
    },
];

impl Quirk {
    pub fn reason(self) -> &'static str {
        TABLE.iter().find(|row| row.quirk == self).map_or("", |row| row.reason)
    }
}

/// The quirks of one device.
#[derive(Clone, Debug)]
pub(crate) struct Quirks(Vec<Quirk>);

impl Quirks {
    pub fn of(identity: &Identity) -> Self {
        Self(TABLE.iter().filter(|row| (row.applies)(identity)).map(|row| row.quirk).collect())
    }

    pub fn has(&self, quirk: Quirk) -> bool {
        self.0.contains(&quirk)
    }

    /// Why replay is the better default although command buffers work.
    pub fn replay_reason(&self) -> Option<String> {
        let against = [Quirk::SlowCommandBuffers, Quirk::LeakyCommandBuffers].into_iter();
        let reasons: Vec<_> = against.filter(|&quirk| self.has(quirk)).map(Quirk::reason).collect();
        (!reasons.is_empty()).then(|| reasons.join(", and "))
    }
}

#[cfg(test)]
mod tests {
    use DeviceType::{Cpu, Gpu};
    use Quirk::*;

    use super::*;

    const POCL: &str = "Portable Computing Language";

    fn quirks(
        platform: &str,
        device_type: DeviceType,
        command_buffer: Option<Revision>,
        mutable_dispatch: Option<Revision>,
    ) -> Vec<Quirk> {
        let driver = Driver::of(platform);
        Quirks::of(&Identity { driver, device_type, command_buffer, mutable_dispatch }).0
    }

    #[test]
    fn pocl_3_1() {
        assert_eq!(
            quirks(POCL, Cpu, Some((0, 9, 0)), None),
            [
                TestedCommandBuffers,
                EarlySignatures,
                LateArguments,
                CommandsOnStack,
                SlowCommandBuffers,
                UncheckedBinaries,
                UnreportedGlobals
            ]
        );
    }

    #[test]
    fn pocl_7_1() {
        assert_eq!(
            quirks(POCL, Cpu, Some((0, 9, 6)), Some((0, 9, 3))),
            [
                TestedCommandBuffers,
                TestedMutableDispatch,
                LingeringPendingState,
                CommandsOnStack,
                SlowCommandBuffers,
                UncheckedBinaries,
                UnlockedSubBuffers
            ]
        );
    }

    #[test]
    fn intel_cpu_runtime() {
        assert_eq!(
            quirks("Intel(R) OpenCL", Cpu, Some((1, 0, 0)), Some((0, 9, 3))),
            [
                TestedCommandBuffers,
                TestedMutableDispatch,
                SlowCommandBuffers,
                LeakyCommandBuffers,
                ConstantsCountAsGlobals
            ]
        );
    }

    #[test]
    fn replay_is_preferred_for_every_reason_that_applies() {
        assert_eq!(Quirks(vec![TestedCommandBuffers]).replay_reason(), None);
        let both = Quirks(vec![SlowCommandBuffers, LeakyCommandBuffers]).replay_reason();
        assert!(both.is_some_and(|reason| reason.contains("slowly") && reason.contains("leaks")));
    }

    #[test]
    fn oclgrind() {
        assert_eq!(
            quirks("Oclgrind", DeviceType::Other, None, None),
            [UnreportedGlobals, NotThreadSafe]
        );
    }

    #[test]
    fn nvidia() {
        assert_eq!(
            quirks("NVIDIA CUDA", Gpu, None, None),
            [FixedArgumentClasses, UntimedMarkers, SpinningWaits, LateCallbacks]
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
            assert!(!found.contains(&TestedCommandBuffers), "{found:?}");
        }
    }
}
