//! The cases, by subject.

mod buffer;
mod callbacks;
mod children;
mod command_buffer;
mod commands;
mod concurrency;
mod conflicts;
mod control;
mod device;
mod differential;
mod driver;
mod edge;
mod errors;
mod event;
mod executable;
mod fallback;
mod host_tasks;
mod input;
mod inspection;
mod kernel;
mod kernel_update;
mod optimization;
mod queue;
mod range;
mod rebind;
mod recording;
mod resource;
mod scopes;
mod specialization;
mod swap;
mod temporaries;
mod trail;
mod update;
mod waiting;
mod whole_graph_update;

use crate::Case;

/// Every case.
pub fn all() -> Vec<Case> {
    [
        buffer::cases,
        callbacks::cases,
        children::cases,
        command_buffer::cases,
        commands::cases,
        conflicts::cases,
        control::cases,
        concurrency::cases,
        device::cases,
        differential::cases,
        driver::cases,
        edge::cases,
        errors::cases,
        event::cases,
        executable::cases,
        fallback::cases,
        host_tasks::cases,
        input::cases,
        inspection::cases,
        kernel::cases,
        kernel_update::cases,
        optimization::cases,
        queue::cases,
        range::cases,
        rebind::cases,
        recording::cases,
        resource::cases,
        scopes::cases,
        specialization::cases,
        swap::cases,
        temporaries::cases,
        update::cases,
        waiting::cases,
        whole_graph_update::cases,
    ]
    .into_iter()
    .flat_map(|cases| cases())
    .collect()
}
