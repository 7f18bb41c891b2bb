//! What a device is and what it can do.
//!
//! An adapter fills this in when it finds the device. It never changes afterwards, so any thread
//! reads it without a lock.

/// The driver interface behind a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Backend {
    /// NVIDIA's driver API.
    Cuda,
    /// oneAPI Level Zero.
    LevelZero,
    /// OpenCL.
    OpenCl,
    /// The built-in CPU adapter.
    Host,
}

/// The kind of processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceType {
    /// A GPU.
    Gpu,
    /// A CPU.
    Cpu,
    /// A simulator or another accelerator.
    Other,
}

bitflags::bitflags! {
    /// What a device's driver does natively.
    ///
    /// A launch that needs [`COOPERATIVE`](Self::COOPERATIVE) or [`CLUSTERS`](Self::CLUSTERS) is
    /// refused without it. The library makes up for the lack of any other flag, at a cost in speed.
    ///
    /// The five flags from [`PATCH_ARGUMENTS`](Self::PATCH_ARGUMENTS) to
    /// [`PATCH_KERNEL`](Self::PATCH_KERNEL) are a summary for users: each says that an ordinary
    /// launch takes that change in place. The library does not choose by them. It asks the adapter
    /// about each change, and an adapter may refuse a special case, such as a cooperative launch.
    /// An update's report says what was done.
    ///
    /// # Stability
    ///
    /// This type is public API of `cmdgraph`. Each flag keeps its name, its meaning and its bit, so
    /// [`bits`](Self::bits) may be stored. A later release may add flags, which changes
    /// [`all`](Self::all).
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Capabilities: u32 {
        /// The driver has graphs or command buffers, for launches, copies and fills at least. Bit
        /// 0.
        const GRAPHS = 1 << 0;
        /// A launch's arguments can be patched. Bit 1.
        const PATCH_ARGUMENTS = 1 << 1;
        /// A launch's work-group size can be patched. Bit 2.
        const PATCH_LOCAL_SIZE = 1 << 2;
        /// A launch's global size can be patched. Bit 3.
        const PATCH_GLOBAL_SIZE = 1 << 3;
        /// A launch's offset can be patched. Bit 4.
        const PATCH_OFFSET = 1 << 4;
        /// A launch's kernel can be patched. Bit 5.
        const PATCH_KERNEL = 1 << 5;
        /// A graph can be patched while earlier runs are pending, and they keep their values. Bit
        /// 6.
        const PATCH_PENDING = 1 << 6;
        /// A graph can be launched while an earlier run of it is pending. Bit 7.
        const RELAUNCH_PENDING = 1 << 7;
        /// A graph can hold an upload of host data. Bit 8.
        const GRAPH_UPLOADS = 1 << 8;
        /// A graph can hold native commands. Bit 9.
        const GRAPH_NATIVE_COMMANDS = 1 << 9;
        /// A graph can hold loops and branches. Bit 10.
        const GRAPH_CONTROL = 1 << 10;
        /// A graph can start a kernel while the one before it ends. Bit 11.
        const PROGRAMMATIC_EDGES = 1 << 11;
        /// Launches can be cooperative. Bit 12.
        const COOPERATIVE = 1 << 12;
        /// Launches can have clusters. Bit 13.
        const CLUSTERS = 1 << 13;
    }
}

/// The flags of a [`Patcher`](crate::Patcher) that can change every part of an ordinary launch.
pub const PATCH_WHOLE_LAUNCH: Capabilities = Capabilities::PATCH_ARGUMENTS
    .union(Capabilities::PATCH_LOCAL_SIZE)
    .union(Capabilities::PATCH_GLOBAL_SIZE)
    .union(Capabilities::PATCH_OFFSET)
    .union(Capabilities::PATCH_KERNEL);

