//! Views: the sub-buffers that give a `cl_mem` argument its offset.
//!
//! A view usually lives as long as the commands that name it. Under
//! [`Quirks::UNLOCKED_SUB_BUFFERS`] a driver's thread must not be the one to destroy it. So each
//! view is cached until the driver has dropped its references, and one of our threads releases it
//! while none of them is enqueueing.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard};

use cmdgraph_adapter::{Arg, Base, Launch, Result, Span, lock};

use crate::api::{Api, InfoValue, Raw, create, query, sys};
use crate::handle::Buffer;
use crate::quirks::Quirks;

/// A sweep is due when the cache holds this many views more than twice those that the last sweep
/// kept.
const SLACK: usize = 32;

pub(crate) type View = Arc<SubBuffer>;

pub(crate) struct SubBuffer {
    pub buffer: Buffer,
    pub region: Span,
}

/// The region of the view that stands for the argument `span` of `launch`, if it needs one.
///
/// OpenCL leaves it undefined to use a buffer beside its own sub-buffer, unless both are only read.
/// So a slice at the start of a buffer gets a view too, if another argument is a later slice of
/// that buffer. Slices that start at one place get the same region, that of the longest.
pub(crate) fn region(launch: &Launch, span: Span) -> Option<Span> {
    if !matches!(span.base, Base::Handle(_)) {
        return None;
    }
    let siblings = launch.args.iter().filter_map(|arg| match arg {
        Arg::Memory(other) if other.base == span.base => Some(*other),
        _ => None,
    });
    siblings.clone().find(|other| other.offset != 0)?;
    let here = siblings.filter(|other| other.offset == span.offset);
    let longest = here.max_by_key(|other| other.bytes).unwrap_or(span);
    Some(Span { bytes: longest.bytes.max(1), ..longest })
}

pub(crate) struct Views {
    api: Api,
    keeps: bool,
    kept: Mutex<Kept>,
    sweep_due: AtomicBool,
    enqueues: RwLock<()>,
}

#[derive(Default)]
struct Kept {
    views: HashMap<Span, View>,
    survivors: usize,
}

impl Views {
    pub fn new(api: Api, quirks: Quirks) -> Self {
        Self {
            api,
            keeps: quirks.contains(Quirks::UNLOCKED_SUB_BUFFERS),
            kept: Mutex::default(),
            sweep_due: AtomicBool::new(false),
            enqueues: RwLock::new(()),
        }
    }

    /// # Safety
    ///
    /// `buffer` is the span's allocation, and is alive.
    pub unsafe fn of(&self, buffer: Raw, span: Span) -> Result<View> {
        let create = || {
            // SAFETY: the caller keeps the buffer alive.
            let buffer = unsafe { sub_buffer(self.api, buffer, &span) }?;
            Ok(Arc::new(SubBuffer { buffer, region: span }))
        };
        if !self.keeps {
            return create();
        }
        let mut kept = lock(&self.kept);
        if let Some(view) = kept.views.get(&span) {
            return Ok(view.clone());
        }
        let view = create()?;
        kept.views.insert(span, view.clone());
        if kept.views.len() > 2 * kept.survivors + SLACK {
            self.sweep_due.store(true, Ordering::Relaxed);
        }
        Ok(view)
    }

    /// Returns a guard that keeps views from being released. Hold it while commands are enqueued or
    /// recorded.
    #[inline]
    pub fn hold(&self) -> Option<RwLockReadGuard<'_, ()>> {
        if self.sweep_due.load(Ordering::Relaxed) {
            self.sweep();
        }
        self.keeps.then(|| self.enqueues.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// Releases the kept views that nothing uses, and with them any buffers that only they held.
    pub fn sweep(&self) {
        if !self.keeps {
            return;
        }
        let alone = self.enqueues.try_write();
        self.sweep_due.store(alone.is_err(), Ordering::Relaxed);
        if alone.is_ok() {
            let mut kept = lock(&self.kept);
            kept.views
                .retain(|_, view| Arc::strong_count(view) > 1 || self.driver_uses(&view.buffer));
            kept.survivors = kept.views.len();
        }
    }

    fn driver_uses(&self, view: &Buffer) -> bool {
        // SAFETY: the view is alive.
        let references = unsafe { info::<u32>(self.api, view.raw(), sys::CL_MEM_REFERENCE_COUNT) };
        references.is_ok_and(|references| references > 1)
    }
}

/// # Safety
///
/// `buffer` is alive. It may itself be a sub-buffer.
unsafe fn sub_buffer(api: Api, buffer: Raw, span: &Span) -> Result<Buffer> {
    // SAFETY: the caller keeps the buffer alive.
    let parent: Raw = unsafe { info(api, buffer, sys::CL_MEM_ASSOCIATED_MEMOBJECT) }?;
    let (root, start): (Raw, usize) = if parent.is_null() {
        (buffer, 0)
    } else {
        // SAFETY: as above.
        (parent, unsafe { info(api, buffer, sys::CL_MEM_OFFSET) }?)
    };
    let region = [start + span.offset, span.bytes];
    let (by_region, region) = (sys::CL_BUFFER_CREATE_TYPE_REGION, region.as_ptr().cast());
    // SAFETY: a `cl_buffer_region` is an origin and a size.
    let raw = unsafe { create!(api, clCreateSubBuffer(root, 0, by_region, region)) }?;
    // SAFETY: the new buffer is ours.
    Ok(unsafe { Buffer::own(api, raw) })
}

/// # Safety
///
/// `buffer` is alive.
unsafe fn info<T: InfoValue>(api: Api, buffer: Raw, name: u32) -> Result<T> {
    // SAFETY: the caller keeps the buffer alive.
    unsafe { query!(api, clGetMemObjectInfo(buffer, name)) }
}
