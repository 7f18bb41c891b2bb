//! The `cmdgraph` binary, as a user runs it. Nothing here depends on how fast anything is.

use std::path::PathBuf;
use std::process::{Command, Output};

use serde_json::{Value, json};

fn command(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cmdgraph"));
    command.args(arguments.split(' ')).current_dir(env!("CARGO_TARGET_TMPDIR"));
    command
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8(bytes.to_vec()).unwrap()
}

fn run(arguments: &str) -> Output {
    command(arguments).output().unwrap()
}

fn printed(arguments: &str) -> String {
    let output = run(arguments);
    assert!(output.status.success(), "{arguments}: {}", text(&output.stderr));
    text(&output.stdout)
}

fn refused(arguments: &str) -> String {
    let output = run(arguments);
    assert!(matches!(output.status.code(), Some(1 | 2)), "{arguments}: {}", output.status);
    text(&output.stderr)
}

fn objects(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn scratch(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name)
}

/// Saves results of `chain-1000` on a CUDA device: variants, completion times, and whether verified.
fn save(name: &str, results: &[(&str, f64, bool)]) {
    let line = |&(variant, done, verified): &(&str, f64, bool)| {
        let record = json!({
            "case": "chain-1000", "variant": variant, "device": "cuda:0", "hardware": "A <B> & C",
            "host_us": 2.0, "done_us": done, "verified": verified,
        });
        format!("{record}\n")
    };
    std::fs::write(scratch(name), results.iter().map(line).collect::<String>()).unwrap();
}

const LIBRARY: [&str; 4] = ["cmdgraph-plain", "cmdgraph", "cmdgraph-specialized", "cmdgraph-tuned"];

/// Runs a case of each kind, and checks that each has `variants` with verified results.
fn check_cases(device: &str, eager: &str, variants: &[&str]) {
    let cases = "chain-10,lanes-16,set-100,swap-100,update-from-1000,repeat-1000,finalize-1000";
    let results = objects(&printed(&format!("bench -d {device} --seconds 0 --json -c {cases}")));
    for case in cases.split(',') {
        let own = results.iter().filter(|result| result["case"] == case);
        let found: Vec<_> = own.map(|result| result["variant"].as_str().unwrap()).collect();
        let mut expected = [&[eager], variants].concat();
        if case.starts_with("finalize") {
            expected.retain(|variant| ![eager, "cmdgraph-tuned"].contains(variant));
        }
        assert_eq!(found, expected, "{case}");
    }
    for result in &results {
        assert_eq!((&result["device"], &result["verified"]), (&json!(device), &json!(true)));
        assert!(result["host_us"].as_f64().unwrap() <= result["done_us"].as_f64().unwrap());
    }
}

#[test]
fn devices_accounts_for_every_adapter() {
    let (found, table) = (objects(&printed("devices --json")), printed("devices"));
    for adapter in ["cuda", "level-zero", "opencl", "host"] {
        let entry = found.iter().find(|entry| entry["adapter"] == adapter).unwrap();
        let shown = if entry["device"].is_null() { "missing" } else { "product" };
        let shown = entry[shown].as_str().unwrap();
        assert!(!shown.is_empty() && table.contains(shown), "{adapter}: {table}");
    }
    let host = found.iter().find(|entry| entry["device"] == "host").unwrap();
    assert_eq!(host["forms"], json!(["rust"]));
}

#[test]
fn host_runs_the_library_variants() {
    check_cases("host", "cmdgraph-eager", &LIBRARY);
}

#[test]
fn opencl_runs_the_raw_baselines_or_says_why_it_is_missing() {
    let found = objects(&printed("devices --json"));
    let entry = found.iter().find(|entry| entry["adapter"] == "opencl").unwrap();
    if let Some(reason) = entry["missing"].as_str() {
        let message = refused("bench -d opencl:0");
        assert!(message.contains(reason), "{message}");
    } else {
        let native = entry["capabilities"].as_array().unwrap().contains(&json!("graphs"));
        let variants = [&["native"], &LIBRARY[..]].concat();
        check_cases("opencl:0", "eager", &variants[usize::from(!native)..]);
    }
}

