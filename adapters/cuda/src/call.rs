//! Turns a command into a kernel call, for a stream or for a graph node.
//!
//! Each stream and each graph owns a [`Scratch`] for the arguments, so a call takes no lock, and
//! allocates nothing once the buffers have grown. It runs on the thread that is using that stream
//! or graph.

use std::ffi::c_void;
use std::ptr;

use cmdgraph_adapter::{Arg, Geometry, Launch, Op, Result, invalid};
use cudarc::driver::sys::{CUDA_KERNEL_NODE_PARAMS, CUfunction, CUlaunchConfig, CUstream};

use crate::abi::Attribute;
use crate::builtin::{self, BuiltinLaunch, Builtins};
use crate::driver::cu;
use crate::kernel::{CudaKernel, Edges, SharedBlock};
use crate::memory::address;

/// How many calls [`Scratch::lower`] makes of `op`.
pub(crate) fn parts(op: &Op) -> usize {
    match op {
        Op::Fill { pattern, .. } => builtin::fill_parts(pattern.len()),
        _ => 1,
    }
}

/// The value of an OpenCL C kernel's hidden last parameter.
#[inline]
pub(crate) fn hidden_parameter(geometry: &Geometry) -> [u64; 4] {
    let [x, y, z] = geometry.offset;
    [x as u64, y as u64, z as u64, geometry.dimensions.into()]
}

/// A kernel, its grid and its arguments, which borrow a [`Scratch`] and the command.
pub(crate) struct Call<'a> {
    function: CUfunction,
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    cluster: Option<[u8; 3]>,
    cooperative: bool,
    /// The further attributes of an imported kernel.
    carried: &'a [Attribute],
    arguments: *mut *mut c_void,
}

impl Call<'_> {
    /// The call for `launch`, with its arguments still to be filled in.
    pub fn without_arguments(function: CUfunction, launch: &Launch, shared_bytes: u32) -> Self {
        Self {
            function,
            grid: launch.geometry.groups.map(|groups| groups as u32),
            block: launch.geometry.local,
            shared_bytes,
            cluster: launch.cluster,
            cooperative: launch.cooperative,
            carried: &[],
            arguments: ptr::null_mut(),
        }
    }

    #[inline]
    pub fn node_params(&self) -> CUDA_KERNEL_NODE_PARAMS {
        CUDA_KERNEL_NODE_PARAMS {
            func: self.function,
            gridDimX: self.grid[0],
            gridDimY: self.grid[1],
            gridDimZ: self.grid[2],
            blockDimX: self.block[0],
            blockDimY: self.block[1],
            blockDimZ: self.block[2],
            sharedMemBytes: self.shared_bytes,
            kernelParams: self.arguments,
            extra: ptr::null_mut(),
            kern: ptr::null_mut(),
            ctx: ptr::null_mut(),
        }
    }

    /// Hands `body` the launch attributes, of which most calls have none.
    #[inline]
    pub fn with_attributes<T>(&self, body: impl FnOnce(&mut [Attribute]) -> T) -> T {
        if self.cluster.is_none() && !self.cooperative && self.carried.is_empty() {
            return body(&mut []);
        }
        let mut own = [
            Attribute::new(Attribute::CLUSTER, self.cluster.unwrap_or_default().map(u32::from)),
            Attribute::new(Attribute::COOPERATIVE, [1]),
        ];
        let own = &mut own[usize::from(self.cluster.is_none())..1 + usize::from(self.cooperative)];
        if self.carried.is_empty() { body(own) } else { body(&mut [own, self.carried].concat()) }
    }

    pub fn with_config<T>(&self, stream: CUstream, body: impl FnOnce(&CUlaunchConfig) -> T) -> T {
        self.with_attributes(|attributes| {
            body(&CUlaunchConfig {
                gridDimX: self.grid[0],
                gridDimY: self.grid[1],
                gridDimZ: self.grid[2],
                blockDimX: self.block[0],
                blockDimY: self.block[1],
                blockDimZ: self.block[2],
                sharedMemBytes: self.shared_bytes,
                hStream: stream,
                attrs: attributes.as_mut_ptr().cast(),
                numAttrs: attributes.len() as u32,
            })
        })
    }

    /// # Safety
    ///
    /// The stream is alive; so are the kernel and its memory, until it has finished.
    pub unsafe fn launch(&self, stream: CUstream) -> Result<()> {
        // SAFETY: the arguments are borrowed for the call, and the caller vouches for the rest.
        self.with_config(stream, |config| unsafe {
            cu!(cuLaunchKernelEx(config, self.function, self.arguments, ptr::null_mut()))
        })
    }
}

