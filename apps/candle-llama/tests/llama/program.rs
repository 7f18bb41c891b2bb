//! The program, on folders that hold tiny models.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::reference::Reference;
use crate::tiny::Tiny;

const PROMPT: &str = "w7 w30 w1";

/// Standard output, or standard error if the program fails.
pub fn run(model: impl AsRef<OsStr>, arguments: &[&str]) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_candle-llama"));
    let output = command.arg("--model").arg(model).args(arguments).output().unwrap();
    match output.status.success() {
        true => Ok(String::from_utf8(output.stdout).unwrap()),
        false => Err(String::from_utf8(output.stderr).unwrap()),
    }
}

fn continuation(tiny: &Tiny) -> Vec<u32> {
    Reference::new(tiny).greedy(&[7, 30, 1], 20)
}

fn text(tokens: &[u32]) -> Result<String, String> {
    Ok(tokens.iter().map(|token| format!(" w{token}")).collect::<String>() + "\n")
}

fn assert_refused(tiny: &Tiny, arguments: &[&str], reason: &str) {
    let error = run(&tiny.folder, arguments).unwrap_err();
    assert!(error.contains(reason) && !error.contains("panicked"), "{error}");
}

#[test]
fn it_prints_the_likeliest_text_up_to_an_end_token() {
    let tiny = Tiny::new("text", json!({}));
    let tokens = continuation(&tiny);
    assert_eq!(run(&tiny.folder, &[PROMPT]), text(&tokens));
    assert_eq!(run(&tiny.folder, &[PROMPT, "--tokens", "0"]), text(&[]));

    let end = tokens.iter().position(|token| *token != tokens[0]).unwrap();
    for ends in [json!(tokens[end]), json!([999, tokens[end]])] {
        let tiny = Tiny::new("text", json!({ "eos_token_id": ends }));
        assert_eq!(run(&tiny.folder, &[PROMPT]), text(&tokens[..end]));
    }
}

#[test]
fn weights_may_be_in_several_files_of_the_folder() {
    let tiny = Tiny::new("shards", json!({}));
    fs::remove_file(tiny.folder.join("model.safetensors")).unwrap();
    assert_refused(&tiny, &[PROMPT], "has no model.safetensors");

    let file = |name: &str| if name.contains("mlp") { "a.safetensors" } else { "b.safetensors" };
    for shard in ["a.safetensors", "b.safetensors"] {
        let mut weights = tiny.weights.clone();
        weights.retain(|name, _| file(name) == shard);
        candle_core::safetensors::save(&weights, tiny.folder.join(shard)).unwrap();
    }
    let index = tiny.folder.join("model.safetensors.index.json");
    let map: HashMap<_, _> = tiny.weights.keys().map(|name| (name, file(name))).collect();
    fs::write(&index, json!({ "weight_map": map }).to_string()).unwrap();
    assert_eq!(run(&tiny.folder, &[PROMPT]), text(&continuation(&tiny)));

    fs::write(&index, json!({ "weight_map": { "x": "../a.safetensors" } }).to_string()).unwrap();
    assert_refused(&tiny, &[PROMPT], "not a file of the model's folder");
}

#[test]
fn json_is_a_row_of_the_benchmark() {
    let output = run(Tiny::new("json", json!({})).folder, &[PROMPT, "--json"]).unwrap();
    let row: Value = serde_json::from_str(&output).unwrap();
    let fields = ["case", "variant", "device", "verified", "samples"].map(|name| &row[name]);
    assert_eq!(json!(fields), json!(["candle-llama", "eager", "host", true, 202]));
    let [host, done] = ["host_us", "done_us"].map(|name| row[name].as_f64().unwrap());
    assert!(0.0 < host && host <= done, "{row}");
}

#[test]
fn what_it_cannot_compute_is_refused() {
    for (changes, reason) in [
        (json!({ "model_type": "gpt2" }), "model_type is \"gpt2\""),
        (json!({ "hidden_act": "gelu" }), "hidden_act is `gelu`"),
        (json!({ "rope_scaling": { "rope_type": "yarn" } }), "rope_type is `yarn`"),
        (json!({ "rope_scaling": { "rope_type": "linear" } }), "must be positive"),
        (json!({ "num_key_value_heads": 4 }), "6 heads cannot share 4"),
        (json!({ "num_attention_heads": 0 }), "0 heads"),
        (json!({ "head_dim": 5 }), "not an even number"),
        (json!({ "vocab_size": 30 }), "no token 30"),
        (json!({ "intermediate_size": 41 }), "shape mismatch"),
        (json!({ "num_hidden_layers": 3 }), "model.layers.2"),
    ] {
        assert_refused(&Tiny::new("refused", changes), &[PROMPT], reason);
    }
    let tiny = Tiny::new("refused", json!({}));
    assert_refused(&tiny, &[""], "no tokens");
    assert_refused(&tiny, &[PROMPT, "--tokens", "254"], "context of 256");
    assert_refused(&tiny, &[PROMPT, "--json", "--tokens", "0"], "no token to time");
    assert_refused(&tiny, &[PROMPT, "--variant", "native"], "--features cuda");
    assert_refused(&tiny, &[PROMPT, "--explain"], "need the variant `cmdgraph`");
}
