//! Driver structs whose `cudarc` declarations depend on its version feature.
//!
//! They are declared again here so that the adapter builds with whichever version a user's crate
//! chooses. They are plain data with the layout of `cuda.h`, and the driver requires their unused
//! bytes to be zero.

use cmdgraph_adapter::Result;
use cudarc::driver::sys::{
    CUDA_KERNEL_NODE_PARAMS, CUcontext, CUgraph, CUgraphNode, CUlaunchAttribute, CUmemPoolProps,
};

use crate::driver::{Driver, cu};

/// `CUgraphEdgeData`.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct EdgeData {
    from_port: u8,
    to_port: u8,
    kind: u8,
    reserved: [u8; 5],
}

impl EdgeData {
    pub fn new(programmatic: bool) -> Self {
        Self { from_port: programmatic.into(), kind: programmatic.into(), ..Self::default() }
    }

    /// Whether a full edge can stand for it. That is not so of one that only orders the launches.
    pub fn may_become_full(self) -> bool {
        self.from_port <= 1 && self.to_port == 0 && self.kind <= 1
    }
}

/// `CUlaunchAttributeValue`.
#[repr(C, align(8))]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct AttributeValue(pub [u8; 64]);

/// `CUlaunchAttribute`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Attribute {
    pub id: u32,
    padding: u32,
    pub value: AttributeValue,
}

impl Attribute {
    pub const ACCESS_WINDOW: u32 = 1;
    pub const COOPERATIVE: u32 = 2;
    pub const CLUSTER: u32 = 4;
    pub const DEVICE_UPDATABLE: u32 = 13;

    /// An attribute whose value starts with `numbers`.
    pub fn new<const N: usize>(id: u32, numbers: [u32; N]) -> Self {
        let mut value = AttributeValue([0; 64]);
        value.0[..4 * N].copy_from_slice(numbers.map(u32::to_le_bytes).as_flattened());
        Self { id, padding: 0, value }
    }

    /// The first 32-bit numbers of its value.
    pub fn numbers<const N: usize>(&self) -> [u32; N] {
        std::array::from_fn(|at| u32::from_le_bytes(self.value.0.as_chunks().0[at]))
    }

    /// Where its access policy window starts, if it is one that has any bytes.
    pub fn window(&self) -> Option<u64> {
        let [start, bytes] = [0, 1].map(|at| u64::from_le_bytes(self.value.0.as_chunks().0[at]));
        (self.id == Self::ACCESS_WINDOW && bytes > 0).then_some(start)
    }

    /// # Safety
    ///
    /// `node` is a live kernel node, and the value suits the id.
    pub unsafe fn set(&self, driver: &Driver, node: CUgraphNode) -> Result<()> {
        // SAFETY: the caller vouches for both.
        unsafe { cu!(driver => cuGraphKernelNodeSetAttribute(node, self.id, &self.value)) }
    }
}

/// `CUgraphConditionalNodeType`.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ConditionalKind {
    If = 0,
    While = 1,
    Switch = 2,
}

/// `CUDA_CONDITIONAL_NODE_PARAMS`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct ConditionalParams {
    pub handle: u64,
    pub kind: ConditionalKind,
    pub size: u32,
    pub bodies: *mut CUgraph,
    pub context: CUcontext,
}

#[repr(C)]
pub(crate) union Payload {
    zeros: [u64; 29],
    kernel: CUDA_KERNEL_NODE_PARAMS,
    pub conditional: ConditionalParams,
}

/// `CUgraphNodeParams`, whose unused bytes must be zero.
#[repr(C)]
pub(crate) struct NodeParams {
    kind: u32,
    before: [u32; 3],
    pub payload: Payload,
    after: u64,
}

impl NodeParams {
    fn zeroed(kind: u32) -> Self {
        Self { kind, before: [0; 3], payload: Payload { zeros: [0; 29] }, after: 0 }
    }

    pub fn kernel(kernel: CUDA_KERNEL_NODE_PARAMS) -> Self {
        let mut params = Self::zeroed(0);
        params.payload.kernel = kernel;
        params
    }

    pub fn conditional(conditional: ConditionalParams) -> Self {
        let mut params = Self::zeroed(13);
        params.payload.conditional = conditional;
        params
    }
}

/// `CUmemPoolProps`.
#[repr(C)]
#[derive(Default)]
pub(crate) struct PoolProperties {
    allocation_type: u32,
    handle_types: u32,
    location_type: u32,
    location: i32,
    defaults: [u64; 9],
}

impl PoolProperties {
    pub fn on_device(ordinal: i32) -> Self {
        Self {
            allocation_type: 1,
            handle_types: 0,
            location_type: 1,
            location: ordinal,
            defaults: [0; 9],
        }
    }
}

/// `CUDA_MEM_ALLOC_NODE_PARAMS`.
#[repr(C)]
#[derive(Default)]
pub(crate) struct AllocationParams {
    pool: PoolProperties,
    /// The list of the devices that may use the memory, and its length.
    access: [usize; 2],
    pub bytes: usize,
    pub address: u64,
}

impl AllocationParams {
    /// Whether the memory is on this device, and no other may use it.
    pub fn is_on_device(&self, ordinal: i32) -> bool {
        (self.pool.location_type, self.pool.location) == (1, ordinal) && self.access[1] <= 1
    }
}

const _: () = assert!(size_of::<Attribute>() == size_of::<CUlaunchAttribute>());
const _: () = assert!(size_of::<PoolProperties>() == size_of::<CUmemPoolProps>());
const _: () = assert!(size_of::<NodeParams>() == 256 && size_of::<EdgeData>() == 8);
