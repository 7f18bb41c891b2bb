//! Specialises what NVRTC and `nvcc` write. The interpreter compares each variant with its original
//! on a random launch, and `ptxas` assembles it.

use cmdgraph_ptx_interpreter::check::{Subject, Tally, seeds};
use cmdgraph_ptx_interpreter::{Arg, Launch, Module, Rng, generate};

use crate::driver::Version;
use crate::toolkit;

const OWN: &str = include_str!("specialize.cu");
const BENCHMARK: &str = include_str!("../../../../cli/src/bench/kernels.cl");
const GPT2: &str = include_str!("../../../../apps/gpt2/src/kernels.cl");

/// A small model, whose sizes are no multiples of the work-groups.
const GPT2_SIZES: &str = "-DWIDTH=72 -DHIDDEN=100 -DHEADS=2 -DCONTEXT=40 -DVOCABULARY=50 \
    -DEPSILON=1e-5f -DSHORT_CONTEXT=40 -DLANES=8 -DROWS=4 -DTEAM=16 -DSHORTLIST=3";

/// A kernel's name, its block, its largest grid, and a letter for each argument (see [`draw`]).
type Kernel = (&'static str, [u32; 2], [u32; 2], &'static str);

const OWN_KERNELS: [Kernel; 15] = [
    ("saxpy", [32, 1], [3, 1], "ffNn"),
    ("running_sum", [2, 1], [2, 1], "ffnn"),
    ("tree_sum", [16, 1], [3, 1], "ffnn"),
    ("matvec", [64, 1], [3, 1], "fff?Nn"),
    ("quantised", [8, 1], [2, 1], "fffNn"),
    ("softmax", [64, 1], [2, 1], "ffNn"),
    ("rope", [16, 1], [3, 1], "ffNn"),
    ("gather", [24, 1], [3, 1], "fffNn"),
    ("search", [32, 1], [1, 1], "ffnn"),
    ("stencil", [16, 1], [2, 1], "ffnn"),
    ("transpose", [16, 1], [3, 1], "ffs"),
    ("checked", [32, 1], [2, 1], "ffNn"),
    ("calling", [32, 1], [2, 1], "ffNn"),
    ("assembly", [40, 1], [2, 1], "ffnn"),
    ("polling", [4, 1], [2, 1], "fffNn"),
];

const BENCHMARK_KERNELS: [Kernel; 9] = [
    ("chain", [256, 1], [2, 1], "ffKn"),
    ("other_chain", [256, 1], [2, 1], "ffKn"),
    ("indirect_chain", [256, 1], [2, 1], "fffKn"),
    ("rms_norm", [256, 1], [1, 1], "ffKn"),
    ("matvec", [256, 1], [2, 1], "fffnK"),
    ("activate", [256, 1], [2, 1], "ffKn"),
    ("accumulate", [256, 1], [2, 1], "ffKn"),
    ("start_count", [256, 1], [1, 1], "fnn"),
    ("count_down", [256, 1], [1, 1], "fnn"),
];

const GPT2_KERNELS: [Kernel; 11] = [
    ("embed", [16, 1], [4, 1], "fiffn"),
    ("layer_norm", [16, 1], [1, 1], "ffff"),
    ("project", [8, 4], [1, 54], "ffffffn"),
    ("add_linear", [8, 4], [1, 20], "ffffN"),
    ("gelu_linear", [8, 4], [1, 26], "ffff"),
    ("unembed", [8, 4], [1, 13], "fff"),
    ("attend_short", [16, 1], [2, 1], "ffffn"),
    ("score", [16, 1], [2, 2], "fffn"),
    ("attend_long", [16, 1], [4, 1], "fffn"),
    ("shortlist", [16, 1], [3, 1], "ffxNn"),
    ("choose", [16, 1], [1, 1], "ff"),
];

/// Draws a launch. The letters are:
///
/// | `f`, `?`, `i` | Floats; floats or null; one small index |
/// |---|---|
/// | `n`, `N`, `K` | A size below 20, 200 or 1,100, which is often a round number |
/// | `s`, `x` | A struct of two sizes; a float |
fn draw(&(_, block, grid, letters): &Kernel, rng: &mut Rng) -> Launch {
    let grid = [rng.u32(1..=grid[0]), rng.u32(1..=grid[1]), 1];
    let mut launch = Launch::new(grid, [block[0], block[1], 1]);
    launch.shared_bytes = 4 * block[0];
    let size = |rng: &mut Rng, limit: u32| {
        let unit = if rng.bool() { 1 } else { limit.next_power_of_two() / 8 };
        (rng.u32(..limit) / unit * unit).to_le_bytes()
    };
    for letter in letters.chars() {
        match letter {
            '?' if rng.bool() => launch.value(&[0; 8]),
            'f' if !launch.args.is_empty() && rng.u8(..10) == 0 => {
                launch.args.push(Arg::Pointer { allocation: 0, offset: 0 });
            }
            'f' | '?' => {
                // A prime period is quick to fill, and still tells neighbours and rows apart.
                let period: Vec<_> =
                    (0..509).flat_map(|_| (rng.f32() * 2.0 - 1.0).to_le_bytes()).collect();
                launch.buffer(rng, period.repeat(40));
            }
            'i' => {
                let index = size(rng, 20);
                launch.buffer(rng, index.to_vec());
            }
            'n' => launch.value(&size(rng, 20)),
            'N' => launch.value(&size(rng, 200)),
            'K' => launch.value(&size(rng, 1100)),
            's' => launch.value(&[size(rng, 20), size(rng, 20)].concat()),
            'x' => launch.value(&f32::from(rng.u8(..2)).to_le_bytes()),
            _ => panic!("`{letter}` names no kind of argument"),
        }
    }
    launch
}

