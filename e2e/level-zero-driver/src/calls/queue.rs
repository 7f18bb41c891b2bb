//! Command queues.

use std::mem::take;

use cmdgraph_level_zero_sys::*;

use super::{Context, Outcome, require_compute_group, require_device};
use crate::abi::{Array, checked};
use crate::objects::{Id, state};
use crate::report::{require, require_feature};
use crate::schedule::Order;
use crate::worker;

#[derive(Default)]
struct Queue {
    order: Order,
    /// The lists that it has run since the host last synchronised with it.
    held: Vec<Id>,
}

pub fn check_queue_desc(device: ze_device_handle_t, desc: &ze_command_queue_desc_t) {
    require_device(device);
    checked!(desc, ze_command_queue_desc_t);
    require_compute_group(desc.ordinal);
    require!(desc.index == 0, "bad-argument", "the group has no engine {}", desc.index);
    let is_known = desc.priority <= ZE_COMMAND_QUEUE_PRIORITY_PRIORITY_HIGH;
    require!(is_known, "bad-argument", "there is no priority {}", desc.priority);
    let asynchronous = desc.mode == ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS;
    require!(asynchronous, "unsupported", "another mode may block, which tests cannot allow");
}

pub fn zeCommandQueueCreate(
    context: ze_context_handle_t,
    device: ze_device_handle_t,
    desc: &ze_command_queue_desc_t,
    out: &mut ze_command_queue_handle_t,
) -> Outcome {
    check_queue_desc(device, desc);
    let in_order = desc.flags & ZE_COMMAND_QUEUE_FLAG_IN_ORDER != 0;
    require!(!in_order, "bad-argument", "only an immediate list can be in-order");
    let objects = &mut state().objects;
    objects.get::<Context>(context.0);
    out.0 = objects.create(Some(context.0), Queue::default());
    Ok(())
}

pub fn zeCommandQueueDestroy(queue: ze_command_queue_handle_t) -> Outcome {
    let Queue { held, .. } = state().objects.destroy(queue.0);
    require!(held.is_empty(), "destroyed-in-use", "the host has not seen the queue finish");
    Ok(())
}

pub fn zeCommandQueueExecuteCommandLists(
    queue: ze_command_queue_handle_t,
    count: u32,
    lists: Array<ze_command_list_handle_t>,
    fence: ze_fence_handle_t,
) -> Outcome {
    require_feature(fence.0 == 0, "fences");
    require!(count > 0, "bad-argument", "there are no lists");
    let mut state = state();
    let Queue { mut order, mut held } = take(state.objects.get(queue.0));
    for list in lists.read(count as usize) {
        let commands;
        (commands, order.in_order) = state.begin_run(list.0, queue.0);
        order.last = None;
        held.push(list.0);
        for command in commands {
            state.submit(&mut order, command, Vec::new(), &[queue.0]);
        }
    }
    *state.objects.get(queue.0) = Queue { order, held };
    worker::wake();
    Ok(())
}

pub fn zeCommandQueueSynchronize(queue: ze_command_queue_handle_t, timeout: u64) -> Outcome {
    worker::host_wait(timeout, |state| {
        let finished = *state.objects.pending(queue.0) == 0;
        let held = &mut state.objects.get::<Queue>(queue.0).held;
        if finished {
            take(held).into_iter().for_each(|list| *state.objects.pending(list) -= 1);
        }
        finished
    })
}
