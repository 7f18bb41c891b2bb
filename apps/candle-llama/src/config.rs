//! A model's shape, from `config.json`. What the model code would compute wrongly is refused here.

use std::f64::consts::TAU;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::BoxError;

/// A Llama's shape.
#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) vocabulary: usize,
    pub(crate) width: usize,
    pub(crate) inner: usize,
    pub(crate) layers: usize,
    pub(crate) heads: usize,
    pub(crate) kv_heads: usize,
    pub(crate) head_width: usize,
    pub(crate) epsilon: f64,
    /// The angle by which each pair of a head's elements turns from one position to the next.
    pub(crate) frequencies: Vec<f64>,
    pub(crate) tied_embeddings: bool,
    pub(crate) attention_bias: bool,
    pub(crate) mlp_bias: bool,
    most_positions: usize,
    end_tokens: Vec<u32>,
}

/// The fields of `config.json`. An absent one has the value that `transformers` gives it.
#[derive(Default, Deserialize)]
struct Fields {
    vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    max_position_embeddings: Option<usize>,
    rms_norm_eps: Option<f64>,
    hidden_act: Option<String>,
    rope_theta: Option<f64>,
    rope_scaling: Option<Rope>,
    /// Newer files have this in place of the two above.
    rope_parameters: Option<Rope>,
    tie_word_embeddings: Option<bool>,
    attention_bias: Option<bool>,
    mlp_bias: Option<bool>,
    eos_token_id: Option<Tokens>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Tokens {
    One(u32),
    Several(Vec<u32>),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rope {
    rope_type: Option<String>,
    /// The older name of `rope_type`.
    r#type: Option<String>,
    rope_theta: Option<f64>,
    factor: f64,
    low_freq_factor: f64,
    high_freq_factor: f64,
    original_max_position_embeddings: f64,
}

impl Rope {
    fn scale(&self, frequency: f64) -> Result<f64, String> {
        match self.rope_type.as_ref().or(self.r#type.as_ref()).map_or("default", String::as_str) {
            "default" => Ok(frequency),
            "linear" => Ok(frequency / self.factor),
            // Pairs that turn often within the original context keep their speed, those that turn
            // seldom are slowed by `factor`, and those between get a blend.
            "llama3" => {
                let turns = self.original_max_position_embeddings * frequency / TAU;
                let range = self.high_freq_factor - self.low_freq_factor;
                let kept = ((turns - self.low_freq_factor) / range).clamp(0.0, 1.0);
                Ok(frequency * (kept + (1.0 - kept) / self.factor))
            }
            other => Err(format!("rope_type is `{other}`, not default, linear or llama3")),
        }
    }
}

impl Config {
    /// The shape of SmolLM2-135M, with no token that ends a text.
    pub fn smollm2() -> Self {
        let fields = Fields {
            vocab_size: 49152,
            hidden_size: 576,
            intermediate_size: 1536,
            num_hidden_layers: 30,
            num_attention_heads: 9,
            num_key_value_heads: Some(3),
            max_position_embeddings: Some(8192),
            rms_norm_eps: Some(1e-5),
            rope_theta: Some(1e5),
            tie_word_embeddings: Some(true),
            ..Fields::default()
        };
        Self::of(fields).expect("these fields are valid")
    }

    /// Reads a `config.json`.
    ///
    /// # Errors
    ///
    /// If the file cannot be read, or describes a model that this program does not compute.
    pub fn read(path: &Path) -> Result<Self, BoxError> {
        let read = || -> Result<Self, BoxError> {
            let file: Value = serde_json::from_slice(&std::fs::read(path)?)?;
            if file["model_type"] != "llama" {
                return Err(format!("model_type is {}, not \"llama\"", file["model_type"]).into());
            }
            Ok(Self::of(serde_json::from_value(file)?)?)
        };
        read().map_err(|cause| format!("{}: {cause}", path.display()).into())
    }

    fn of(fields: Fields) -> Result<Self, String> {
        if let Some(name) = fields.hidden_act.filter(|name| name != "silu") {
            return Err(format!("hidden_act is `{name}`, not silu"));
        }
        let (width, heads) = (fields.hidden_size, fields.num_attention_heads);
        let kv_heads = fields.num_key_value_heads.unwrap_or(heads);
        if heads == 0 || !heads.is_multiple_of(kv_heads) {
            return Err(format!("{heads} heads cannot share {kv_heads} key and value heads"));
        }
        let head_width = fields.head_dim.unwrap_or(width / heads);
        if !(2..=1 << 16).contains(&head_width) || !head_width.is_multiple_of(2) {
            return Err(format!("a head has {head_width} elements, not an even number to 65536"));
        }
        let rope = fields.rope_scaling.or(fields.rope_parameters).unwrap_or_default();
        let theta = rope.rope_theta.or(fields.rope_theta).unwrap_or(1e4);
        let frequency = |pair| rope.scale(theta.powf(-2.0 * pair as f64 / head_width as f64));
        let frequencies = (0..head_width / 2).map(frequency).collect::<Result<Vec<_>, _>>()?;
        if !frequencies.iter().all(|frequency| frequency.is_finite()) {
            return Err("rope_theta and the rope's factors must be positive".into());
        }
        Ok(Self {
            vocabulary: fields.vocab_size,
            width,
            inner: fields.intermediate_size,
            layers: fields.num_hidden_layers,
            heads,
            kv_heads,
            head_width,
            epsilon: fields.rms_norm_eps.unwrap_or(1e-6),
            frequencies,
            tied_embeddings: fields.tie_word_embeddings.unwrap_or(false),
            attention_bias: fields.attention_bias.unwrap_or(false),
            mlp_bias: fields.mlp_bias.unwrap_or(false),
            most_positions: fields.max_position_embeddings.unwrap_or(2048),
            end_tokens: match fields.eos_token_id {
                Some(Tokens::One(token)) => vec![token],
                Some(Tokens::Several(tokens)) => tokens,
                None => Vec::new(),
            },
        })
    }

    /// Whether `token` ends a text.
    pub fn is_end(&self, token: u32) -> bool {
        self.end_tokens.contains(&token)
    }

    /// How many positions the cache gets, to generate `count` tokens after `prompt`.
    ///
    /// # Errors
    ///
    /// If the prompt is empty, has a token that the model lacks, or leaves no room for the rest.
    pub fn context_for(&self, prompt: &[u32], count: usize) -> Result<usize, BoxError> {
        let (length, most) = (prompt.len(), self.most_positions);
        if prompt.is_empty() {
            return Err("the prompt has no tokens".into());
        }
        if let Some(token) = prompt.iter().find(|token| **token as usize >= self.vocabulary) {
            return Err(format!("the model has no token {token}").into());
        }
        if length.saturating_add(count) > most {
            let what = format!("the prompt's {length} tokens and {count} more");
            return Err(format!("{what} do not fit the model's context of {most}").into());
        }
        // Every step attends to the whole cache, so it is kept short, at a size that suits cuBLAS.
        Ok((length + count).next_multiple_of(64))
    }
}
