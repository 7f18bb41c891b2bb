//! Plants faults in what the compiler writes, or lies to it, and expects the check to find each.

use cmdgraph_adapter::Stability::{Changing, Constant, Settled};
use cmdgraph_adapter::{ArgFact, Facts, Geometry, Recipe, Stability, Trigger};
use cmdgraph_code::specialize::{Output, specialize};
use cmdgraph_ptx_interpreter::check::{compare, contract};
use cmdgraph_ptx_interpreter::{Arg, Launch, Module, run};

/// Each of `turns` turns sets `out[i] = in[i - 1] + 1`, from `i = 1`.
const KERNEL: &str = "
.version 8.0
.target sm_90
.address_size 64
.visible .entry shift(.param .u64 out, .param .u64 in, .param .u32 turns)
{
    .reg .b32 %r<3>;
    .reg .b64 %rd<2>;
    .reg .pred %p;
    ld.param.u64 %rd0, [out];
    ld.param.u64 %rd1, [in];
    ld.param.u32 %r0, [turns];
    cvta.to.global.u64 %rd0, %rd0;
    cvta.to.global.u64 %rd1, %rd1;
TURN:
    ld.global.u32 %r1, [%rd1];
    add.u32 %r2, %r1, 1;
    st.global.u32 [%rd0+4], %r2;
    add.s64 %rd0, %rd0, 4;
    add.s64 %rd1, %rd1, 4;
    sub.u32 %r0, %r0, 1;
    setp.ne.u32 %p, %r0, 0;
    @%p bra TURN;
    ret;
}
";
const TURNS: u32 = 4;
const WAIT: &str = "griddepcontrol.wait;";

fn launch() -> Launch {
    let (mut rng, mut launch) = (fastrand::Rng::with_seed(0), Launch::new([1; 3], [1; 3]));
    launch.buffer(&mut rng, vec![0; 20]);
    launch.buffer(&mut rng, (0..16).collect());
    launch.value(&TURNS.to_le_bytes());
    launch
}

fn facts(input: Stability, turns: u32) -> Facts {
    let args = vec![
        ArgFact::Memory { bytes: 20, stability: Changing },
        ArgFact::Memory { bytes: 16, stability: input },
        ArgFact::Value(turns.to_le_bytes()[..].into()),
    ];
    let geometry = Geometry { dimensions: 1, groups: [1; 3], local: [1; 3], offset: [0; 3] };
    Facts { geometry, args, likely: Vec::new() }
}

fn compiled(facts: &Facts) -> Output {
    let recipe = Recipe {
        unroll: true,
        trigger: Trigger::First,
        early_words: 32,
        prompt_words: 32,
        registers: None,
    };
    specialize(KERNEL, "shift", facts, recipe, true).unwrap()
}

/// Checks `variant` on a launch whose input really is as stable as `input`.
fn check(variant: &str, launch: &Launch, input: Stability) -> Result<(), String> {
    let expected = run(&Module::parse(KERNEL)?, "shift", launch, None)?;
    let contract = contract(&facts(input, TURNS), launch, Trigger::First);
    compare(&Module::parse(variant)?, "shift", launch, Some(&contract), &expected).map(drop)
}

#[track_caller]
fn assert_caught(result: Result<(), String>, reason: &str) {
    let error = result.expect_err("the fault should be found");
    assert!(error.contains(reason), "{error}");
}

#[test]
fn a_load_of_what_a_predecessor_writes_is_caught_above_the_wait() {
    let hoisted = compiled(&facts(Constant, TURNS));
    assert_eq!(hoisted.changes.early_loads, TURNS);
    assert_eq!(check(&hoisted.text, &launch(), Constant), Ok(()));
    assert_caught(check(&hoisted.text, &launch(), Settled), "a predecessor may write");
}

#[test]
fn a_load_that_passes_a_store_to_its_bytes_is_caught() {
    let mut aliased = launch();
    aliased.args[1] = Arg::Pointer { allocation: 0, offset: 0 };
    assert_eq!(check(&compiled(&facts(Changing, TURNS)).text, &aliased, Changing), Ok(()));

    let hoisted = compiled(&facts(Settled, TURNS));
    assert!(hoisted.changes.prompt_loads >= TURNS - 1, "{:?}", hoisted.changes);
    assert_caught(
        check(&hoisted.text, &aliased, Changing),
        "byte 8 of allocation 0 is 1, and not 2",
    );
}

#[test]
fn a_turn_too_few_or_too_many_is_caught() {
    for (turns, reason) in [(TURNS - 1, "byte 16 of allocation 0"), (TURNS + 1, "out of bounds")] {
        let unrolled = compiled(&facts(Changing, turns));
        assert_eq!(unrolled.changes.unrolled_loops, 1);
        assert_caught(check(&unrolled.text, &launch(), Changing), reason);
    }
}

#[test]
fn each_breach_of_the_contract_is_caught() {
    let good = compiled(&facts(Constant, TURNS)).text;
    let late = good.replace(WAIT, "").replace("ret;", &format!("{WAIT} ret;"));
    let trigger = "griddepcontrol.launch_dependents;";
    for (bad, reason) in [
        (late, "a store before the wait"),
        (good.replace(WAIT, "ret;"), "the thread ends before the wait"),
        (good.replace("ld.global", "ld.global.nc"), "non-coherent"),
        (
            good.replace("ld.global", "ld.volatile.global"),
            "volatile or atomic load before the wait",
        ),
        (good.replace(trigger, ""), "no trigger"),
        (good.replace(trigger, "").replace(WAIT, &format!("{WAIT} {trigger}")), "wrong side"),
    ] {
        assert_caught(check(&bad, &launch(), Constant), reason);
    }
}
