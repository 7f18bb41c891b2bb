//! What finalize knows of each launch, and what it compiles.

use cmdgraph::{
    Access, Capabilities, Child, Command, DynamicGroup, ErrorKind, FinalizeOptions, Lowering,
    MemoryKind, NdRange, Optimizations, Param, QueueOptions, RawPointer,
};
use cmdgraph_adapter::Fault;
use cmdgraph_simulator::{Call, Defect, Injection};

use crate::rig::Outcome;
use crate::{LINE, Rig, assert_says, checked, specializing};

/// Whether the last command of a chain, which has one slice to read and 7 groups, loads it early.
fn loads_early(rig: &Rig, commands: impl IntoIterator<Item = Command>) -> Outcome<bool> {
    let exec = rig.chain(commands)?.finalize_with(specializing())?;
    assert!(rig.run(&exec) > 0);
    let text = exec.explain();
    Ok(text.lines().find(|it| it.contains("7 groups")).ok_or(&*text)?.contains("1 early load"))
}

// Rules: SPEC-3
#[test]
fn only_bytes_that_nothing_in_the_window_may_write_are_constant() {
    checked(|rig| {
        let [x, y, w] = rig.buffers();
        let reading = |x, w| Command::from(rig.mix.launch(NdRange::groups(7, 1), (x, w, 0)));
        let (reader, other) = (|| reading(x.clone(), w.clone()), || rig.mix(&y, &x, 0));
        let writer = || rig.mix(&w, &y, 0);
        let far = |first: Command| [first].into_iter().chain((0..50).map(|_| other()));
        assert!(loads_early(rig, far(other()).chain([reader(), writer()]))?);
        assert!(!loads_early(rig, far(writer()).chain([reader()]))?);
        assert!(loads_early(rig, [writer(), Command::fill(&y, 1), reader()])?, "a full edge");
        assert!(loads_early(rig, [writer(), Command::repeat(2, reader())])?, "a loop's body");
        let body = rig.chain([other(), reader(), writer()])?;
        assert!(loads_early(rig, [Command::repeat(3, &body)])?, "the turn before");
        let body = rig.chain([writer(), other(), reader()])?;
        assert!(!loads_early(rig, [Command::repeat(3, &body)])?, "the same turn");

        let unselected = DynamicGroup::new([other(), writer()])?;
        assert!(!loads_early(rig, [(&unselected).into(), other(), reader()])?);
        let touching = rig.mix.launch(1, (&y, &x, 0)).touches::<u32>(&w, Access::Write);
        assert!(!loads_early(rig, [touching.into(), reader()])?);
        // SAFETY: a null pointer is never followed here, since the alternative is not selected.
        let opaque = rig.poke.launch(1, (unsafe { RawPointer::new(0) },));
        let opaque = DynamicGroup::new([other(), opaque.into()])?;
        assert!(!loads_early(rig, [(&opaque).into(), other(), reader()])?);

        let after_a_write = |at: usize| -> Outcome<_> {
            Ok([rig.mix(w.slice(..1)?, &y, 0), reading(x.clone(), w.slice(at..)?)])
        };
        assert!(!loads_early(rig, after_a_write(LINE - 1)?)?, "the same cache line");
        assert!(loads_early(rig, after_a_write(LINE)?)?);
        assert!(!loads_early(rig, [reading(w.clone(), w.clone())])?, "aliased arguments");
        for kind in [MemoryKind::Host, MemoryKind::Shared] {
            assert!(!loads_early(rig, [reading(x.clone(), rig.device.zeros_in(kind, LINE)?)])?);
        }
        Ok(())
    });
}

// Rules: SPEC-3
#[test]
fn a_planted_rash_hoist_is_caught() -> Outcome {
    let rig = Rig::new(1, Capabilities::empty())?;
    rig.simulator.plant(Defect::RashHoist);
    let [x, y, z, w] = rig.buffers();
    let graph = rig.chain([rig.mix(&w, &z, 0), rig.mix(&y, &z, 0), rig.mix(&x, &w, 0)])?;
    rig.queue.submit(graph.finalize_with(specializing())?)?.wait()?;
    assert_eq!(rig.simulator.violations(), ["a launch changes bytes that a kernel took as stable"]);
    Ok(())
}