#[test]
fn the_stencil_is_checked_against_a_plain_loop() {
    let results = objects(&printed("bench -d host --seconds 0 --json -c stencil-128"));
    let variants: Vec<_> = results.iter().map(|it| it["variant"].as_str().unwrap()).collect();
    assert_eq!(variants.join(" "), "loop rayon loop-items cmdgraph-eager cmdgraph-items cmdgraph");
    assert!(results.iter().all(|it| it["verified"] == true));
}

#[test]
fn special_cases_add_their_own_figures() {
    let results = objects(&printed("bench -d host --seconds 0 --json -c churn -c plan-1000"));
    let [_, churn, specialized, tuned, plan] = &results[..] else { panic!("{results:?}") };
    let times = ["host_us", "p999_us", "max_us"].map(|field| churn[field].as_f64().unwrap());
    assert!(times.is_sorted(), "{churn}");
    assert!(churn["note"].as_str().unwrap().contains("sized down"));
    let setup =
        [churn, specialized, tuned].map(|it| ["finalize_us", "tune_us"].map(|of| it[of].is_f64()));
    assert_eq!(setup, [[true, false], [true, false], [true, true]]);
    assert!(plan["bytes_per_node"].as_u64().unwrap() > 0);
}

#[test]
fn a_case_for_gpus_is_left_out_with_the_reason() {
    for (pattern, case) in [("chain-100-*", "chain-100-16m"), ("decoder-*", "decoder-wide")] {
        let table = printed(&format!("bench -d host -c {pattern}"));
        assert!(table.contains(case) && table.contains("left out: it is sized"), "{table}");
    }
}

#[test]
fn explain_prints_each_plan_and_what_tuning_found() {
    let remarks = text(&run("bench -d host --seconds 0 --tune 0.01 --explain -c chain-10").stderr);
    for variant in LIBRARY {
        assert!(remarks.contains(&format!("plan of `{variant}`")), "{remarks}");
    }
    assert!(remarks.contains("tuning, after"), "{remarks}");
}

#[test]
fn specialized_variants_have_targets_and_bars() {
    let results =
        [("native", 300.0), ("cmdgraph", 280.0), (LIBRARY[2], 200.0), (LIBRARY[3], 290.0)];
    let line = |(variant, done): (&str, f64)| {
        let record = json!({
            "case": "decoder", "variant": variant, "device": "cuda:0", "host_us": 2.0,
            "done_us": done, "verified": true, "finalize_us": 45_000.0,
        });
        format!("{record}\n")
    };
    std::fs::write(scratch("specialized.json"), results.map(line).concat()).unwrap();
    let table = printed("bench --from specialized.json --chart specialized.svg");
    let line = |about: &str| table.lines().find(|line| line.contains(about)).unwrap();
    assert!(line("200.0").ends_with("finalize 45.0 ms"), "{table}");
    assert!(line("1.45x faster than native").starts_with("met"), "{table}");
    assert!(line("1.55x faster than native").starts_with("MISSED"), "{table}");
    assert!(line("1.03x cmdgraph").starts_with("MISSED"), "{table}");
    let svg = std::fs::read_to_string(scratch("specialized.svg")).unwrap();
    assert!(svg.contains("1.50×, 200.0 µs") && svg.contains("1.03×, 290.0 µs"), "{svg}");
}

#[test]
fn the_rows_of_candle_llama_have_targets() {
    let line = |(variant, done, bytes): (&str, f64, usize)| {
        let record = json!({
            "case": "candle-llama", "variant": variant, "device": "cuda:0", "host_us": 2.0,
            "done_us": done, "verified": true, "finalize_us": 2.5e6, "temporary_bytes": bytes,
        });
        format!("{record}\n")
    };
    let results = [("native", 2800.0, 1000), ("cmdgraph", 2000.0, 2500)];
    std::fs::write(scratch("candle.json"), results.map(line).concat()).unwrap();
    let table = printed("bench --from candle.json --case candle-llama");
    let line = |about: &str| table.lines().find(|line| line.contains(about)).unwrap();
    assert!(line("2000").ends_with("2500 bytes of temporaries"), "{table}");
    assert!(line("1.35x faster than native").starts_with("met"), "{table}");
    assert!(line("finalize in ms under 3000").starts_with("met"), "{table}");
    assert!(line("temporaries at most 2x native").starts_with("MISSED"), "{table}");
}