#[track_caller]
fn check_and_assemble(subject: &Subject<'_>, seed: u64, tally: &mut Tally) {
    let variant = subject.trial(seed, tally).unwrap_or_else(|failure| panic!("{failure}"));
    if let Some(Err(error)) = variant.as_deref().map(|text| toolkit::ptxas(text, "sm_90")) {
        panic!("`{}`, seed {seed}: {error}\n{}", subject.symbol, variant.unwrap_or_default());
    }
}

/// `symbol` finds a kernel in the PTX by its name, and `hidden` is an argument that follows its own.
fn check(text: &str, kernels: &[Kernel], symbol: impl Fn(&str) -> String, hidden: Option<&[u8]>) {
    let module = &Module::parse(text).unwrap();
    let mut tally = Tally::default();
    for (kernel, index) in kernels.iter().zip(0..) {
        let draw = &|rng: &mut Rng| {
            let mut launch = draw(kernel, rng);
            launch.args.extend(hidden.map(|bytes| Arg::Bytes(bytes.to_vec())));
            launch
        };
        let subject = Subject { text, module, symbol: &symbol(kernel.0), draw };
        for seed in seeds(4) {
            check_and_assemble(&subject, seed * 100 + index, &mut tally);
        }
    }
    tally.refusals.sort();
    tally.refusals.dedup();
    println!("{tally:?}");
    assert_eq!(tally.refusals, [""; 0]);
    let Tally {
        other_launches, unrolled_loops, dropped_branches, early_loads, prompt_loads, ..
    } = tally;
    let counts = [other_launches, unrolled_loops, dropped_branches, early_loads, prompt_loads];
    assert!(!counts.contains(&0) && tally.early_loads_run > 0, "{tally:?}");
}

fn check_cuda(source: &str, kernels: &[Kernel]) {
    let nvrtc = toolkit::nvrtc().compile(c"a.cu", source, &[], Version(9, 0)).unwrap();
    check(&nvrtc, kernels, str::to_owned, None);
    let nvcc = toolkit::nvcc(source, &["-ptx", "-lineinfo", "-use_fast_math", "-arch=sm_75"]);
    check(&String::from_utf8(nvcc).unwrap(), kernels, str::to_owned, None);
}

fn check_opencl_c(source: &str, flags: &str, kernels: &[Kernel]) {
    let flags: Vec<_> = flags.split_whitespace().map(str::to_owned).collect();
    let compiled = toolkit::nvrtc().compile_opencl_c(source, &flags, Version(9, 0)).unwrap();
    assert_eq!(compiled.kernels.len(), kernels.len(), "each kernel should have a launch");
    let symbol =
        |name: &str| compiled.kernels.iter().find(|it| it.name == name).unwrap().symbol.clone();
    let offset_and_dimensions = [0u64, 0, 0, 2].map(u64::to_le_bytes).concat();
    check(&compiled.ptx, kernels, symbol, Some(&offset_and_dimensions));
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn typical_kernels_keep_their_results() {
    check_cuda(OWN, &OWN_KERNELS);
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn the_benchmarks_kernels_keep_their_results() {
    check_cuda(BENCHMARK, &BENCHMARK_KERNELS);
    check_opencl_c(BENCHMARK, "", &BENCHMARK_KERNELS);
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn the_kernels_of_gpt2_keep_their_results() {
    check_opencl_c(GPT2, GPT2_SIZES, &GPT2_KERNELS);
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn random_kernels_and_their_variants_assemble() {
    let mut tally = Tally::default();
    for seed in seeds(60) {
        let text = &generate::kernel(seed);
        assert_eq!(toolkit::ptxas(text, "sm_90").err(), None, "seed {seed}:\n{text}");
        let module = &Module::parse(text).unwrap();
        let subject = Subject { text, module, symbol: generate::SYMBOL, draw: &generate::launch };
        check_and_assemble(&subject, seed, &mut tally);
    }
    assert!(tally.compared as usize > tally.refusals.len(), "{tally:?}");
}