// Rules: SPEC-4
#[test]
fn launches_share_code_unless_a_fixed_scalar_differs() {
    checked(|rig| {
        let ([x, w], a) = (rig.buffers(), Param::new(0u32));
        let child = rig.chain([rig.mix(&x, &w, &a)])?;
        let compiled_for = |commands: Vec<Command>| -> Outcome<usize> {
            let (before, count) = (rig.compiled(), commands.len());
            assert_eq!(rig.run(&rig.chain(commands)?.finalize_with(specializing())?), count);
            Ok(rig.compiled() - before)
        };
        assert_eq!(compiled_for((0..30).map(|it| rig.mix(&x, &w, it % 3)).collect())?, 3);
        assert_eq!(compiled_for((0..3).map(|it| rig.mix(&x, &w, &Param::new(it))).collect())?, 1);
        let bound = |it: u32| Command::from(Child::new(&child).bind(&a, it));
        assert_eq!(compiled_for((0..3).map(bound).collect())?, 3);
        // An index for each node is forgotten. The chain also shows that the walk is not quadratic.
        assert_eq!(compiled_for((0..300).map(|it| rig.mix(&x, &w, it)).collect())?, 1);
        let long = rig.chain((0..100_000).map(|it| rig.mix(&x, &w, it)))?;
        assert_says(&long.finalize_with(specializing())?, "100000 of 100000 nodes specialised");
        Ok(())
    });
}

// Rules: SPEC-5, SPEC-8
#[test]
fn kinds_past_the_budget_or_that_fail_keep_the_general_kernel() {
    checked(|rig| {
        let [x, w] = rig.buffers();
        let sized = |groups: usize| rig.mix.launch(NdRange::groups(groups, 1), (&x, &w, 0)).into();
        let graph = rig.chain((1..=300).chain([300, 300]).map(sized))?;
        let exec = graph.finalize_with(specializing())?;
        assert_eq!((rig.compiled(), rig.run(&exec)), (256, 258));
        assert_says(&exec, "`mix`, 300 groups of 1, 3 nodes: 0 loops unrolled");
        assert_says(&exec, "past the budget of 256 kinds");
        assert!(exec.explain().lines().count() < 100);

        let graph = rig.chain((1..=5).map(sized))?;
        let inject = |fault| {
            let injection = Injection { call: Call::Specialize, after: 1, fault, lasting: false };
            rig.simulator.inject(Some(injection));
        };
        inject(Fault::Compile);
        let exec = graph.finalize_with(specializing().strict(true))?;
        assert_eq!(rig.run(&exec), 4);
        assert_says(&exec, "general kernel (Specialize returned INJECTED)");

        rig.simulator.offer_specializing(400_000);
        let exec = graph.finalize_with(specializing())?;
        assert_eq!(rig.run(&exec), 2);
        assert_says(&exec, "past the budget of 1000000 instructions");

        inject(Fault::DeviceLost);
        assert_eq!(graph.finalize_with(specializing()).unwrap_err().kind(), ErrorKind::DeviceLost);
        Ok(())
    });
}

// Rules: SPEC-1, SPEC-7
#[test]
fn nothing_is_compiled_unasked_or_for_replay_or_a_scope() {
    checked(|rig| {
        let [x, w] = rig.buffers();
        let graph = rig.chain([rig.mix(&x, &w, 0)])?;
        for (options, words) in [
            (FinalizeOptions::new().specialize(false), "specialize: refused"),
            (specializing().optimizations(Optimizations::empty()), "specialize: off"),
            (specializing().lowering(Lowering::Replay), "specialize: no native graph"),
        ] {
            assert_says(&graph.finalize_with(options)?, words);
        }
        let queue = rig.device.queue_with(QueueOptions::new().finalize_options(specializing()))?;
        queue.submit(&graph)?;
        queue.push()?;
        queue.submit(rig.mix(&x, &w, 0))?;
        queue.pop()?.wait()?;
        assert_eq!(rig.compiled(), 0);
        Ok(())
    });
}

// Rules: SPEC-8
#[test]
fn a_driver_with_no_specialiser_gets_one_line() -> Outcome {
    let device = crate::rig::own_host()?;
    let (kernels, graph) = (crate::rig::Kernels::new(&device)?, cmdgraph::Graph::new(&device));
    let x = device.zeros::<u32>(1)?;
    graph.add(kernels.add.launch(1, (&x, 1)))?;
    graph.add(kernels.advance.launch(1, (&x, 1)))?;
    let text = graph.finalize_with(specializing())?.explain();
    assert!(text.ends_with("specialize: general kernel (its driver has no specialiser)"), "{text}");
    Ok(())
}
