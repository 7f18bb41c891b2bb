//! The program, on a folder that holds the tiny model.

use std::fs;
use std::path::Path;
use std::process::Command;

use half::{bf16, f16};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use crate::reference::greedy;
use crate::tiny::{TINY, tensors};

pub const PROMPT: &str = "w7 w300 w0";

/// What the program prints for `count` tokens after [`PROMPT`].
pub fn continuation(count: usize) -> String {
    greedy(&[7, 300, 0], count).0.iter().map(|token| format!("w{token}")).collect::<String>() + "\n"
}

/// The tiny model, whose token `N` is the word `wN`.
pub fn model() -> TempDir {
    let folder = TempDir::new().unwrap();
    let config = json!({
        "model_type": "gpt2", "vocab_size": TINY.vocabulary, "n_positions": TINY.context,
        "n_embd": TINY.width, "n_inner": TINY.inner, "n_layer": TINY.layers, "n_head": TINY.heads,
    });
    let words: Map<_, _> = (0..TINY.vocabulary).map(|id| (format!("w{id}"), id.into())).collect();
    let tokenizer = json!({
        "model": { "type": "WordLevel", "vocab": words, "unk_token": "w0" },
        "pre_tokenizer": { "type": "Whitespace" },
    });
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    fs::write(folder.path().join("tokenizer.json"), tokenizer.to_string()).unwrap();
    write_weights(folder.path(), "", Dtype::F32, f32::to_le_bytes);
    folder
}

fn write_weights<const N: usize>(
    folder: &Path,
    prefix: &str,
    kind: Dtype,
    encode: fn(f32) -> [u8; N],
) {
    let encoded = |data: Vec<f32>| data.into_iter().flat_map(encode).collect::<Vec<_>>();
    let tensors: Vec<_> =
        tensors().map(|(name, shape, data)| (name, shape, encoded(data))).collect();
    let views = tensors.iter().map(|(name, shape, bytes)| {
        (format!("{prefix}{name}"), TensorView::new(kind, shape.clone(), bytes).unwrap())
    });
    safetensors::serialize_to_file(views, None, &folder.join("model.safetensors")).unwrap();
}

fn configure(folder: &TempDir, key: &str, value: impl Into<Value>) {
    let path = folder.path().join("config.json");
    let mut config: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    config[key] = value.into();
    fs::write(path, config.to_string()).unwrap();
}

pub fn gpt2(model: impl AsRef<Path>, prompt: &str, tokens: usize) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gpt2"));
    command.arg("--model").arg(model.as_ref()).args([prompt, "--tokens", &tokens.to_string()]);
    command
}

/// The text of a run that must succeed.
#[track_caller]
pub fn text(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && errors.contains("tokens/s"), "{errors}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn assert_refused(command: &mut Command, reason: &str) {
    let output = command.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(matches!(output.status.code(), Some(1 | 2)), "{}: {errors}", output.status);
    assert!(errors.contains(reason) && output.stdout.is_empty(), "no `{reason}` in: {errors}");
}

#[test]
fn only_the_new_text_goes_to_standard_output() {
    let model = model();
    assert_eq!(text(&mut gpt2(&model, PROMPT, 40)), continuation(40));
    assert_eq!(text(gpt2(&model, PROMPT, 40).arg("--eager")), continuation(40));
    assert_eq!(text(&mut gpt2(&model, PROMPT, 0)), "\n");
}

#[test]
fn finalize_and_tuning_are_reported_and_tuning_can_be_skipped() {
    let model = model();
    for (seconds, is_tuned) in [("0.2", true), ("0", false)] {
        let output = gpt2(&model, PROMPT, 40).args(["--tune", seconds]).output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(errors.contains("finalized in"), "{errors}");
        assert_eq!(errors.contains("tuned in"), is_tuned, "{errors}");
        assert_eq!(String::from_utf8_lossy(&output.stdout), continuation(40));
    }
    assert_refused(gpt2(&model, PROMPT, 1).args(["--tune", "-1"]), "seconds, 0 or more");
}

#[test]
fn the_end_of_text_token_ends_the_text() {
    let (model, tokens) = (model(), greedy(&[7, 300, 0], 9).0);
    configure(&model, "eos_token_id", tokens[8]);
    let before = tokens.iter().position(|token| *token == tokens[8]).unwrap();
    assert_eq!(text(&mut gpt2(&model, PROMPT, 40)), continuation(before));
}

#[test]
fn half_precision_and_prefixed_names_load() {
    let model = model();
    write_weights(model.path(), "transformer.", Dtype::F16, |x| f16::from_f32(x).to_le_bytes());
    assert_eq!(text(&mut gpt2(&model, PROMPT, 3)), continuation(3));
    write_weights(model.path(), "", Dtype::BF16, |x| bf16::from_f32(x).to_le_bytes());
    assert_eq!(text(&mut gpt2(&model, PROMPT, 3)), continuation(3));
}

#[test]
fn bad_requests_are_refused() {
    let model = model();
    assert_refused(&mut gpt2(&model, "", 1), "the prompt is empty");
    assert_refused(&mut gpt2(&model, &"w1 ".repeat(71), 1), "too long: 71 tokens");
    assert_refused(&mut gpt2(&model, PROMPT, 68), "at most 67 can follow");
    assert_refused(&mut gpt2(&model, PROMPT, usize::MAX), "at most 67 can follow");
    assert_refused(gpt2(&model, PROMPT, 1).args(["--temperature", "-1"]), "0 or more");
    assert_refused(gpt2(&model, PROMPT, 1).env("CMDGRAPH_DEVICE", "host"), "install PoCL");
}

#[test]
fn other_architectures_are_refused() {
    for (key, value, reason) in [
        ("model_type", json!("bert"), "model_type is \"bert\""),
        ("activation_function", json!("relu"), "activation_function is \"relu\""),
        ("n_head", json!(0), "zero or too large"),
        ("n_positions", json!(u64::MAX), "zero or too large"),
        ("n_head", json!(5), "multiple of 4 x n_head"),
        ("n_layer", json!(3), "no tensor h.2.ln_1.weight"),
        ("vocab_size", json!(400), "[301, 36]; config.json implies [400, 36]"),
    ] {
        let model = model();
        configure(&model, key, value);
        assert_refused(&mut gpt2(&model, PROMPT, 1), reason);
    }
}

#[test]
fn missing_and_truncated_files_are_named() {
    for (file, reason) in [
        ("config.json", "config.json: EOF"),
        ("tokenizer.json", "tokenizer.json: EOF"),
        ("model.safetensors", "model.safetensors: it is truncated"),
    ] {
        let model = model();
        let path = model.path().join(file);
        let bytes = fs::read(&path).unwrap();
        fs::write(&path, &bytes[..bytes.len() - 1]).unwrap();
        assert_refused(&mut gpt2(&model, PROMPT, 1), reason);
        fs::remove_file(path).unwrap();
        assert_refused(&mut gpt2(&model, PROMPT, 1), &format!("has no {file}"));
    }
    assert_refused(&mut gpt2(model().path().join("absent"), PROMPT, 1), "neither a folder nor");
}
