//! The life of a command list.

use std::mem::take;
use std::sync::atomic::Ordering;

use cmdgraph_level_zero_sys::*;

use super::{Context, Events, Identifiers, Outcome, require_compute_group, require_device};
use crate::abi::{Array, checked};
use crate::command::{Action, Command};
use crate::config::CONFIG;
use crate::entry::LOADER_VERSION;
use crate::objects::{Id, State, state};
use crate::report::{require, require_feature, violation};
use crate::schedule::Order;
use crate::worker;

pub enum List {
    Immediate(Order),
    Regular(Recording),
}

#[derive(PartialEq)]
pub enum Phase {
    Open,
    Closed,
    /// Changed since it was closed.
    Updated,
}

pub struct Recording {
    pub phase: Phase,
    pub in_order: bool,
    pub commands: Vec<Command>,
    /// Set if the list is mutable.
    pub identifiers: Option<Identifiers>,
}

impl State {
    pub fn recording(&mut self, list: Id) -> &mut Recording {
        match self.objects.get(list) {
            List::Regular(recording) => recording,
            List::Immediate(_) => violation("list-kind", "the list must be a regular one"),
        }
    }

    fn order(&mut self, list: Id) -> &mut Order {
        match self.objects.get(list) {
            List::Immediate(order) => order,
            List::Regular(_) => violation("list-kind", "the list must be an immediate one"),
        }
    }

    pub fn require_idle(&mut self, list: Id) {
        let idle = *self.objects.pending(list) == 0;
        require!(idle, "list-running", "the device still uses the list {list:#x}");
    }

    /// Checks that `runner` can run a list, and gives its commands and whether it is in-order.
    /// The list then counts as running until the caller lowers its pending count.
    pub fn begin_run(&mut self, list: Id, runner: Id) -> (Vec<Command>, bool) {
        self.objects.require_same_context(list, runner);
        self.require_idle(list);
        *self.objects.pending(list) += 1;
        let recording = self.recording(list);
        require!(recording.phase == Phase::Closed, "missing-close", "{list:#x} is not closed");
        (recording.commands.clone(), recording.in_order)
    }

    /// Records a command, or submits it if the list is immediate.
    pub fn append(&mut self, list: ze_command_list_handle_t, command: Command) -> Outcome {
        for object in command.uses() {
            self.objects.require_same_context(list.0, object);
        }
        match self.objects.get(list.0) {
            List::Regular(recording) => {
                require!(recording.phase == Phase::Open, "list-closed", "{list:x?} is closed");
                if let Some(identifiers) = &mut recording.identifiers {
                    identifiers.claim(recording.commands.len(), &command.action);
                }
                recording.commands.push(command);
            }
            List::Immediate(order) => {
                let mut order = take(order);
                self.unseen.extend(command.signal.map(|event| (event, list.0)));
                if poses_behind_a_new_loader() && matches!(command.action, Action::Fill { .. }) {
                    self.untidy.insert(list.0);
                }
                self.submit(&mut order, command, Vec::new(), &[list.0]);
                *self.order(list.0) = order;
                worker::wake();
            }
        }
        Ok(())
    }
}

fn poses_behind_a_new_loader() -> bool {
    CONFIG.old_intel && LOADER_VERSION.load(Ordering::Relaxed) >= version(1, 9)
}

fn create(context: ze_context_handle_t, list: List) -> ze_command_list_handle_t {
    let objects = &mut state().objects;
    objects.get::<Context>(context.0);
    ze_command_list_handle_t(objects.create(Some(context.0), list))
}

pub fn zeCommandListCreate(
    context: ze_context_handle_t,
    device: ze_device_handle_t,
    desc: &ze_command_list_desc_t,
    out: &mut ze_command_list_handle_t,
) -> Outcome {
    require_device(device);
    let mutable = checked!(
        desc,
        ze_command_list_desc_t,
        ze_mutable_command_list_exp_desc_t,
        CONFIG.mutable != 0
    );
    require_compute_group(desc.commandQueueGroupOrdinal);
    let in_order = desc.flags & ZE_COMMAND_LIST_FLAG_IN_ORDER != 0;
    let relaxed = desc.flags & ZE_COMMAND_LIST_FLAG_RELAXED_ORDERING != 0;
    require_feature(!in_order || CONFIG.new_api || CONFIG.old_intel, "API 1.7");
    require!(!(in_order && relaxed), "bad-argument", "the list is both in-order and relaxed");
    let identifiers = mutable.map(|_| Identifiers::default());
    let recording = Recording { phase: Phase::Open, in_order, commands: Vec::new(), identifiers };
    *out = create(context, List::Regular(recording));
    Ok(())
}

