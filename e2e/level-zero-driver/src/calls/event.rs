//! Event pools and events.

use cmdgraph_level_zero_sys::*;
use rustc_hash::FxHashSet;

use super::{Context, Outcome, require_device};
use crate::abi::{Array, checked};
use crate::objects::{State, state};
use crate::report::require;
use crate::schedule::TaskId;
use crate::worker;

struct EventPool {
    size: u32,
    taken: FxHashSet<u32>,
    host_visible: bool,
}

pub struct Event {
    index: u32,
    flushes_to_host: bool,
    pub host_visible: bool,
    pub signalled: bool,
    /// The commands that wait for nothing else at the moment.
    pub parked: Vec<TaskId>,
}

pub fn zeEventPoolCreate(
    context: ze_context_handle_t,
    desc: &ze_event_pool_desc_t,
    count: u32,
    devices: Array<ze_device_handle_t>,
    out: &mut ze_event_pool_handle_t,
) -> Outcome {
    checked!(desc, ze_event_pool_desc_t);
    require!(desc.count > 0, "bad-argument", "the pool has no events");
    devices.read(count as usize).into_iter().for_each(require_device);
    let host_visible = desc.flags & ZE_EVENT_POOL_FLAG_HOST_VISIBLE != 0;
    let pool = EventPool { size: desc.count, taken: FxHashSet::default(), host_visible };
    let objects = &mut state().objects;
    objects.get::<Context>(context.0);
    out.0 = objects.create(Some(context.0), pool);
    Ok(())
}

pub fn zeEventPoolDestroy(pool: ze_event_pool_handle_t) -> Outcome {
    state().objects.destroy::<EventPool>(pool.0);
    Ok(())
}

pub fn zeEventCreate(
    pool: ze_event_pool_handle_t,
    desc: &ze_event_desc_t,
    out: &mut ze_event_handle_t,
) -> Outcome {
    checked!(desc, ze_event_desc_t);
    let objects = &mut state().objects;
    let EventPool { size, taken, host_visible } = objects.get(pool.0);
    let index = desc.index;
    require!(index < *size && taken.insert(index), "bad-argument", "slot {index} is not free");
    let event = Event {
        index,
        flushes_to_host: desc.signal & ZE_EVENT_SCOPE_FLAG_HOST != 0,
        host_visible: *host_visible,
        signalled: false,
        parked: Vec::new(),
    };
    out.0 = objects.create(Some(pool.0), event);
    Ok(())
}

pub fn zeEventDestroy(event: ze_event_handle_t) -> Outcome {
    let State { objects, unseen, .. } = &mut *state();
    unseen.remove(&event.0);
    let pool = objects.parent(event.0).unwrap_or_default();
    let Event { index, .. } = objects.destroy(event.0);
    objects.get::<EventPool>(pool).taken.remove(&index);
    Ok(())
}

fn on_host(state: &mut State, handle: ze_event_handle_t) -> &mut Event {
    let event = state.objects.get::<Event>(handle.0);
    let visible = event.host_visible && event.flushes_to_host;
    require!(visible, "event-scope", "the pool or the scope of {handle:x?} leaves out the host");
    event
}

pub fn zeEventHostSignal(event: ze_event_handle_t) -> Outcome {
    let mut state = state();
    on_host(&mut state, event);
    state.signal(event.0);
    worker::wake();
    Ok(())
}

pub fn zeEventHostSynchronize(event: ze_event_handle_t, timeout: u64) -> Outcome {
    worker::host_wait(timeout, |state| {
        let signalled = on_host(state, event).signalled;
        if signalled {
            state.unseen.remove(&event.0);
        }
        signalled
    })
}

pub fn zeEventQueryStatus(event: ze_event_handle_t) -> Outcome {
    zeEventHostSynchronize(event, 0)
}

pub fn zeEventHostReset(event: ze_event_handle_t) -> Outcome {
    let mut state = state();
    let idle = *state.objects.pending(event.0) == 0;
    require!(idle, "event-in-use", "a command has yet to signal or wait for {event:x?}");
    on_host(&mut state, event).signalled = false;
    state.unseen.remove(&event.0);
    Ok(())
}