#[test]
fn saved_results_come_back_unchanged() {
    let saved = printed("bench -d host --seconds 0 --json -c chain-10");
    std::fs::write(scratch("again.json"), &saved).unwrap();
    assert_eq!(printed("bench --from again.json --json"), saved);
}

#[test]
fn targets_are_marked_and_a_miss_is_no_failure() {
    let results =
        [("native", 900.0, true), ("native-tuned", 500.0, true), ("cmdgraph", 600.0, true)];
    save("targets.json", &results);
    let table = printed("bench --from targets.json --chart targets.svg");
    let line = |about: &str| table.lines().find(|line| line.contains(about)).unwrap();
    assert!(line("600.0").contains("0.667"), "{table}");
    assert!(line("1.45x faster than native").starts_with("met"), "{table}");
    assert!(line("1.05x native-tuned").starts_with("MISSED"), "{table}");
    assert!(table.contains("1 of 2 met"), "{table}");

    let svg = std::fs::read_to_string(scratch("targets.svg")).unwrap();
    for label in ["1.80×, 500.0 µs", "1.50×, 600.0 µs", "A &lt;B&gt; &amp; C"] {
        assert!(svg.contains(label), "{svg}");
    }
}

#[test]
fn a_wrong_result_fails_and_meets_no_target() {
    save("wrong.json", &[("native", 900.0, true), ("cmdgraph", 100.0, false)]);
    assert!(refused("bench --from wrong.json").contains("cmdgraph of chain-1000 gave a wrong"));
    let table = text(&run("bench --from wrong.json").stdout);
    assert!(table.contains("WRONG") && table.contains("0 of 1 met"), "{table}");
}

/// A result of a case and a variant that no version measures.
fn foreign(verified: bool) -> Value {
    json!({
        "case": "mine", "variant": "theirs", "device": "cuda:0", "hardware": "X", "samples": 3,
        "host_us": 2.0, "done_us": 7.0, "verified": verified, "watts": 250,
    })
}

fn append(name: &str, result: &Value) {
    let saved = std::fs::read_to_string(scratch(name)).unwrap();
    std::fs::write(scratch(name), format!("{saved}{result}\n")).unwrap();
}

#[test]
fn unknown_cases_and_fields_are_shown() {
    save("foreign.json", &[("native", 900.0, true)]);
    append("foreign.json", &foreign(true));
    assert_eq!(objects(&printed("bench --from foreign.json --json"))[1], foreign(true));
    assert_eq!(objects(&printed("bench --from foreign.json --json -c mi*")), [foreign(true)]);

    let output = run("bench --from foreign.json --chart foreign.svg");
    let (table, remarks) = (text(&output.stdout), text(&output.stderr));
    assert!(table.contains("cuda:0: X") && table.contains("verified, watts 250"), "{table}");
    assert!(
        remarks.contains("variants: theirs") && remarks.contains("no native: mine"),
        "{remarks}"
    );
}

#[test]
fn a_wrong_result_of_an_unknown_case_is_never_passed_over() {
    save("hidden.json", &[("native", 900.0, true)]);
    append("hidden.json", &foreign(false));
    assert!(refused("bench --from hidden.json").contains("theirs of mine gave a wrong result"));
    let remarks = text(&run("bench --from hidden.json -c chain-1000").stderr);
    assert!(remarks.contains("leaves out 1 of the saved results, 1 of them wrong"), "{remarks}");
}