bitflags::bitflags! {
    /// A set of forms of kernel code: those that a device takes, or the one that a program used.
    ///
    /// # Stability
    ///
    /// This type is public API of `cmdgraph`. Each flag keeps its name, its meaning and its bit, so
    /// [`bits`](Self::bits) may be stored. A later release may add flags, which changes
    /// [`all`](Self::all).
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Forms: u32 {
        /// A cubin or a fatbin. Bit 0.
        const CUBIN = 1 << 0;
        /// PTX text. Bit 1.
        const PTX = 1 << 1;
        /// CUDA C++ source. Bit 2.
        const CUDA = 1 << 2;
        /// An OpenCL or Level Zero driver's own binary. Bit 3.
        const BINARY = 1 << 3;
        /// A SPIR-V module. Bit 4.
        const SPIRV = 1 << 4;
        /// OpenCL C source. Bit 5.
        const OPENCL_C = 1 << 5;
        /// Rust functions. Bit 6.
        const RUST = 1 << 6;
    }
}

/// The sizes that the core checks commands against.
#[derive(Clone, Debug)]
pub struct Limits {
    /// Bytes of device memory.
    pub memory: u64,
    /// Bytes in one allocation.
    pub allocation: u64,
    /// Items in a work-group.
    pub group_items: usize,
    /// A work-group's extent in each dimension.
    pub group_size: [usize; 3],
    /// Work-groups in each dimension.
    pub groups: [usize; 3],
    /// Bytes of local memory in a work-group.
    pub local_memory: usize,
    /// Bytes of arguments in a launch.
    pub argument_bytes: usize,
    /// What the offset of a kernel argument in [`Base::Handle`](crate::Base::Handle) memory must be
    /// a multiple of. Memory with an address takes any offset.
    pub handle_alignment: usize,
}

/// A device, as found or opened.
#[derive(Clone, Debug)]
pub struct DeviceInfo {
    /// Its adapter.
    pub backend: Backend,
    /// Its place among that adapter's devices.
    pub index: usize,
    /// The product name.
    pub product: String,
    /// The driver's name and version.
    pub driver: String,
    /// The kind of processor.
    pub device_type: DeviceType,
    /// What it does natively.
    pub capabilities: Capabilities,
    /// The code it takes.
    pub forms: Forms,
    /// Its sizes.
    pub limits: Limits,
    /// Why graphs are replayed by default: the reason that [`Capabilities::GRAPHS`] is missing, or
    /// that native graphs are the worse choice on this driver.
    pub replay_reason: Option<String>,
    /// Whether issued work fails in ordinary use, as a Rust kernel that panics does. Work that
    /// names an event is then held until that event has ended, where other drivers are left to
    /// order it.
    pub fails_late: bool,
    /// Whether [`Signal::wait`](crate::Signal::wait) keeps a core busy. The core then spins only
    /// briefly, and sleeps through a longer wait.
    pub waits_spin: bool,
    /// Whether the core should append a signal only once something needs it, because one costs
    /// about as much as a launch. Work must then start without a signal, and the streams must
    /// answer [`is_idle`](crate::Stream::is_idle).
    pub defers_signals: bool,
    /// Whether the core should cut [`Host`](crate::MemoryKind::Host) buffers from its pool of
    /// staging memory, because freeing pinned memory stalls the device. The adapter's staging memory
    /// must then be usable in every way that its host memory is.
    pub pool_host_memory: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_bits<F: bitflags::Flags<Bits = u32>>(names_by_bit: &str) {
        for (bit, name) in names_by_bit.split(' ').enumerate() {
            assert_eq!(F::from_name(name).map(|flag| flag.bits()), Some(1 << bit), "{name}");
        }
    }

    #[test]
    fn public_flags_keep_their_bits() {
        assert_bits::<Capabilities>(
            "GRAPHS PATCH_ARGUMENTS PATCH_LOCAL_SIZE PATCH_GLOBAL_SIZE PATCH_OFFSET PATCH_KERNEL \
             PATCH_PENDING RELAUNCH_PENDING GRAPH_UPLOADS GRAPH_NATIVE_COMMANDS GRAPH_CONTROL \
             PROGRAMMATIC_EDGES COOPERATIVE CLUSTERS",
        );
        assert_bits::<Forms>("CUBIN PTX CUDA BINARY SPIRV OPENCL_C RUST");
    }
}
