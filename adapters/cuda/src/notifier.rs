//! Calls back when an event has fired, with no thread of ours waiting for it.
//!
//! A helper stream waits for the event, and then runs a host function. The alternative, an event
//! made with `CU_EVENT_BLOCKING_SYNC`, adds a microsecond to every submit, whether or not anybody
//! sleeps.
//!
//! Any thread may ask for a callback. The callback runs on a thread of the driver's, where it may
//! not call CUDA.

use std::ffi::c_void;
use std::sync::{Arc, Mutex};
use std::task::Waker;

use cmdgraph_adapter::{Result, lock};
use cudarc::driver::sys::{CUevent, CUstream};

use crate::context::{Context, Owned};
use crate::driver::cu;
use crate::stream;

/// The helper streams. Each serves one callback at a time, since a second would wait behind the
/// first. The core polls for events beyond these.
const STREAMS: usize = 8;

pub(crate) struct Notifier {
    helpers: Mutex<Vec<Helper>>,
    pub context: Arc<Context>,
}

struct Helper {
    stream: Owned<CUstream>,
    /// A pending callback holds a second reference.
    busy: Arc<()>,
}

/// What the host function is given. It holds no driver object, as a host function may not call
/// CUDA.
struct Callback {
    waker: Waker,
    busy: Arc<()>,
}

unsafe extern "C" fn call_back(callback: *mut c_void) {
    // SAFETY: the pointer is the box that `Helper::append` made, and the driver calls back once.
    let Callback { waker, busy } = *unsafe { Box::from_raw(callback.cast()) };
    drop(busy);
    waker.wake();
}

impl Notifier {
    /// Makes all helper streams now. Making one can wait for the kernels that are running, and hold
    /// up every other thread's calls meanwhile, and a callback is asked for only while work runs.
    pub fn new(context: &Arc<Context>) -> Result<Arc<Self>> {
        let helper = |_| Ok(Helper { stream: stream::create(context)?, busy: Arc::default() });
        let helpers = Mutex::new((0..STREAMS).map(helper).collect::<Result<_>>()?);
        Ok(Arc::new(Self { helpers, context: context.clone() }))
    }

    /// Returns whether `waker` will be woken once `event` has fired.
    pub fn wake_after(&self, event: &Owned<CUevent>, waker: &Waker) -> bool {
        let helpers = lock(&self.helpers);
        let is_idle = |helper: &&Helper| Arc::strong_count(&helper.busy) == 1;
        helpers.iter().find(is_idle).is_some_and(|helper| helper.append(event, waker).is_ok())
    }
}

impl Helper {
    fn append(&self, event: &Owned<CUevent>, waker: &Waker) -> Result<()> {
        let (context, stream) = (&self.stream.context, self.stream.raw());
        let _entered = context.enter_relaxed()?;
        // SAFETY: the stream and the event are alive.
        unsafe { cu!(cuStreamWaitEvent(stream, event.raw(), 0)) }?;
        let callback = Box::new(Callback { waker: waker.clone(), busy: self.busy.clone() });
        // SAFETY: `call_back` takes the box over. If the call fails the box is leaked, which also
        // retires this helper.
        unsafe {
            cu!(context.driver => cuLaunchHostFunc(stream, call_back, Box::into_raw(callback).cast()))
        }
    }
}
