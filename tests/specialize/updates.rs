//! Updates that break what a specialised kernel assumed, and that make it hold again.

use cmdgraph::{Buffer, DynamicGroup, NdRange, Param, UpdateMethod};

use crate::{LINE, assert_says, checked, specializing};

// Rules: SPEC-6, SPEC-7, SPEC-8
#[test]
fn exactly_the_nodes_whose_assumptions_break_go_back_and_return() {
    checked(|rig| {
        let [x, y, z, w, spare] = rig.buffers();
        let (target, input) = (Param::new(&y), Param::new(&z));
        let commands = [rig.mix(&target, &z, 1), rig.mix(&x, &input, 2), rig.mix(&x, &w, 3)];
        let exec = rig.chain(commands)?.finalize_with(specializing().strict(true))?;
        assert_eq!(rig.run(&exec), 3);

        let report = exec.update().set(&target, &w).commit()?;
        assert_eq!((report.patched_nodes(), report.replanned(), rig.run(&exec)), (2, false, 2));
        assert_says(&exec, "argument 1 may be written by a kernel that is still running");
        assert_eq!(exec.update().set(&target, &spare).commit()?.patched_nodes(), 2);
        assert_eq!(exec.update().set(&target, &y).commit()?.patched_nodes(), 1);

        for (slice, words) in [
            (None, "argument 1 is null"),
            (Some(z.slice(..LINE)?), "argument 1 is shorter"),
            (Some(x.clone()), "argument 1 may be written while the kernel runs"),
        ] {
            let report = exec.update().set(&input, slice.as_ref()).commit()?;
            assert_eq!((report.patched_nodes(), rig.run(&exec)), (1, 2), "{words}");
            assert_says(&exec, &format!("1 node: general kernel (sent back by an update: {words}"));
            let longer: Buffer<u32> = rig.device.zeros(3 * LINE)?;
            exec.update().set(&input, &longer).commit()?;
            assert_eq!(rig.run(&exec), 3);
        }
        assert_eq!(rig.compiled(), 3);
        Ok(())
    });
}

// Rules: SPEC-6, SPEC-7
#[test]
fn a_whole_graph_update_keeps_the_kernels_that_still_fit() {
    checked(|rig| {
        let [x, y, w] = rig.buffers();
        let graph = |target: &Buffer<u32>, groups: usize, a: u32| {
            let last = rig.mix.launch(NdRange::groups(groups, 1), (&x, &w, a));
            rig.chain([rig.mix(target, &x, 1), last.into()])
        };
        let exec = graph(&y, 4, 2)?.finalize_with(specializing().strict(true))?;
        for (other, words) in [
            (graph(&y, 4, 9)?, "argument 2 has another value"),
            (graph(&y, 5, 2)?, "its range changed"),
            (graph(&w, 4, 2)?, "argument 1 may be written by a kernel"),
        ] {
            assert_eq!(exec.update_from(&other)?.method(), UpdateMethod::Patched);
            assert_eq!(rig.run(&exec), 1);
            assert_says(&exec, words);
            exec.update_from(&graph(&y, 4, 2)?)?;
            assert_eq!(rig.run(&exec), 2);
        }
        assert_eq!(rig.compiled(), 2);
        Ok(())
    });
}

// Rules: SPEC-4, SPEC-6
#[test]
fn scalars_group_counts_and_selections_keep_the_kernels() {
    checked(|rig| {
        let ([x, w], a, range) = (rig.buffers(), Param::new(0), Param::new(NdRange::groups(2, 4)));
        let one = DynamicGroup::new([rig.mix(&x, &w, 1), rig.mix(&x, &w, 2)])?;
        let pair = |a: u32| rig.chain([rig.mix(&x, &w, a), rig.mix(&x, &w, a)]);
        let many = DynamicGroup::new([&pair(3)?, &pair(4)?])?;
        let first = rig.mix.launch(&range, (&x, &w, &a));
        let graph = rig.chain([first.into(), (&one).into(), (&many).into()])?;
        let exec = graph.finalize_with(specializing())?;
        exec.update().set(&a, 5).set(&range, NdRange::groups(9, 4)).commit()?;
        exec.update().select(&one, 1).select(&many, 1).commit()?;
        assert_eq!(rig.run(&exec), 4);
        exec.update().set(&range, NdRange::groups(9, 2)).commit()?;
        assert_eq!((rig.run(&exec), rig.compiled()), (3, 5));
        Ok(())
    });
}

// Rules: SPEC-6
#[test]
fn a_cached_variant_does_not_bring_back_a_kernel_that_no_longer_fits() {
    checked(|rig| {
        let [x, y, w] = rig.buffers();
        let (target, a) = (Param::new(&y), Param::new(0u32));
        let many = (0..40).map(|_| rig.mix(&x, &x, &a));
        let commands = [rig.mix(&target, &x, 1)].into_iter().chain(many);
        // Its own range keeps the last node from fitting the kernel of the many.
        let last = rig.mix.launch(2, (&x, &w, 2));
        let graph = rig.chain(commands.chain([last.into()]))?;
        let exec = graph.finalize_with(specializing())?;
        for turn in 1..=6 {
            exec.update().set(&a, turn % 2).commit()?;
        }
        exec.update().set(&target, &w).commit()?;
        assert_eq!(exec.update().set(&a, 1).commit()?.method(), UpdateMethod::Reused);
        assert_eq!(rig.run(&exec), 41);
        let report = exec.update().set(&a, 0).set(&target, &y).commit()?;
        assert_eq!((report.method(), rig.run(&exec)), (UpdateMethod::Reused, 42));
        Ok(())
    });
}