/// Buffers for one call's arguments, reused so that a call allocates nothing.
#[derive(Default)]
pub(crate) struct Scratch {
    words: Vec<u64>,
    /// The hidden last parameter of an OpenCL C kernel; the driver reads it for no other.
    hidden: [u64; 4],
    pointers: Vec<*mut c_void>,
    /// The one parameter of a built-in kernel, or the plain data of an imported one.
    block: Vec<u8>,
}

// SAFETY: the pointers mean nothing once the `Call` that borrows them has gone.
unsafe impl Send for Scratch {}

impl Scratch {
    /// The call for one of the [`parts`] of `op`. The context must be current.
    #[inline]
    pub fn lower<'a>(
        &'a mut self,
        builtins: &Builtins,
        op: &'a Op,
        part: usize,
        edges: Edges,
    ) -> Result<Call<'a>> {
        let chosen = match op {
            Op::Launch(launch) => return self.launch(launch, edges),
            Op::Nothing | Op::Hint(..) => BuiltinLaunch::NOTHING,
            Op::Copy { dst, src, rect } => {
                builtin::copy(&mut self.block, address(dst)?, address(src)?, dst.bytes, *rect)
            }
            Op::Fill { dst, pattern } => {
                builtin::fill(&mut self.block, address(dst)?, dst.bytes, pattern, part)
            }
            Op::Native(_) | Op::Control(_) => {
                return Err(invalid("this command is not a kernel call"));
            }
        };
        Ok(self.builtin(builtins.function(chosen.routine), chosen.grid, chosen.block))
    }

    /// A call of one thread, whose parameter is `words`.
    pub fn single(&mut self, function: CUfunction, words: &[u64]) -> Call<'_> {
        builtin::set_words(&mut self.block, words);
        self.builtin(function, [1; 3], [1; 3])
    }

    fn builtin(&mut self, function: CUfunction, grid: [u32; 3], block: [u32; 3]) -> Call<'_> {
        self.pointers.clear();
        self.pointers.push(self.block.as_mut_ptr().cast());
        Call {
            function,
            grid,
            block,
            shared_bytes: 0,
            cluster: None,
            cooperative: false,
            carried: &[],
            arguments: self.pointers.as_mut_ptr(),
        }
    }

    #[inline]
    fn launch<'a>(&'a mut self, launch: &'a Launch, edges: Edges) -> Result<Call<'a>> {
        let shared = self.point_at_arguments(launch)?;
        let kernel = CudaKernel::of(launch)?;
        if !kernel.form.splices.is_empty() {
            self.splice(launch, &kernel.form.splices)?;
        }
        let call = kernel.prepare(launch, shared, edges)?;
        Ok(Call { arguments: self.pointers.as_mut_ptr(), carried: &kernel.form.attributes, ..call })
    }

    /// Adds the addresses of the last arguments to a copy of the plain data, and points at that copy.
    fn splice(&mut self, launch: &Launch, splices: &[(usize, usize)]) -> Result<()> {
        self.block.clear();
        self.block.extend_from_slice(&launch.data);
        let addresses = &self.words[self.words.len().saturating_sub(splices.len())..];
        for (&(parameter, offset), address) in splices.iter().zip(addresses) {
            let value = match launch.args.get(parameter) {
                Some(&Arg::Value { start, bytes }) => {
                    self.block[start as usize..][..bytes as usize].get_mut(offset..)
                }
                _ => None,
            };
            let word = (value.and_then(<[u8]>::first_chunk_mut))
                .ok_or_else(|| invalid("an address lies outside its argument"))?;
            *word = u64::from_le_bytes(*word).wrapping_add(*address).to_le_bytes();
        }
        let block = self.block.as_mut_ptr();
        for (arg, pointer) in launch.args.iter().zip(&mut self.pointers) {
            if let Arg::Value { start, .. } = *arg {
                *pointer = block.wrapping_add(start as usize).cast();
            }
        }
        Ok(())
    }

    /// Fills `pointers`, and lays out the local arguments.
    #[inline]
    fn point_at_arguments(&mut self, launch: &Launch) -> Result<SharedBlock> {
        let mut shared = SharedBlock::new(launch.shared_bytes);
        let count = launch.args.len();
        self.words.resize(count, 0);
        self.pointers.resize(count + 1, ptr::null_mut());
        let places = self.words.iter_mut().zip(&mut self.pointers);
        for (arg, (word, pointer)) in launch.args.iter().zip(places) {
            *word = match *arg {
                Arg::Memory(ref span) => address(span)?,
                // CUDA hosts are little-endian, so the word starts with the 4-byte offset.
                Arg::Local(bytes) => shared.place(bytes) as u64,
                Arg::Null => 0,
                Arg::Value { start, bytes } => {
                    *pointer = launch.value(start, bytes).as_ptr().cast_mut().cast();
                    continue;
                }
            };
            *pointer = ptr::from_mut(word).cast();
        }
        self.hidden = hidden_parameter(&launch.geometry);
        self.pointers[count] = self.hidden.as_mut_ptr().cast();
        Ok(shared)
    }
}

