//! Scopes that are shaped like earlier ones.

use cmdgraph::{Capabilities, Command, FinalizeOptions, Queue, QueueOptions};

use super::push_with;
use crate::cases::trail::{Trail, allocated, is_native};
use crate::harness::{Ctx, Outcome, cases};
use crate::held::assert_pending;

cases! {
    once an_equal_scope_builds_nothing ["SCOPE-3"];
    once a_scope_of_the_same_shape_is_patched ["SCOPE-3"];
    once the_key_is_the_real_structure ["SCOPE-3"];
    once the_cache_is_bounded ["SCOPE-4"];
    once the_cache_keeps_no_buffer ["SCOPE-4"];
    once a_pop_does_not_wait_for_the_device ["SCOPE-5"];
    once an_epilogue_feeds_the_cache ["SCOPE-3", "SCOPE-7"];
}

/// What a scope did to the counts: graphs built, cache hits and cache misses.
type Counts = [u64; 3];

const MISS: Counts = [1, 0, 1];
const HIT: Counts = [0, 1, 0];

struct Meter<'a> {
    ctx: &'a Ctx,
    /// A replayed scope has no native graph to cache, and moves no count.
    native: bool,
}

impl<'a> Meter<'a> {
    fn new(ctx: &'a Ctx, trail: &Trail) -> Outcome<Self> {
        Ok(Self { ctx, native: is_native(&ctx.executable_of([trail.step(0)])?) })
    }

    fn counts(&self) -> Counts {
        let stats = self.ctx.device.stats();
        [stats.graphs_built, stats.cache_hits, stats.cache_misses]
    }

    #[track_caller]
    fn expect(&self, expected: Counts, body: impl FnOnce() -> cmdgraph::Result<()>) -> Outcome {
        let before = self.counts();
        body()?;
        let now = self.counts();
        let moved = [0, 1, 2].map(|count| now[count] - before[count]);
        assert_eq!(moved, if self.native { expected } else { [0; 3] }, "built, hits, misses");
        Ok(())
    }

    #[track_caller]
    fn expect_pop(&self, queue: &Queue, commands: &[Command], expected: Counts) -> Outcome {
        self.expect(expected, || push_with(queue, commands).and_then(|()| queue.pop().map(drop)))
    }
}

fn an_equal_scope_builds_nothing(ctx: &Ctx) -> Outcome {
    let trail = Trail::new(ctx)?;
    let meter = Meter::new(ctx, &trail)?;
    for expected in [MISS, HIT, HIT, HIT] {
        meter.expect_pop(&ctx.queue, &[trail.step(1), trail.step(2)], expected)?;
    }
    trail.expect(&[1, 2].repeat(4))
}

fn a_scope_of_the_same_shape_is_patched(ctx: &Ctx) -> Outcome {
    let (even, odd) = (Trail::new(ctx)?, Trail::new(ctx)?);
    let meter = Meter::new(ctx, &even)?;
    let patches = ctx.can(Capabilities::PATCH_ARGUMENTS);
    for (a, trail) in (0..6).zip([&even, &odd].into_iter().cycle()) {
        let expected = if a > 0 && patches { HIT } else { MISS };
        meter.expect_pop(&ctx.queue, &[trail.step(a), trail.step(9)], expected)?;
    }
    even.expect(&[0, 9, 2, 9, 4, 9])?;
    odd.expect(&[1, 9, 3, 9, 5, 9])
}

fn the_key_is_the_real_structure(ctx: &Ctx) -> Outcome {
    let (a, b, queue) = (Trail::new(ctx)?, Trail::new(ctx)?, ctx.out_of_order_queue()?);
    let meter = Meter::new(ctx, &a)?;
    // Four kernels and two edges each: a chain of three and one alone, or two chains of two.
    let uneven = [a.step(1), a.step(2), a.step(3), b.step(4)];
    let even = [a.step(1), a.step(2), b.step(3), b.step(4)];
    for (commands, expected) in [(&uneven, MISS), (&even, MISS), (&uneven, HIT), (&even, HIT)] {
        meter.expect_pop(&queue, commands, expected)?;
        queue.wait()?;
    }
    a.expect(&[1, 2, 3, 1, 2].repeat(2))?;
    b.expect(&[4, 3, 4].repeat(2))
}

fn the_cache_is_bounded(ctx: &Ctx) -> Outcome {
    let options = QueueOptions::new().finalize_options(FinalizeOptions::new().cached_variants(2));
    let (trail, queue) = (Trail::new(ctx)?, ctx.device.queue_with(&options)?);
    let meter = Meter::new(ctx, &trail)?;
    // The third shape pushes out the one that was used longest ago.
    let pops = [(1, MISS), (2, MISS), (1, HIT), (3, MISS), (1, HIT), (2, MISS)];
    for (len, expected) in pops {
        meter.expect_pop(&queue, &vec![trail.step(7); len], expected)?;
    }
    trail.expect(&[7; 10])
}

fn the_cache_keeps_no_buffer(ctx: &Ctx) -> Outcome {
    let mut sizes = Vec::new();
    // Each new buffer is likely to get the address of the last, which a cached graph still names.
    for a in 0..4 {
        let trail = Trail::new(ctx)?;
        push_with(&ctx.queue, &[trail.step(a), trail.step(9)])?;
        ctx.queue.pop()?;
        trail.expect(&[a, 9])?;
        let alive = allocated(ctx)?;
        drop(trail);
        sizes.push(allocated(ctx)?);
        assert!(sizes[sizes.len() - 1] < alive);
    }
    assert_eq!(sizes[1..], [sizes[1]; 3]);
    Ok(())
}

fn a_pop_does_not_wait_for_the_device(ctx: &Ctx) -> Outcome {
    let (trail, gate) = (Trail::new(ctx)?, ctx.device.gate());
    let held = ctx.device.queue()?.submit_after(trail.step(100), &[&gate.event()])?;
    for a in 1..=4 {
        push_with(&ctx.queue, &[trail.step(a), trail.step(9)])?;
        assert_pending(&ctx.queue.pop()?);
    }
    push_with(&ctx.queue, &[trail.step(5), trail.step(9)])?;
    ctx.queue.pop_prologue()?.launch()?;
    assert_pending(&held);
    gate.open();
    trail.expect(&[100, 1, 9, 2, 9, 3, 9, 4, 9, 5, 9])
}

fn an_epilogue_feeds_the_cache(ctx: &Ctx) -> Outcome {
    let (trail, queue, mut scopes) = (Trail::new(ctx)?, &ctx.queue, Vec::new());
    let meter = Meter::new(ctx, &trail)?;
    // A scope that is pending keeps its graph to itself.
    for _ in 0..2 {
        push_with(queue, &[trail.step(1)])?;
        meter.expect(MISS, || queue.pop_shared().map(|scope| scopes.push(scope)))?;
    }
    scopes.into_iter().try_for_each(|scope| scope.launch().map(drop))?;
    meter.expect_pop(queue, &[trail.step(1)], HIT)?;
    trail.expect(&[1, 1, 1])
}
