//! Tuning an executable. A step here sleeps unless it ran in the way that the test wants to win, so
//! which way is faster does not depend on the machine.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use cmdgraph::{
    Command, ErrorKind, ExecutableGraph, FinalizeOptions, Lowering, Optimizations, Param, Result,
};

use crate::{Rig, assert_says, checked, specializing};

fn three_launches(rig: &Rig, options: FinalizeOptions) -> Result<ExecutableGraph> {
    let [x, w] = rig.buffers();
    rig.chain((0..3).map(|_| rig.mix(&x, &w, 1)))?.finalize_with(options)
}

fn sleep_unless(is_wanted: bool) -> Result<()> {
    std::thread::sleep(Duration::from_millis(if is_wanted { 0 } else { 50 }));
    Ok(())
}

// Rules: SPEC-9, SPEC-10, SPEC-13
#[test]
fn tuning_compiles_and_its_choices_outlast_updates() {
    checked(|rig| {
        let [x, y, w] = rig.buffers();
        let (graph, target) =
            (rig.chain([rig.mix(&y, &x, 1), rig.mix(&x, &w, 2)])?, Param::new(&y));
        let other = rig.chain([rig.mix(&target, &x, 1), rig.mix(&x, &w, 2)])?;
        let exec = graph.finalize_with(FinalizeOptions::new().lowering(Lowering::Native))?;
        let (step, mut tried) = (|| sleep_unless(rig.run(&exec) == 2), Vec::new());
        let tuning = exec.tune_with_progress(Duration::MAX, step, |it| tried.push(it.tried()))?;
        assert_eq!(tried, Vec::from_iter(1..=tuning.total()));
        assert_eq!(rig.run(&exec), 2);
        assert_says(&exec, &format!("tuning: {tuning}"));

        exec.update_from(&other)?;
        exec.update().set(&target, &x).commit()?;
        assert_eq!(rig.run(&exec), 1);
        exec.update().set(&target, &y).commit()?;
        assert_eq!((rig.run(&exec), rig.compiled()), (2, 4));
        Ok(())
    });
}

// Rules: SPEC-10, SPEC-13
#[test]
fn tuning_can_take_programmatic_edges_away_even_if_strict() {
    checked(|rig| {
        let exec = three_launches(rig, specializing().specialize(false).strict(true))?;
        let has_no_edges = || exec.explain().contains("programmatic-edges: 0 edges");
        let built = rig.device.stats().graphs_built;
        exec.tune(Duration::MAX, || sleep_unless(rig.run(&exec) == 0 && has_no_edges()))?;
        assert!(has_no_edges() && !exec.explain().contains("cached variant"));
        assert_eq!((rig.compiled(), rig.device.stats().graphs_built - built), (0, 1));
        exec.update_from(&rig.chain((0..3).map(|_| {
            let [x, w] = rig.buffers();
            rig.mix(&x, &w, 1)
        }))?)?;
        assert_says(&exec, "with no programmatic edge");
        Ok(())
    });
}

// Rules: SPEC-12
#[test]
fn with_nothing_to_choose_no_step_is_run() {
    checked(|rig| {
        let plain = three_launches(rig, specializing().optimizations(Optimizations::empty()))?;
        let replayed = three_launches(rig, specializing().lowering(Lowering::Replay))?;
        let fill = rig.chain([Command::fill(&rig.buffers::<1>()[0], 1)])?.finalize()?;
        for exec in [plain, replayed, fill] {
            assert_eq!(exec.tune(Duration::MAX, || panic!("a step"))?.total(), 0);
        }
        Ok(())
    });
}

// Rules: SPEC-14
#[test]
fn a_step_that_fails_or_panics_leaves_the_first_choices() {
    checked(|rig| {
        let exec = three_launches(rig, specializing())?;
        let first = exec.explain();
        let nested = || exec.tune(Duration::MAX, || Ok(())).map(drop);
        for panics in [false, true] {
            let step = || match rig.run(&exec) {
                0 if panics => panic!("on purpose"),
                0 => nested(),
                _ => Ok(()),
            };
            match catch_unwind(AssertUnwindSafe(|| exec.tune(Duration::MAX, step))) {
                Ok(result) => assert_eq!(result.unwrap_err().kind(), ErrorKind::InvalidState),
                Err(_) => assert!(panics),
            }
            assert_eq!((rig.run(&exec), &exec.explain()), (3, &first));
        }
        assert_eq!(nested().unwrap_err().kind(), ErrorKind::InvalidArgument);
        Ok(())
    });
}
