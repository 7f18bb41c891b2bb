//! Each check of the driver, firing.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

mod support;

use std::ptr::null_mut;

use support::*;

const ARGUMENTS: u32 = ZE_MUTABLE_COMMAND_EXP_FLAG_KERNEL_ARGUMENTS;
const KERNEL: u32 = ZE_MUTABLE_COMMAND_EXP_FLAG_KERNEL_INSTRUCTION;

const OLD_INTEL: &[(&str, &str)] = &[("CMDGRAPH_ZE_RELEASE", "24.39")];

/// Makes a test of each scenario: it must break this rule, in this place.
macro_rules! violations {
    ($($name:ident: $rule:literal, $place:literal $(, $variables:expr)?;)*) => {
        mod fires {$(
            #[test]
            #[ignore = "needs a recent Level Zero loader and an OpenCL CPU runtime"]
            fn $name() {
                let test = concat!("fires::", stringify!($name));
                let variables: &[&[_]] = &[$($variables)?];
                if let Some(output) = crate::isolate(test, &variables.concat(), crate::$name) {
                    crate::assert_violation(&output, $rule, $place);
                }
            }
        )*}
    };
}

fn assert_violation(output: &std::process::Output, rule: &str, place: &str) {
    let errors = String::from_utf8_lossy(&output.stderr);
    let (start, end) = (format!("level-zero violation: {rule}: "), format!("({place})"));
    assert!(
        errors.lines().any(|line| line.starts_with(&start) && line.ends_with(&end)),
        "{errors}"
    );
    assert_eq!(output.status.code(), Some(86));
}

violations! {
    rerun_while_running: "list-running", "zeCommandQueueExecuteCommandLists";
    rerun_before_the_queue_lets_go: "list-running", "zeCommandQueueExecuteCommandLists";
    reappend_while_running: "list-running", "zeCommandListImmediateAppendCommandListsExp";
    update_while_running: "list-running", "zeCommandListUpdateMutableCommandsExp";
    run_an_open_list: "missing-close", "zeCommandQueueExecuteCommandLists";
    run_an_updated_list: "missing-close", "zeCommandQueueExecuteCommandLists";
    append_after_close: "list-closed", "zeCommandListAppendBarrier";
    run_an_immediate_list: "list-kind", "zeCommandQueueExecuteCommandLists";
    identify_in_a_plain_list: "list-kind", "zeCommandListGetNextCommandIdWithKernelsExp";
    identify_a_barrier: "command-id", "zeCommandListAppendBarrier";
    update_an_unknown_command: "command-id", "zeCommandListUpdateMutableCommandsExp";
    update_without_the_flag: "undeclared-change", "zeCommandListUpdateMutableCommandsExp";
    swap_to_a_stranger: "undeclared-kernel", "zeCommandListUpdateMutableCommandKernelsExp";
    swap_after_an_update: "late-swap", "zeCommandListUpdateMutableCommandKernelsExp";
    swap_and_give_nothing: "incomplete-launch", "zeCommandListClose";
    launch_without_arguments: "incomplete-launch", "zeCommandListAppendLaunchKernel";
    signal_twice: "event-not-reset", "on the device";
    reset_an_awaited_event: "event-in-use", "zeEventHostReset";
    query_a_device_event: "event-scope", "zeEventQueryStatus";
    leak_an_event: "leak", "at exit";
    query_a_destroyed_event: "dead-handle", "zeEventQueryStatus";
    run_with_freed_memory: "dead-handle", "zeCommandQueueExecuteCommandLists";
    free_pending_memory: "destroyed-in-use", "zeMemFree";
    destroy_a_running_list: "destroyed-in-use", "zeCommandListDestroy";
    destroy_a_list_before_its_event_is_seen: "unseen-event", "zeCommandListDestroy";
    ignore_in_order_lists: "not-in-order", "zeCommandListCreateImmediate", crate::OLD_INTEL;
    leave_a_pattern_behind: "untidy", "zeCommandListDestroy", crate::OLD_INTEL;
    destroy_a_pool_first: "destroyed-early", "zeEventPoolDestroy";
    mix_contexts: "wrong-context", "zeCommandListAppendBarrier";
    fill_past_the_end: "out-of-bounds", "zeCommandListAppendMemoryFill";
    fill_with_a_long_pattern: "fill-pattern", "zeCommandListAppendMemoryFill";
    fill_out_of_line: "fill-pattern", "zeCommandListAppendMemoryFill";
    copy_onto_itself: "overlapping-copy", "zeCommandListAppendMemoryCopy";
    reach_outside_driver_memory: "runner", "on the device";
    pass_a_wrong_stype: "bad-argument", "zeContextCreate";
    make_a_mutable_list: "unsupported", "zeCommandListCreate", &[("CMDGRAPH_ZE_HIDE", "mutable")];
    make_an_empty_pool: "validation-layer", "zeEventPoolCreate", &[
        ("ZE_ENABLE_VALIDATION_LAYER", "1"),
        ("ZE_ENABLE_PARAMETER_VALIDATION", "1"),
        ("ZE_ENABLE_TRACING_LAYER", "1"),
    ];
}

