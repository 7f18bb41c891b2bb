//! Specialises random kernels for random launches, and compares them with their originals.

use cmdgraph_ptx_interpreter::check::{Subject, Tally, seeds};
use cmdgraph_ptx_interpreter::{Module, generate};

#[test]
fn specialized_random_kernels_do_what_their_originals_do() {
    let (mut tally, mut failures, mut trials) = (Tally::default(), Vec::new(), 0);
    for seed in seeds(200) {
        let text = &generate::kernel(seed);
        let module = &Module::parse(text).unwrap_or_else(|reason| panic!("{reason}\n{text}"));
        let subject = Subject { text, module, symbol: generate::SYMBOL, draw: &generate::launch };
        failures.extend(subject.trial(seed, &mut tally).err());
        trials += 1;
        if failures.len() == 5 {
            break;
        }
    }
    let refusals = std::mem::take(&mut tally.refusals);
    println!("{trials} trials: {tally:?}");
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));

    // A compiler that does nothing is right too, so each pass must have had work.
    assert!(refusals.len() as u32 <= trials / 5, "{refusals:?}");
    let counts = [
        tally.other_launches,
        tally.unrolled_loops,
        tally.kept_loops,
        tally.dropped_branches,
        tally.early_loads,
        tally.prompt_loads,
        tally.folded_words,
    ];
    assert!(counts.iter().all(|&count| count >= trials / 10), "{tally:?}");
    assert!(tally.early_loads_run >= u64::from(trials), "{tally:?}");
}