#[test]
fn files_as_editors_and_shells_save_them_give_the_same_table() {
    save("clean.json", &[("native", 900.0, true), ("cmdgraph", 600.0, true)]);
    let clean = std::fs::read_to_string(scratch("clean.json")).unwrap();
    let windows = format!("\u{feff}\r\n{}", clean.replace('\n', "\r\n \r\n"));
    let pretty: String = objects(&clean).iter().map(|it| format!("{it:#}\n")).collect();
    let table = printed("bench --from clean.json");
    for (form, bytes) in [
        ("UTF-16LE", windows.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("UTF-16BE", windows.encode_utf16().flat_map(u16::to_be_bytes).collect()),
        ("UTF-8 with a mark", windows.into_bytes()),
        ("pretty-printed", pretty.into_bytes()),
    ] {
        std::fs::write(scratch("resaved.json"), bytes).unwrap();
        assert_eq!(printed("bench --from resaved.json"), table, "{form}");
    }
}

#[test]
fn saved_text_stays_text() {
    let mut result = foreign(false);
    result["variant"] = json!("native");
    for field in ["case", "device", "hardware", "note", "\u{1b}"] {
        result[field] = json!("<b>\u{1b}[2J\n\u{ffff}");
    }
    std::fs::write(scratch("markup.json"), result.to_string()).unwrap();
    let output = run("bench --from markup.json --chart markup.svg");
    let svg = std::fs::read_to_string(scratch("markup.svg")).unwrap();
    assert!(svg.contains("&lt;b&gt;") && !svg.contains("<b>"), "{svg}");
    for shown in [text(&output.stdout), text(&output.stderr), svg] {
        assert!(shown.contains(r"\u{1b}[2J\n\u{ffff}") && !shown.contains('\u{1b}'), "{shown}");
    }
}

#[test]
fn a_chart_never_overwrites_the_saved_results() {
    save("kept.json", &[("native", 900.0, true)]);
    let before = std::fs::read(scratch("kept.json")).unwrap();
    let mut paths = vec!["kept.json", "./kept.json", "hard.svg"];
    for link in ["hard.svg", "soft.svg"] {
        let _ = std::fs::remove_file(scratch(link));
    }
    std::fs::hard_link(scratch("kept.json"), scratch("hard.svg")).unwrap();
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink("kept.json", scratch("soft.svg")).unwrap();
        paths.push("soft.svg");
    }
    for path in paths {
        let message = refused(&format!("bench --from kept.json --chart {path}"));
        assert!(message.contains("would overwrite the results in kept.json"), "{message}");
        assert_eq!(std::fs::read(scratch("kept.json")).unwrap(), before, "{path}");
    }
}

#[test]
fn bad_input_gets_a_clear_error() {
    save("twice.json", &[("native", 1.0, true), ("native", 2.0, true)]);
    save("once.json", &[("native", 1.0, true)]);
    std::fs::write(scratch("garbage.json"), "\nnot JSON\n").unwrap();
    std::fs::write(scratch("latin.json"), b"{\"hardware\": \"Xeon\xae\"}").unwrap();
    std::fs::write(scratch("blank.json"), "\r\n").unwrap();
    std::fs::File::create(scratch("huge.json")).unwrap().set_len(2 << 20).unwrap();
    for (arguments, expected) in [
        ("bench --from latin.json", "not valid UTF-8 text"),
        ("bench --from blank.json", "it holds no result"),
        ("bench --from huge.json", "it has more than 1048576 bytes"),
        ("bench --from once.json -c chain", "no case `chain`"),
        ("bench -d tpu", "`tpu` names no device"),
        ("bench -d host:3", "there is no host:3"),
        ("bench -c chain", "no case `chain`; the cases are chain-10,"),
        ("bench --seconds NaN", "invalid value 'NaN'"),
        ("bench --tune soon", "invalid value 'soon'"),
        ("bench --from absent.json", "cannot read absent.json"),
        ("bench --from garbage.json", "line 2 is not a result"),
        ("bench --from twice.json", "line 2 repeats native of chain-1000"),
        ("bench --from once.json -c churn", "has no such result"),
        ("bench --from once.json --chart absent/chart.svg", "cannot write absent/chart.svg"),
    ] {
        let message = refused(arguments);
        assert!(message.contains(expected), "{arguments}: {message}");
    }
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    for arguments in ["devices", "devices --json", "bench -d host --seconds 0 -c chain-10"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let status = command(arguments).stdout(writer.try_clone().unwrap()).stderr(writer).status();
        assert!(status.unwrap().success(), "{arguments}");
    }
}
