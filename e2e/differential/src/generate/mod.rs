//! Strategies for programs. Values come from small sets, so that slices alias and states recur.

mod command;

use proptest::array::uniform;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;

use self::command::{command, commands, device_command, set, target, value, window};
use crate::program::*;

fn add(graph: impl Strategy<Value = usize>) -> impl Strategy<Value = Step> {
    let way = prop_oneof![
        3 => Just(Way::Added),
        1 => (0..8usize).prop_map(Way::After),
        1 => Just(Way::AfterLeaves),
        4 => (0..QUEUES, any::<bool>())
            .prop_map(|(queue, barriers)| Way::Recorded { queue, barriers }),
    ];
    (graph, way, commands()).prop_map(|(graph, way, commands)| Step::Add { graph, way, commands })
}

fn new_group(group: impl Strategy<Value = usize>) -> impl Strategy<Value = Step> {
    let alternatives = prop_oneof![vec(device_command(), 1..4), vec(command(), 1..4)];
    (group, alternatives).prop_map(|(group, alternatives)| Step::NewGroup(group, alternatives))
}

fn signal() -> impl Strategy<Value = Signal> {
    select(&Signal::ALL[..])
}

fn how() -> impl Strategy<Value = How> {
    prop_oneof![
        5 => Just(How::Plainly),
        1 => Just(How::Trying),
        3 => signal().prop_map(How::After),
        1 => (0..GRAPHS).prop_map(How::Paused),
    ]
}

fn ending() -> impl Strategy<Value = Ending> {
    let launches = || 0..3usize;
    prop_oneof![
        4 => Just(Ending::Pop),
        1 => launches().prop_map(Ending::Prologue),
        1 => launches().prop_map(Ending::PrologueAndHandle),
        1 => launches().prop_map(Ending::Shared),
        1 => launches().prop_map(Ending::Guard),
    ]
}

fn fixed_launch() -> impl Strategy<Value = FixedLaunch> {
    let cells = || (0..BUFFERS, 0..=CELLS - SPAN);
    (cells(), option::of(cells()), 1..=SPAN, value()).prop_map(|(dst, src, len, by)| FixedLaunch {
        dst,
        src,
        len,
        by,
    })
}

/// Makes a command buffer, and runs it after each batch of kernel updates.
fn command_buffer() -> impl Strategy<Value = Vec<Step>> {
    let change = prop_oneof![
        fixed_launch().prop_map(KernelChange::Whole),
        value().prop_map(KernelChange::By)
    ];
    let batches = vec(vec(change, 0..3), 1..4);
    (0..QUEUES, 0..EXECUTABLES, any::<bool>(), fixed_launch(), commands(), batches).prop_map(
        |(queue, executable, in_order, launch, commands, batches)| {
            let run =
                |batch| [Step::UpdateKernel(executable, batch), Step::Run { queue, executable }];
            let new = Step::CommandBuffer { executable, in_order, launch, commands };
            std::iter::once(new).chain(batches.into_iter().flat_map(run)).collect()
        },
    )
}

fn step() -> impl Strategy<Value = Step> {
    let (queue, graph, executable) = (0..QUEUES, 0..GRAPHS, 0..EXECUTABLES);
    let replacement = prop_oneof![
        new_group(0..GROUPS),
        (0..WINDOWS, window()).prop_map(|(index, window)| Step::NewWindow(index, window)),
        (0..BUFFERS).prop_map(Step::NewBuffer),
        queue.clone().prop_map(Step::NewQueue),
        graph.clone().prop_map(Step::NewGraph),
        executable.clone().prop_map(Step::DropExecutable),
    ];
    let from_the_host = prop_oneof![
        2 => (queue.clone(), 0..BUFFERS).prop_map(|(queue, buffer)| Step::Read { queue, buffer }),
        1 => (1..BUFFERS).prop_map(|buffer| Step::Access { buffer }),
        1 => Just(Step::Release),
        1 => (1..BUFFERS).prop_map(|buffer| Step::Look { buffer }),
        1 => (queue.clone(), 0..BUFFERS).prop_map(|(queue, buffer)| Step::Write { queue, buffer }),
        1 => (queue.clone(), option::of(signal()))
            .prop_map(|(queue, after)| Step::Barrier { queue, after }),
        1 => option::of(queue.clone()).prop_map(Step::Wait),
        4 => queue.clone().prop_map(|queue| Step::Hold { queue }),
    ];
    prop_oneof![
        6 => (queue.clone(), executable.clone())
            .prop_map(|(queue, executable)| Step::Run { queue, executable }),
        6 => (queue, command(), how())
            .prop_map(|(queue, command, how)| Step::Submit { queue, command, how }),
        2 => add(graph.clone()),
        2 => (executable.clone(), graph.clone())
            .prop_map(|(executable, graph)| Step::Finalize { executable, graph }),
        2 => (target(), vec(set(), 1..4)).prop_map(|(target, sets)| Step::Update(target, sets)),
        1 => (executable, graph)
            .prop_map(|(executable, graph)| Step::UpdateFrom { executable, graph }),
        5 => from_the_host,
        4 => replacement,
    ]
}

