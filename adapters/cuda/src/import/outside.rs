//! Asks the driver about memory that a capture did not allocate.
//!
//! Answers are remembered for one import, during which the engine frees none of that memory. It runs
//! on the importing thread.

use std::collections::HashMap;
use std::ptr;
use std::sync::Arc;

use cmdgraph_adapter::{MemoryKind, Result};
use cudarc::driver::sys::CUstream;

use super::places::{Foreign, Outside};
use crate::context::{Context, Owned};
use crate::driver::cu;
use crate::stream;

/// No allocation has an address outside this range.
const ADDRESSES: std::ops::Range<u64> = 1 << 16..1 << 57;

/// The `CUpointer_attribute`s that are asked for: the type of memory, the device's address of it, the
/// allocation's id, whether it is managed, its device, the start and size of its range, and its pool.
const ASKED: [u32; 8] = [2, 3, 7, 8, 9, 11, 12, 17];
/// `CU_MEMORYTYPE_HOST`.
const HOST: u64 = 1;

pub(crate) struct DriverMemory {
    context: Arc<Context>,
    /// The stream that reads go to. On the engine's, they follow its pending uploads.
    stream: Option<CUstream>,
    own_stream: Option<Owned<CUstream>>,
    /// The graph's own allocations, which have no memory behind them until it runs.
    pub unmapped: Vec<(u64, usize)>,
    found: HashMap<u64, Option<Foreign>>,
    contents: HashMap<(u64, usize), Option<Vec<u8>>>,
}

impl DriverMemory {
    /// # Safety
    ///
    /// While the result lives, `stream` is valid and is not being captured during a read. Pageable
    /// memory is read only where a captured copy would read it.
    pub unsafe fn new(context: &Arc<Context>, stream: Option<CUstream>) -> Self {
        let (unmapped, found, contents) = Default::default();
        Self { context: context.clone(), stream, own_stream: None, unmapped, found, contents }
    }

    fn ask(&self, address: u64) -> Option<Foreign> {
        let (_entered, driver) = (self.context.enter_relaxed().ok()?, self.context.driver);
        let mut answers = [0u64; ASKED.len()];
        let mut places = answers.each_mut().map(|answer| ptr::from_mut(answer).cast());
        let (count, asked) = (ASKED.len() as u32, ASKED.as_ptr());
        // SAFETY: no answer is longer than eight bytes. An unknown address leaves them zero.
        unsafe {
            cu!(driver => cuPointerGetAttributes(count, asked, places.as_mut_ptr(), address))
        }
        .ok()?;
        let [memory, on_device, id, managed, device, mut start, bytes, pool] = answers;
        let (kind, is_reachable) = match memory {
            0 => return None,
            _ if managed != 0 => (MemoryKind::Shared, true),
            HOST => (MemoryKind::Host, on_device == address),
            _ => (MemoryKind::Device, device as i32 == self.context.device()),
        };
        // The range of mapped memory is its whole reservation, which is right, since one array may
        // span several mappings. For memory from a pool, only this call is known to be exact.
        let mut bytes = bytes as usize;
        if pool != 0 || address.wrapping_sub(start) >= bytes as u64 {
            // SAFETY: the call only writes its results.
            unsafe { cu!(cuMemGetAddressRange_v2(&mut start, &mut bytes, address)) }.ok()?;
        }
        let found = Foreign { address: start, bytes, id, kind, is_reachable };
        (address.wrapping_sub(start) < bytes as u64).then_some(found)
    }

    fn copy(&mut self, address: u64, bytes: usize) -> Result<Vec<u8>> {
        let _entered = self.context.enter_relaxed()?;
        let stream = match self.stream {
            Some(stream) => stream,
            None => {
                *self.stream.insert(self.own_stream.insert(stream::create(&self.context)?).raw())
            }
        };
        let mut contents = Vec::new();
        contents.try_reserve_exact(bytes).map_err(|_| cmdgraph_adapter::unsupported("no room"))?;
        contents.resize(bytes, 0);
        // SAFETY: the source is valid, as `new` was promised, and the copy ends before this returns.
        unsafe {
            cu!(cuMemcpyAsync(contents.as_mut_ptr() as u64, address, bytes, stream))?;
            cu!(cuStreamSynchronize(stream))?;
        }
        Ok(contents)
    }
}

impl Outside for DriverMemory {
    fn find(&mut self, address: u64) -> Option<Foreign> {
        if !ADDRESSES.contains(&address) {
            return None;
        }
        if let Some(known) = self.found.get(&address) {
            return *known;
        }
        let found = self.ask(address);
        *self.found.entry(address).or_insert(found)
    }

    fn read(&mut self, address: u64, bytes: usize) -> Option<Vec<u8>> {
        /// Longer contents are asked for only once.
        const REMEMBERED: usize = 4096;
        if let Some(known) = self.contents.get(&(address, bytes)) {
            return known.clone();
        }
        let end = address.saturating_add(bytes as u64);
        if self.unmapped.iter().any(|&(start, len)| start < end && address < start + len as u64) {
            return None;
        }
        let contents = self.copy(address, bytes).ok();
        if bytes <= REMEMBERED {
            self.contents.insert((address, bytes), contents.clone());
        }
        contents
    }
}
