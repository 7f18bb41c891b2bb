//! Driver structs whose `cudarc` declarations depend on its version feature.
//!
//! They are declared again here so that the adapter builds with whichever version a user's crate
//! chooses. They are plain data with the layout of `cuda.h`, and the driver requires their unused
//! bytes to be zero.

use cudarc::driver::sys::{CUDA_KERNEL_NODE_PARAMS, CUcontext, CUgraph, CUmemPoolProps};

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

const _: () = assert!(size_of::<PoolProperties>() == size_of::<CUmemPoolProps>());
const _: () = assert!(size_of::<NodeParams>() == 256 && size_of::<EdgeData>() == 8);
