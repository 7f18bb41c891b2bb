//! CUDA events, used as signals and as timestamps.
//!
//! A signal's event has timing switched off, which makes it cheaper to record. Any thread may query
//! or wait. It does so in the relaxed capture mode, so that it cannot invalidate a user's stream
//! capture.

use std::ptr;
use std::sync::Arc;
use std::task::Waker;

use cmdgraph_adapter::{Result, Signal, Timestamp, downcast};
use cudarc::driver::sys::{CUevent, CUevent_flags, CUresult};

use crate::context::{Context, Owned};
use crate::driver::{check, cu, stable};
use crate::notifier::Notifier;

fn create(context: &Arc<Context>, flags: CUevent_flags) -> Result<Owned<CUevent>> {
    let _entered = context.enter_relaxed()?;
    let mut event = ptr::null_mut();
    // SAFETY: the call only writes the handle.
    unsafe { cu!(cuEventCreate(&mut event, flags as u32)) }?;
    // SAFETY: the event is new.
    Ok(unsafe { Owned::new(context, event, stable::cuEventDestroy_v2) })
}

#[derive(Clone)]
pub(crate) struct CudaSignal(Arc<(Owned<CUevent>, Arc<Notifier>)>);

impl CudaSignal {
    pub fn new(notifier: &Arc<Notifier>) -> Result<Self> {
        let event = create(&notifier.context, CUevent_flags::CU_EVENT_DISABLE_TIMING)?;
        Ok(Self(Arc::new((event, notifier.clone()))))
    }

    #[inline]
    pub fn event(signal: &dyn Signal) -> Result<CUevent> {
        Ok(downcast::<Self>(signal)?.0.0.raw())
    }
}

impl Signal for CudaSignal {
    fn query(&self) -> Result<bool> {
        let (event, _) = &*self.0;
        let _entered = event.context.enter_relaxed()?;
        // SAFETY: the event is alive.
        match unsafe { stable::cuEventQuery(event.raw()) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            // Only a wait prints what kernels have passed to `printf`. It costs 1.5 microseconds
            // even now, so it is left out where no code can have printed.
            CUresult::CUDA_SUCCESS if event.context.may_print() => self.wait().map(|()| true),
            code => check("cuEventQuery", code as u32).map(|()| true),
        }
    }

    fn wait(&self) -> Result<()> {
        let (event, _) = &*self.0;
        let _entered = event.context.enter_relaxed()?;
        // SAFETY: the event is alive.
        unsafe { cu!(cuEventSynchronize(event.raw())) }
    }

    fn notify(&self, waker: &Waker) -> bool {
        let (event, notifier) = &*self.0;
        notifier.wake_after(event, waker)
    }
}

pub(crate) struct CudaTimestamp(Owned<CUevent>);

impl CudaTimestamp {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        create(context, CUevent_flags::CU_EVENT_DEFAULT).map(Self)
    }

    pub fn event(&self) -> CUevent {
        self.0.raw()
    }
}

impl Timestamp for CudaTimestamp {
    fn nanos_since(&self, origin: &dyn Timestamp) -> Result<u64> {
        let (start, end) = (downcast::<Self>(origin)?.event(), self.event());
        let context = &self.0.context;
        let _entered = context.enter_relaxed()?;
        let mut millis = 0.0;
        // SAFETY: both events are alive.
        unsafe { cu!(context.driver => cuEventElapsedTime(&mut millis, start, end)) }?;
        Ok((f64::from(millis) * 1e6).round() as u64)
    }
}
