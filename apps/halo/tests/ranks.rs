//! Runs the program under `mpirun`, with every rank on this machine.

use std::process::{Command, Output};

use cmdgraph::bytemuck;

/// Open MPI's settings for more ranks than cores, as any user, with no network. MPICH needs none.
const ENVIRONMENT: [(&str, &str); 11] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
    ("OMPI_MCA_hwloc_base_binding_policy", "none"),
    ("OMPI_MCA_mpi_yield_when_idle", "1"),
    ("OMPI_MCA_pml", "ob1"),
    ("OMPI_MCA_btl", "self,vader"),
    ("OMPI_MCA_btl_vader_single_copy_mechanism", "none"),
    ("OMPI_MCA_oob_tcp_if_include", "127.0.0.1/8"),
    ("MPIEXEC_TIMEOUT", "120"),
];

fn mpirun(ranks: usize) -> Command {
    let mut command = Command::new("mpirun");
    command.envs(ENVIRONMENT).args(["-n", &ranks.to_string(), env!("CARGO_BIN_EXE_halo")]);
    command
}

fn finish(command: &mut Command) -> (bool, String) {
    let Output { status, stderr, .. } = command.output().expect("mpirun must be on PATH");
    (status.success(), String::from_utf8_lossy(&stderr).into())
}

/// The bits of the final field.
fn field(mut mpirun: Command, side: usize, steps: usize) -> Vec<u32> {
    let output = tempfile::NamedTempFile::new().unwrap();
    mpirun.args(["--side", &side.to_string(), "--steps", &steps.to_string()]);
    let (succeeded, errors) = finish(mpirun.arg("--output").arg(output.path()));
    assert!(succeeded, "{errors}");
    bytemuck::pod_collect_to_vec(&std::fs::read(output).unwrap())
}

/// The whole torus as one plain loop, from the program's own first field.
fn expected(side: usize, steps: usize) -> Vec<u32> {
    let mut cells: Vec<f32> = bytemuck::cast_vec(field(mpirun(1), side, 0));
    assert!(cells.len() == side * side && cells.iter().any(|cell| *cell != cells[0]));
    for _ in 0..steps {
        let at = |x: usize, y: usize| cells[y % side * side + x % side];
        let next = |index: usize| {
            let (x, y) = (index % side + side, index / side + side);
            let sides = at(x - 1, y) + at(x + 1, y) + at(x, y - 1) + at(x, y + 1);
            0.2f32.mul_add(sides - 4.0 * at(x, y), at(x, y))
        };
        cells = (0..side * side).map(next).collect();
    }
    bytemuck::cast_vec(cells)
}

#[test]
fn one_two_and_three_ranks_match_a_plain_loop_bit_for_bit() {
    // Neither 2 nor 3 divides the side, and heat has time to cross a whole band.
    let (side, steps) = (47, 41);
    let expected = expected(side, steps);
    for ranks in 1..=3 {
        assert!(field(mpirun(ranks), side, steps) == expected, "{ranks} rank(s) differ");
    }
}

#[test]
fn bands_with_no_interior_match_too_and_need_no_driver() {
    let mut on_host = mpirun(3);
    on_host.env("CMDGRAPH_DEVICE", "host");
    assert_eq!(field(on_host, 7, 6), expected(7, 6));
}

#[test]
fn too_few_rows_end_every_rank_with_a_reason() {
    let (succeeded, errors) = finish(mpirun(3).args(["--side", "5"]));
    assert!(!succeeded && errors.contains("--side must be at least 6"), "{errors}");
}

#[test]
fn a_profile_times_each_node_of_a_warm_step_and_changes_no_bit() {
    let output = tempfile::NamedTempFile::new().unwrap();
    let mut command = mpirun(2);
    command.args(["--side", "47", "--steps", "9", "--profile", "--output"]).arg(output.path());
    let Output { status, stdout, stderr } = command.output().expect("mpirun must be on PATH");
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    let bits: Vec<u32> = bytemuck::pod_collect_to_vec(&std::fs::read(output).unwrap());
    assert!(bits == expected(47, 9));

    let text = String::from_utf8(stdout).unwrap();
    assert_eq!(text.matches("  node ").count(), 8, "one table of eight nodes: {text}");
    let numbers = |words: &str| -> Vec<f64> {
        let line = text.lines().find(|line| line.contains(words)).expect(&text);
        line.split(' ').filter_map(|word| word.parse().ok()).collect()
    };
    let (exchange, interior) = (numbers("\"exchange\" (host task)"), numbers("\"interior\""));
    assert!(numbers("\"copy out last row\"")[1] <= exchange[0], "{text}");
    let both = (exchange[1].min(interior[1]) - exchange[0].max(interior[0])).max(0.0);
    // Each of the three figures is rounded to a tenth.
    assert!((numbers("overlap for")[0] - both).abs() < 0.2, "{text}");
    assert!(text.contains("median of 8 step(s)"), "{text}");
}

#[test]
fn a_profile_needs_a_step_after_the_first() {
    let (succeeded, errors) = finish(mpirun(2).args(["--profile", "--steps", "1"]));
    assert!(!succeeded && errors.contains("--steps must be at least 2"), "{errors}");
}
