//! Random programs against a sequential model, on `host` and on simulated drivers.

mod rig;

use cmdgraph::{Capabilities, Device, FinalizeOptions, Lowering, test_hooks};
use cmdgraph_differential::{Tally, check, check_under};
use cmdgraph_simulator::{Defect, Simulator};

fn programs() -> u32 {
    rig::scale(150, 100_000) as u32
}

fn agrees(device: &Device, lowering: Lowering) -> Tally {
    let device = device.clone();
    let tally = rig::watched(move || Ok(check(&device, lowering, programs())?));
    println!("{lowering:?}: {tally:?}");
    assert!(tally.refusals > 0 && tally.replanned > 0, "the programs are too tame: {tally:?}");
    tally
}

fn on_host(lowering: Lowering) -> Tally {
    agrees(&rig::own_host().unwrap(), lowering)
}

fn simulated(lacking: Capabilities, prepare: fn(&Simulator)) -> Tally {
    let (simulator, device) = rig::simulated(1, lacking).unwrap();
    prepare(&simulator);
    let tally = agrees(&device, Lowering::Native);
    drop(device);
    rig::assert_gone(&simulator, "after the programs");
    tally
}

// Rules: ROB-1
#[test]
fn host_native() {
    assert!(on_host(Lowering::Native).patched > 0);
}

// Rules: ROB-1
#[test]
fn host_rerecord() {
    let tally = on_host(Lowering::Rerecord);
    assert!(tally.patched == 0 && tally.reused > 0 && tally.rebuilt > 0, "{tally:?}");
}

// Rules: ROB-1
#[test]
fn host_replay() {
    let tally = on_host(Lowering::Replay);
    assert_eq!(tally.patched + tally.reused + tally.rebuilt, 0, "{tally:?}");
}

// Rules: ROB-1
#[test]
fn simulated_with_everything() {
    assert!(simulated(Capabilities::empty(), |_| ()).patched > 0);
}

// Rules: ROB-1
#[test]
fn simulated_with_patches_only_of_idle_launches() {
    let tally = simulated(rig::BASIC, |_| ());
    assert!(tally.patched > 0 && tally.rebuilt > 0, "{tally:?}");
}

// Rules: ROB-1
#[test]
fn simulated_without_graphs() {
    assert_eq!(simulated(Capabilities::all(), |_| ()).rebuilt, 0);
}

// Rules: ROB-1, ROB-5
#[test]
fn simulated_with_refusals_and_failed_patches() {
    let tally = simulated(Capabilities::empty(), Simulator::be_fickle);
    assert!(tally.patched > 0 && tally.rebuilt > 0, "{tally:?}");
}

// Rules: SPEC-2, SPEC-3, SPEC-6
#[test]
fn simulated_with_specialized_kernels() {
    for is_fickle in [false, true] {
        let simulator = Simulator::new(1, Capabilities::empty());
        simulator.offer_specializing(100);
        if is_fickle {
            simulator.be_fickle();
        }
        let device = test_hooks::device(simulator.adapter()).unwrap();
        let options = FinalizeOptions::new().lowering(Lowering::Native).specialize(true);
        let tally = rig::watched(move || Ok(check_under(&device, &options, programs(), None)?));
        println!("{tally:?}, {:?}", simulator.specializing());
        assert!(tally.patched > 0 && simulator.specializing().launched > 0);
        rig::assert_gone(&simulator, "after the programs");
    }
}

/// Asserts that the programs notice a defect every time, and that the report can list a shrunk one.
/// Whether a smaller program fails depends on the timing of threads, so shrinking gets a few tries.
fn is_caught(defect: Defect) {
    let is_shrunk = |seed| {
        let (simulator, device) = rig::simulated(seed, Capabilities::empty()).unwrap();
        simulator.plant(defect);
        let failure =
            check(&device, Lowering::Native, programs()).expect_err("nothing was noticed");
        println!("{failure}");
        assert!(failure.contains("differ\n"), "{failure}");
        failure.lines().count() < 25
    };
    assert!((1..=5).any(is_shrunk), "no failure was shrunk");
}

// Rules: ROB-2
#[test]
fn a_planted_missing_edge_is_caught() {
    is_caught(Defect::MissingEdge);
}

// Rules: ROB-2
#[test]
fn a_planted_missing_wait_is_caught() {
    is_caught(Defect::MissingWait);
}