/// An open list that will never finish.
fn stuck_list(rig: &Rig) -> ze_command_list_handle_t {
    let list = rig.list(0);
    rig.gate(list);
    list
}

/// A closed list with one launch of `add`, whose alternative is `scale`.
fn mutable_launch(rig: &Rig, flags: u32) -> (ze_command_list_handle_t, u64, ze_kernel_handle_t) {
    let (list, add, scale) = (rig.mutable_list(), rig.kernel(c"add"), rig.kernel(c"scale"));
    rig.gate(list);
    let id = next_id(list, flags, &mut [add, scale]);
    launch(list, add, rig.memory(), 1);
    ze!(zeCommandListClose(list));
    (list, id, scale)
}

fn swap(list: ze_command_list_handle_t, mut id: u64, mut kernel: ze_kernel_handle_t) {
    ze!(zeCommandListUpdateMutableCommandKernelsExp(list, 1, &mut id, &mut kernel));
}

fn destroy_a_list_before_its_event_is_seen(rig: Rig) {
    let list = rig.immediate(0);
    barrier(list, rig.event());
    ze!(zeCommandListHostSynchronize(list, u64::MAX));
    ze!(zeCommandListDestroy(list));
}

fn ignore_in_order_lists(rig: Rig) {
    rig.immediate(0);
}

fn leave_a_pattern_behind(rig: Rig) {
    let (list, done) = (rig.immediate(ZE_COMMAND_QUEUE_FLAG_IN_ORDER), rig.event());
    fill(list, rig.memory(), &[1], 8);
    barrier(list, done);
    ze!(zeEventHostSynchronize(done, u64::MAX));
    ze!(zeCommandListDestroy(list));
}

fn rerun_while_running(rig: Rig) {
    let list = stuck_list(&rig);
    execute(rig.start(list), list);
}

fn rerun_before_the_queue_lets_go(rig: Rig) {
    let (list, done) = (rig.list(0), rig.event());
    barrier(list, done);
    let queue = rig.start(list);
    ze!(zeEventHostSynchronize(done, u64::MAX));
    execute(queue, list);
}

fn reappend_while_running(rig: Rig) {
    let (stream, mut list) = (rig.immediate(0), stuck_list(&rig));
    ze!(zeCommandListClose(list));
    for _ in 0..2 {
        let none = null_mut();
        ze!(zeCommandListImmediateAppendCommandListsExp(stream, 1, &mut list, NO_EVENT, 0, none));
    }
}

fn update_while_running(rig: Rig) {
    let (list, id, _) = mutable_launch(&rig, ARGUMENTS);
    rig.start(list);
    update(list, id, 2);
}

fn run_an_open_list(rig: Rig) {
    execute(rig.queue(), rig.list(0));
}

fn run_an_updated_list(rig: Rig) {
    let (list, id, _) = mutable_launch(&rig, ARGUMENTS);
    update(list, id, 2);
    execute(rig.queue(), list);
}

fn append_after_close(rig: Rig) {
    let list = rig.list(0);
    ze!(zeCommandListClose(list));
    barrier(list, NO_EVENT);
}

fn run_an_immediate_list(rig: Rig) {
    rig.start(rig.immediate(0));
}

fn identify_in_a_plain_list(rig: Rig) {
    next_id(rig.list(0), ARGUMENTS, &mut []);
}

fn identify_a_barrier(rig: Rig) {
    let list = rig.mutable_list();
    next_id(list, ARGUMENTS, &mut []);
    barrier(list, NO_EVENT);
}

fn update_an_unknown_command(rig: Rig) {
    let (list, id, _) = mutable_launch(&rig, ARGUMENTS);
    update(list, id + 1, 2);
}

fn update_without_the_flag(rig: Rig) {
    let (list, id, _) = mutable_launch(&rig, ZE_MUTABLE_COMMAND_EXP_FLAG_GROUP_COUNT);
    update(list, id, 2);
}