/// Steps that belong together, and would seldom meet by chance.
fn phrase() -> impl Strategy<Value = Vec<Step>> {
    let sets = vec(set(), 1..5);
    let update = |(queue, executable), sets| {
        [Step::Update(Target::Executable(executable), sets), Step::Run { queue, executable }]
    };
    let whole_update = |((queue, executable), sets)| {
        let graph = executable;
        vec![
            Step::Update(Target::Graph(graph), sets),
            Step::UpdateFrom { executable, graph },
            Step::Run { queue, executable },
        ]
    };
    let scopes = |(queue, commands, nested, ending, between): (_, Vec<_>, _, _, _)| {
        let scope = Step::Scope { queue, commands, nested, ending };
        vec![scope.clone(), between, scope]
    };
    let back_and_forth = move |(on, pairs): (_, Vec<(Set, u32)>)| {
        let other = |&(set, to): &(Set, u32)| match set {
            Set::Number(key, _) => Set::Number(key, to),
            Set::Window(index, window) => Set::Window(index, Window { buffer: to as _, ..window }),
        };
        let (there, back) = (pairs.iter().map(|it| it.0).collect(), pairs.iter().map(other));
        let round = [update(on, there), update(on, back.collect())].concat();
        [&round[..]; 3].concat()
    };
    let on = (0..QUEUES, 0..EXECUTABLES);
    prop_oneof![
        22 => step().prop_map(|step| vec![step]),
        8 => (on.clone(), sets.clone()).prop_map(move |(on, sets)| update(on, sets).to_vec()),
        1 => (on.clone(), sets).prop_map(whole_update),
        1 => (on, vec((set(), 0..BUFFERS as u32), 1..5)).prop_map(back_and_forth),
        1 => (0..QUEUES, commands(), prop::bool::weighted(0.3), ending(), step()).prop_map(scopes),
        1 => command_buffer(),
    ]
}

fn options() -> impl Strategy<Value = Options> {
    let (variants, seldom) = (prop_oneof![4 => Just(8), 1 => 0..2usize], prop::bool::weighted);
    (variants, any::<bool>(), seldom(0.2), seldom(0.1), seldom(0.05), seldom(0.15)).prop_map(
        |(
            cached_variants,
            patch_all_nodes,
            shares_an_arena,
            times_runs,
            times_nodes,
            has_a_task_thread,
        )| Options {
            cached_variants,
            patch_all_nodes,
            shares_an_arena,
            times_runs,
            times_nodes,
            has_a_task_thread,
        },
    )
}

/// Each program starts with groups, graphs and executables, so that later steps have some to use.
pub fn program() -> impl Strategy<Value = Program> {
    let groups: Vec<_> = (0..GROUPS).map(|group| new_group(Just(group))).collect();
    let graphs: Vec<_> = (0..GRAPHS).rev().map(|graph| add(Just(graph))).collect();
    let finalize = |graph| Step::Finalize { executable: graph, graph };
    let steps =
        (groups, graphs, vec(phrase(), 0..22)).prop_map(move |(groups, graphs, phrases)| {
            [groups, graphs, (0..EXECUTABLES).map(finalize).collect(), phrases.concat()].concat()
        });
    (options(), uniform(window()), steps).prop_map(|(options, windows, steps)| Program {
        options,
        windows,
        steps,
    })
}
