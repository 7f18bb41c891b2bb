//! Random programs against a sequential model.

use std::sync::Arc;

use cmdgraph::Lowering;
use cmdgraph_differential::{NativeAdvance, check_with};

use super::driver::user;
use crate::harness::{Ctx, Outcome, Stop, cases};

cases! {
    once random_programs ["ROB-1"];
}

/// The configuration chooses the lowering.
fn random_programs(ctx: &Ctx) -> Outcome {
    let launcher = user::launcher(ctx)?;
    let native: NativeAdvance = Arc::new(move |stream, cells, add| {
        // SAFETY: the library gives a live stream and a live slice, which is both operands.
        let stirred = unsafe { launcher.stir(stream.handle(), (cells, cells, add)) };
        stirred.map_err(|(Stop::Failed(why) | Stop::Skipped(why))| why.into())
    });
    let tally = check_with(&ctx.device, Lowering::Auto, 25, Some(native));
    println!("{:?}", tally.map_err(Stop::Failed)?);
    Ok(())
}
