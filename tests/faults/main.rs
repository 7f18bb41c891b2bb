//! Each adapter call fails in turn, on simulated drivers.

mod captures;
#[path = "../rig/mod.rs"]
mod rig;
mod story;
mod updates;

use cmdgraph::{Capabilities, Error, ErrorKind};
use cmdgraph_adapter::Fault;
use cmdgraph_simulator::{Call, Injection, Simulator};
use rig::{DRIVERS, Outcome, assert_gone};

const CALLS: [Call; 14] = [
    Call::Allocate,
    Call::Program,
    Call::Kernel,
    Call::Stream,
    Call::Signals,
    Call::Graph,
    Call::Patch,
    Call::Run,
    Call::Launch,
    Call::StreamWait,
    Call::Timestamp,
    Call::NanosSince,
    Call::Query,
    Call::SignalWait,
];

/// Calls `trial` with the first call of each kind failing, then the second, and so on while the
/// failure strikes, as `trial` says. Each has a new driver, of which nothing may be left afterwards.
/// Returns the kinds that struck. `Drain` only follows a failure, so lasting ones cover it.
fn each_failure(
    fault: Fault,
    lasting: bool,
    trial: impl Fn(&Simulator, Injection) -> Outcome<bool>,
) -> Outcome<Vec<Call>> {
    let (mut struck, mut used): (Vec<_>, Vec<(Simulator, String)>) = Default::default();
    for (call, lacking) in CALLS.into_iter().flat_map(|call| DRIVERS.map(|it| (call, it))) {
        for after in 0.. {
            let injection = Injection { call, after, fault, lasting };
            let simulator = Simulator::new(after as u64, lacking);
            let context = format!("{injection:?}, lacking {:#x}", Capabilities::bits(&lacking));
            let has_struck =
                trial(&simulator, injection).map_err(|it| format!("{context}: {it}"))?;
            used.push((simulator, context));
            if !has_struck {
                break;
            }
            struck.push(call);
        }
    }
    used.iter().for_each(|(simulator, context)| assert_gone(simulator, context));
    println!("{} failures were injected", struck.len());
    struck.dedup();
    Ok(struck)
}

/// Fails unless the error is the injected one, or a cancellation that names it.
fn explained(error: &Error, fault: Fault) -> Outcome {
    let kind = match fault {
        Fault::DeviceLost => ErrorKind::DeviceLost,
        _ => ErrorKind::OutOfMemory,
    };
    let is_own = error.kind() == kind && error.driver_code() == Some("INJECTED");
    let is_passed_on =
        error.kind() == ErrorKind::Cancelled && error.to_string().contains("INJECTED");
    if is_own || is_passed_on { Ok(()) } else { Err(format!("the error is {error:?}").into()) }
}