pub fn zeCommandListCreateImmediate(
    context: ze_context_handle_t,
    device: ze_device_handle_t,
    desc: &ze_command_queue_desc_t,
    out: &mut ze_command_list_handle_t,
) -> Outcome {
    super::check_queue_desc(device, desc);
    let in_order = desc.flags & ZE_COMMAND_QUEUE_FLAG_IN_ORDER != 0;
    require_feature(!in_order || CONFIG.new_api || CONFIG.old_intel, "API 1.7");
    // An older loader's validation layer refuses the flag.
    require!(
        in_order || !poses_behind_a_new_loader(),
        "not-in-order",
        "the driver has in-order lists"
    );
    *out = create(context, List::Immediate(Order { in_order, ..Order::default() }));
    Ok(())
}

pub fn zeCommandListDestroy(list: ze_command_list_handle_t) -> Outcome {
    let mut state = state();
    state.objects.destroy::<List>(list.0);
    let unseen = state.unseen.values().filter(|&&signaller| signaller == list.0).count();
    require!(unseen == 0, "unseen-event", "{unseen} events still point to {list:x?}");
    require!(
        !state.untidy.contains(&list.0),
        "untidy",
        "{list:x?} was not found idle after a fill"
    );
    Ok(())
}

pub fn zeCommandListClose(list: ze_command_list_handle_t) -> Outcome {
    let mut state = state();
    if let List::Immediate(_) = state.objects.get(list.0) {
        return Ok(());
    }
    state.require_idle(list.0);
    let recording = state.recording(list.0);
    for command in &recording.commands {
        if let Action::Launch(dispatch) = &command.action {
            dispatch.require_complete();
        }
    }
    if let Some(identifiers) = &mut recording.identifiers {
        identifiers.close();
    }
    recording.phase = Phase::Closed;
    Ok(())
}

pub fn zeCommandListHostSynchronize(list: ze_command_list_handle_t, timeout: u64) -> Outcome {
    require_feature(CONFIG.new_api || CONFIG.old_intel, "API 1.6");
    state().order(list.0);
    worker::host_wait(timeout, |state| {
        let idle = *state.objects.pending(list.0) == 0;
        if idle {
            state.untidy.remove(&list.0);
        }
        idle
    })
}

pub fn zeCommandListImmediateAppendCommandListsExp(
    list: ze_command_list_handle_t,
    count: u32,
    lists: Array<ze_command_list_handle_t>,
    signal: ze_event_handle_t,
    wait_count: u32,
    waits: Array<ze_event_handle_t>,
) -> Outcome {
    require_feature(CONFIG.append_lists, ZE_IMMEDIATE_COMMAND_LIST_APPEND_EXP_NAME);
    let mut state = state();
    let Command { waits, signal, .. } =
        Events(signal, wait_count, waits).on(&mut state, Action::Mark);
    let mut order = take(state.order(list.0));
    state.unseen.extend(signal.map(|event| (event, list.0)));
    let mut holds: Vec<_> = lists.read(count as usize).iter().map(|list| list.0).collect();

    // To the immediate list, all that lies between these two marks is one command.
    let first = Command { waits, ..Action::Mark.into() };
    let gate = Some(state.submit(&mut order, first, Vec::new(), &[list.0]));
    let mut inner = Order { gate, unfinished: gate.into_iter().collect(), ..Order::default() };
    for &body in &holds {
        let commands;
        (commands, inner.in_order) = state.begin_run(body, list.0);
        inner.last = None;
        for command in commands {
            state.submit(&mut inner, command, Vec::new(), &[]);
        }
    }
    // The last mark takes over holding the lists, so that its signal frees them.
    holds.iter().for_each(|&body| *state.objects.pending(body) -= 1);
    holds.push(list.0);
    state.submit(&mut order, Command { signal, ..Action::Mark.into() }, inner.unfinished, &holds);

    *state.order(list.0) = order;
    worker::wake();
    Ok(())
}
