//! The programs' kernels on one device.

use std::sync::Arc;

use cmdgraph::{
    Backend, BoxError, Device, DeviceSlice, Graph, In, InOut, Kernel, Local, NativeStream,
    Nullable, RawPointer, Result, Source,
};

/// The body of a native command. It has the stream set each element `x` of the slice to `x * 3` plus
/// the number, with the driver's own calls.
pub type NativeAdvance =
    Arc<dyn Fn(NativeStream, DeviceSlice<u32>, u32) -> Result<(), BoxError> + Send + Sync>;

type Advance = (InOut<u32>, u32);
type AdvanceAt = (RawPointer, u32);
type Stage = (InOut<u32>, Nullable<In<u32>>, Local<u32>);
type Narrow = (InOut<u32>,);
type Mix = (InOut<u32>, In<u32>, u32, u32);

pub struct Kernels {
    pub device: Device,
    pub advance: Kernel<Advance>,
    pub advance_at: Kernel<AdvanceAt>,
    pub stage: Kernel<Stage>,
    /// None if nobody has given one for this driver; a launch then stands in for a native command.
    pub native: Option<NativeAdvance>,
    pub narrow: Kernel<Narrow>,
    pub mix: Kernel<Mix>,
    /// Elements in a cell: 1, unless the device takes only aligned slices.
    pub lanes: usize,
}

pub fn advanced(x: u32, by: u32) -> u32 {
    x.wrapping_mul(3).wrapping_add(by.wrapping_add(1))
}

fn source() -> Source {
    Source::opencl_c(include_str!("kernels.cl"))
        .with_rust::<Advance>("advance", |item, (x, by)| {
            x.set(item.global_id(0), advanced(x.get(item.global_id(0)), by));
        })
        .with_rust::<AdvanceAt>("advance_at", |item, (x, by)| {
            let element = x.cast::<u32>().wrapping_add(item.global_id(0));
            // SAFETY: the launch covers a slice that it `touches`, with one item for each element.
            unsafe { *element = advanced(*element, by) };
        })
        .with_rust::<Stage>("stage", |item, (dst, src, room)| {
            let i = item.global_id(0);
            room.set(0, src.map_or(9, |src| src.get(i)));
            dst.set(i, dst.get(i).wrapping_mul(5).wrapping_add(room.get(0)));
        })
        .with_rust::<Narrow>("narrow", |item, (x,)| {
            let i = item.global_id(1) * item.global_size(0) + item.global_id(0);
            x.set(i, x.get(i) % 3);
        })
        .with_rust::<Mix>("blend", |item, (dst, src, cells, by)| {
            let at = |cell: u32| cell as usize * item.global_size(0) + item.global_id(0);
            for cell in 0..cells {
                let other = advanced(src.get(at(cells - 1 - cell)), by);
                dst.set(at(cell), dst.get(at(cell)).wrapping_mul(7).wrapping_add(other));
            }
        })
}

/// On the CPU adapter a native command has no stream, and does the work itself.
fn advance_on_host(_: NativeStream, slice: DeviceSlice<u32>, add: u32) -> Result<(), BoxError> {
    // SAFETY: the adapter's addresses are the host's, and the command has the slice to itself.
    let elements =
        unsafe { std::slice::from_raw_parts_mut(slice.address() as *mut u32, slice.len()) };
    elements.iter_mut().for_each(|x| *x = x.wrapping_mul(3).wrapping_add(add));
    Ok(())
}

impl Kernels {
    pub fn new(device: &Device, native: Option<NativeAdvance>) -> Result<Self> {
        let program = device.program(source())?;
        // SAFETY: the signatures match both sources, and each launch stays inside its slices.
        let (advance, narrow, mix) = unsafe {
            (program.kernel("advance")?, program.kernel("narrow")?, program.kernel("blend")?)
        };
        // SAFETY: as above.
        let (advance_at, stage) =
            unsafe { (program.kernel("advance_at")?, program.kernel("stage")?) };
        let is_host = device.info().backend() == Backend::Host;
        let native = native.or_else(|| is_host.then(|| Arc::new(advance_on_host) as NativeAdvance));
        let mut kernels = Self {
            device: device.clone(),
            advance,
            advance_at,
            stage,
            native,
            narrow,
            mix,
            lanes: 1,
        };
        let (probe, graph) = (device.zeros::<u32>(4096)?, Graph::new(device));
        while graph.add(kernels.advance.launch(1, (probe.slice(kernels.lanes..)?, 0))).is_err() {
            kernels.lanes *= 2;
        }
        Ok(kernels)
    }
}
