//! The growth sweep of `cmdgraph bench`. Nothing here depends on how fast anything is.

use std::process::Command;

use serde_json::Value;

fn bench(arguments: &[&str]) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cmdgraph"));
    command.arg("bench").args(arguments).current_dir(env!("CARGO_TARGET_TMPDIR"));
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn each_call_has_two_verified_sizes_and_one_target() {
    // These cases make every call of the sweep between them.
    let cases = "growth-parts,growth-markers,growth-sliced,growth-scoped,growth-cmdbuf";
    let saved = bench(&["-d", "host", "--seconds", "0", "--json", "-c", cases]);
    let results: Vec<Value> =
        saved.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for pair in results.chunks(2) {
        let [small, large] = pair else { panic!("{pair:?}") };
        assert_eq!(large["variant"], format!("{}*10", small["variant"].as_str().unwrap()));
        assert!(small["verified"] == true && large["verified"] == true, "{pair:?}");
    }

    std::fs::write(concat!(env!("CARGO_TARGET_TMPDIR"), "/growth.json"), saved).unwrap();
    let table = bench(&["--from", "growth.json"]);
    assert!(table.contains(&format!(" of {} met", results.len() / 2)), "{table}");
}
