//! Tiny random models, as folders.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use candle_core::{Device, Tensor};
use serde_json::{Map, Value, json};

pub const VOCABULARY: usize = 50;
pub const WIDTH: usize = 24;
pub const INNER: usize = 40;
pub const LAYERS: usize = 2;
pub const HEADS: usize = 6;

/// Token `N` is the word `wN`.
pub struct Tiny {
    pub folder: PathBuf,
    pub config: Value,
    pub kv_heads: usize,
    pub head_width: usize,
    pub weights: HashMap<String, Tensor>,
}

impl Tiny {
    /// Writes a model with `changes` to its `config.json`, in a folder that no other test names.
    pub fn new(folder: &str, changes: Value) -> Self {
        let mut config = json!({
            "model_type": "llama", "vocab_size": VOCABULARY, "hidden_size": WIDTH,
            "intermediate_size": INNER, "num_hidden_layers": LAYERS, "num_attention_heads": HEADS,
            "num_key_value_heads": 2, "max_position_embeddings": 256, "rms_norm_eps": 0.01,
            "rope_theta": 100,
        });
        config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let size = |name: &str, usual| config[name].as_u64().map_or(usual, |size| size as usize);
        let (kv_heads, head_width) =
            (size("num_key_value_heads", HEADS), size("head_dim", WIDTH / HEADS));
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("candle-llama").join(folder);
        let mut tiny = Self { folder, config, kv_heads, head_width, weights: HashMap::new() };
        tiny.add_weights();

        let words: Map<_, _> = (0..VOCABULARY).map(|id| (format!("▁w{id}"), id.into())).collect();
        // As in Llama 2, a word brings its space, and the decoder drops the first of a text.
        let spaces = json!({ "type": "Metaspace", "replacement": "▁", "prepend_scheme": "always" });
        let tokenizer = json!({
            "model": { "type": "WordLevel", "vocab": words, "unk_token": "▁w0" },
            "pre_tokenizer": spaces, "decoder": spaces,
        });
        _ = fs::remove_dir_all(&tiny.folder);
        fs::create_dir_all(&tiny.folder).unwrap();
        fs::write(tiny.folder.join("config.json"), tiny.config.to_string()).unwrap();
        fs::write(tiny.folder.join("tokenizer.json"), tokenizer.to_string()).unwrap();
        candle_core::safetensors::save(&tiny.weights, tiny.folder.join("model.safetensors"))
            .unwrap();
        tiny
    }

    fn add_weights(&mut self) {
        let mut state = 1u64;
        let mut add = |name: String, shape: &[usize]| {
            let mean = if name.ends_with("norm.weight") { 1.0 } else { 0.0 };
            let numbers = (0..shape.iter().product::<usize>()).map(|_| {
                state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
                mean + (state >> 40) as f32 / (1 << 24) as f32 - 0.5
            });
            self.weights
                .insert(name, Tensor::from_vec(numbers.collect(), shape, &Device::Cpu).unwrap());
        };
        add("model.embed_tokens.weight".into(), &[VOCABULARY, WIDTH]);
        add("model.norm.weight".into(), &[WIDTH]);
        if self.config["tie_word_embeddings"] != true {
            add("lm_head.weight".into(), &[VOCABULARY, WIDTH]);
        }
        let (all, shared) = (HEADS * self.head_width, self.kv_heads * self.head_width);
        for layer in (0..LAYERS).map(|index| format!("model.layers.{index}")) {
            add(format!("{layer}.input_layernorm.weight"), &[WIDTH]);
            add(format!("{layer}.post_attention_layernorm.weight"), &[WIDTH]);
            for (name, rows, columns, bias) in [
                ("self_attn.q_proj", all, WIDTH, "attention_bias"),
                ("self_attn.k_proj", shared, WIDTH, "attention_bias"),
                ("self_attn.v_proj", shared, WIDTH, "attention_bias"),
                ("self_attn.o_proj", WIDTH, all, "attention_bias"),
                ("mlp.gate_proj", INNER, WIDTH, "mlp_bias"),
                ("mlp.up_proj", INNER, WIDTH, "mlp_bias"),
                ("mlp.down_proj", WIDTH, INNER, "mlp_bias"),
            ] {
                add(format!("{layer}.{name}.weight"), &[rows, columns]);
                if self.config[bias] == true {
                    add(format!("{layer}.{name}.bias"), &[rows]);
                }
            }
        }
    }
}