#[cfg(test)]
mod tests {
    use cmdgraph_adapter::testing::launch;
    use cmdgraph_adapter::{Base, KernelInfo, MemoryKind, Span};

    use super::*;

    /// What a driver reads for parameters of these sizes.
    fn passed(scratch: &mut Scratch, launch: &Launch, sizes: &[usize]) -> Vec<u8> {
        scratch.point_at_arguments(launch).unwrap();
        assert_eq!(scratch.pointers.len(), sizes.len());
        let read = |(pointer, size): (&*mut c_void, &usize)| {
            // SAFETY: each points at its argument, in `scratch` or in `launch`.
            unsafe { std::slice::from_raw_parts(pointer.cast::<u8>(), *size) }.to_vec()
        };
        scratch.pointers.iter().zip(sizes).flat_map(read).collect()
    }

    // Rules: IMP-2
    #[test]
    fn an_address_is_added_to_the_offset_that_a_struct_holds() {
        let base = Base::Address(0x1000);
        let span = Span { id: 1, base, kind: MemoryKind::Device, offset: 0x200, bytes: 4 };
        let mut launch = launch(KernelInfo::default());
        let values = [Arg::Value { start: 0, bytes: 1 }, Arg::Value { start: 1, bytes: 16 }];
        launch.args.extend(values.into_iter().chain([Arg::Memory(span)]));
        launch
            .data
            .extend([9].into_iter().chain([7u64, 0x30].into_iter().flat_map(u64::to_le_bytes)));
        let mut scratch = Scratch::default();
        for _ in 0..2 {
            scratch.point_at_arguments(&launch).unwrap();
            scratch.splice(&launch, &[(1, 8)]).unwrap();
            // SAFETY: it points at the struct's 16 bytes in `scratch`.
            let passed = unsafe { scratch.pointers[1].cast::<[u64; 2]>().read_unaligned() };
            assert_eq!(passed, [7, 0x1230]);
        }
        assert!(scratch.splice(&launch, &[(1, 9)]).is_err());
    }

    #[test]
    fn each_kind_of_argument_is_passed_whatever_the_call_before() {
        let span = Span {
            id: 1,
            base: Base::Address(0x1000),
            kind: MemoryKind::Device,
            offset: 0x20,
            bytes: 4,
        };
        let (plain, mut full) = (launch(KernelInfo::default()), launch(KernelInfo::default()));
        let value = Arg::Value { start: 1, bytes: 3 };
        full.args.extend([Arg::Memory(span), value, Arg::Local(8), Arg::Null]);
        full.data.extend([9, 1, 2, 3]);
        (full.shared_bytes, full.geometry.offset, full.geometry.dimensions) = (5, [4, 5, 6], 3);

        let words = |words: &[u64]| Vec::from_iter(words.iter().flat_map(|it| it.to_le_bytes()));
        let expected = [words(&[0x1020]), vec![1, 2, 3, 16, 0, 0, 0], words(&[0, 4, 5, 6, 3])];
        let mut scratch = Scratch::default();
        for _ in 0..2 {
            assert_eq!(passed(&mut scratch, &full, &[8, 3, 4, 8, 32]), expected.concat());
            assert_eq!(passed(&mut scratch, &plain, &[32]), words(&[0, 0, 0, 1]));
        }
    }
}