fn swap_to_a_stranger(rig: Rig) {
    let (list, id, _) = mutable_launch(&rig, KERNEL);
    swap(list, id, rig.kernel(c"scale"));
}

fn swap_after_an_update(rig: Rig) {
    let (list, id, scale) = mutable_launch(&rig, KERNEL | ARGUMENTS);
    update(list, id, 2);
    swap(list, id, scale);
}

fn swap_and_give_nothing(rig: Rig) {
    let (list, id, scale) = mutable_launch(&rig, KERNEL);
    swap(list, id, scale);
    ze!(zeCommandListClose(list));
}

fn launch_without_arguments(rig: Rig) {
    let (list, kernel) = (rig.list(0), rig.kernel(c"add"));
    ze!(zeKernelSetGroupSize(kernel, 1, 1, 1));
    ze!(zeCommandListAppendLaunchKernel(list, kernel, &ONE_GROUP, NO_EVENT, 0, null_mut()));
}

fn signal_twice(rig: Rig) {
    let list = rig.list(0);
    barrier(list, rig.event());
    rig.run(list);
    rig.run(list);
}

fn reset_an_awaited_event(rig: Rig) {
    ze!(zeEventHostReset(rig.gate(rig.immediate(0))));
}

fn query_a_device_event(rig: Rig) {
    ze!(zeEventQueryStatus(event_in(rig.pool(0))));
}

fn leak_an_event(rig: Rig) {
    rig.event();
}

fn query_a_destroyed_event(rig: Rig) {
    let event = rig.event();
    ze!(zeEventDestroy(event));
    ze!(zeEventQueryStatus(event));
}

fn run_with_freed_memory(rig: Rig) {
    let (list, memory) = (rig.list(0), rig.memory());
    fill(list, memory, &[1], 256);
    ze!(zeMemFree(rig.context, memory));
    // This one is likely to get the same address.
    rig.memory();
    rig.run(list);
}

fn free_pending_memory(rig: Rig) {
    let (list, memory) = (stuck_list(&rig), rig.memory());
    fill(list, memory, &[1], 256);
    rig.start(list);
    ze!(zeMemFree(rig.context, memory));
}

fn destroy_a_running_list(rig: Rig) {
    let list = stuck_list(&rig);
    rig.start(list);
    ze!(zeCommandListDestroy(list));
}

fn destroy_a_pool_first(rig: Rig) {
    let pool = rig.pool(0);
    event_in(pool);
    ze!(zeEventPoolDestroy(pool));
}

fn mix_contexts(rig: Rig) {
    let other = Rig { context: make!(zeContextCreate(rig.driver, &Default::default())), ..rig };
    barrier(rig.list(0), other.event());
}

fn fill_past_the_end(rig: Rig) {
    fill(rig.list(0), rig.memory(), &[1], 257);
}

fn fill_with_a_long_pattern(rig: Rig) {
    fill(rig.list(0), rig.memory(), &[1; 32], 256);
}

fn fill_out_of_line(rig: Rig) {
    fill(rig.list(0), rig.memory().wrapping_add(2), &[1; 4], 8);
}

fn copy_onto_itself(rig: Rig) {
    let (list, src) = (rig.list(0), rig.memory());
    ze!(zeCommandListAppendMemoryCopy(list, src.wrapping_add(7), src, 8, NO_EVENT, 0, null_mut()));
}

fn reach_outside_driver_memory(rig: Rig) {
    let source = c"kernel void poke(global ulong* x, uint a) { *(global uint*)(x[0] + 64) = a; }";
    let module = rig.module(ZE_MODULE_FORMAT_OCLC, source.to_bytes_with_nul());
    let list = rig.list(0);
    launch(list, kernel_of(module, c"poke"), rig.memory(), 1);
    rig.run(list);
}

fn pass_a_wrong_stype(rig: Rig) {
    let desc = ze_context_desc_t { stype: ZE_STRUCTURE_TYPE_EVENT_DESC, ..Default::default() };
    ze!(zeContextCreate(rig.driver, &desc, &mut Default::default()));
}

fn make_a_mutable_list(rig: Rig) {
    rig.mutable_list();
}

fn make_an_empty_pool(rig: Rig) {
    let desc = ze_event_pool_desc_t::default();
    ze!(zeEventPoolCreate(rig.context, &desc, 0, null_mut(), &mut Default::default()));
}
