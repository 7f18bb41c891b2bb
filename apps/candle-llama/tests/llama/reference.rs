//! The model in plain loops and `f64`, with keys and values that grow and no mask.

use std::f64::consts::TAU;

use crate::tiny::{HEADS, LAYERS, Tiny, WIDTH};

pub struct Reference<'a> {
    tiny: &'a Tiny,
    /// For each layer, the key and the value of each token so far.
    seen: [Vec<(Vec<f64>, Vec<f64>)>; LAYERS],
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add(x: &mut [f64], more: &[f64]) {
    x.iter_mut().zip(more).for_each(|(x, more)| *x += more);
}

impl<'a> Reference<'a> {
    pub fn new(tiny: &'a Tiny) -> Self {
        Self { tiny, seen: Default::default() }
    }

    fn weight(&self, name: &str) -> Option<Vec<f64>> {
        let numbers = self.tiny.weights.get(name)?.flatten_all().unwrap().to_vec1::<f32>().unwrap();
        Some(numbers.into_iter().map(f64::from).collect())
    }

    fn linear(&self, name: &str, x: &[f64]) -> Vec<f64> {
        let matrix = self.weight(&format!("{name}.weight")).unwrap();
        let mut y: Vec<_> = matrix.chunks(x.len()).map(|row| dot(row, x)).collect();
        add(&mut y, &self.weight(&format!("{name}.bias")).unwrap_or_default());
        y
    }

    fn norm(&self, name: &str, x: &[f64]) -> Vec<f64> {
        let epsilon = self.tiny.config["rms_norm_eps"].as_f64().unwrap();
        let size = (dot(x, x) / x.len() as f64 + epsilon).sqrt();
        let weight = self.weight(&format!("{name}.weight")).unwrap();
        x.iter().zip(weight).map(|(x, weight)| x / size * weight).collect()
    }

    fn frequency(&self, pair: usize) -> f64 {
        let config = &self.tiny.config;
        let rope = config.get("rope_parameters").unwrap_or(&config["rope_scaling"]);
        let theta = rope.get("rope_theta").unwrap_or(&config["rope_theta"]).as_f64().unwrap();
        let plain = 1.0 / theta.powf(2.0 * pair as f64 / self.tiny.head_width as f64);
        let Some(factor) = rope["factor"].as_f64() else { return plain };
        let Some(original) = rope["original_max_position_embeddings"].as_f64() else {
            return plain / factor;
        };
        let [low, high] =
            ["low_freq_factor", "high_freq_factor"].map(|it| rope[it].as_f64().unwrap());
        match TAU / plain {
            wavelength if wavelength < original / high => plain,
            wavelength if wavelength > original / low => plain / factor,
            wavelength => {
                let share = (original / wavelength - low) / (high - low);
                (1.0 - share) * plain / factor + share * plain
            }
        }
    }

    fn rotate(&self, mut x: Vec<f64>, position: usize) -> Vec<f64> {
        let half = self.tiny.head_width / 2;
        for head in x.chunks_mut(2 * half) {
            for pair in 0..half {
                let (sin, cos) = (position as f64 * self.frequency(pair)).sin_cos();
                let (a, b) = (head[pair], head[pair + half]);
                (head[pair], head[pair + half]) = (a * cos - b * sin, a * sin + b * cos);
            }
        }
        x
    }

    fn attend(&self, layer: usize, query: &[f64]) -> Vec<f64> {
        let (width, seen) = (self.tiny.head_width, &self.seen[layer]);
        let mut mixed = Vec::new();
        for (head, query) in query.chunks(width).enumerate() {
            let start = head * self.tiny.kv_heads / HEADS * width;
            let share = |key: &[f64]| (dot(query, &key[start..]) / (width as f64).sqrt()).exp();
            let shares: Vec<_> = seen.iter().map(|(key, _)| share(key)).collect();
            for element in start..start + width {
                let values: Vec<_> = seen.iter().map(|(_, value)| value[element]).collect();
                mixed.push(dot(&shares, &values) / shares.iter().sum::<f64>());
            }
        }
        mixed
    }

    /// Reads one more token, and returns the logits of the next.
    pub fn logits(&mut self, token: u32) -> Vec<f64> {
        let embeddings = self.weight("model.embed_tokens.weight").unwrap();
        let mut x = embeddings[token as usize * WIDTH..][..WIDTH].to_vec();
        for layer in 0..LAYERS {
            let name = |part| format!("model.layers.{layer}.{part}");
            let (normed, position) =
                (self.norm(&name("input_layernorm"), &x), self.seen[layer].len());
            let query = self.rotate(self.linear(&name("self_attn.q_proj"), &normed), position);
            let key = self.rotate(self.linear(&name("self_attn.k_proj"), &normed), position);
            let value = self.linear(&name("self_attn.v_proj"), &normed);
            self.seen[layer].push((key, value));
            add(&mut x, &self.linear(&name("self_attn.o_proj"), &self.attend(layer, &query)));

            let normed = self.norm(&name("post_attention_layernorm"), &x);
            let [gate, up] =
                ["mlp.gate_proj", "mlp.up_proj"].map(|it| self.linear(&name(it), &normed));
            let inner: Vec<_> =
                gate.iter().zip(up).map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up).collect();
            add(&mut x, &self.linear(&name("mlp.down_proj"), &inner));
        }
        let is_tied = self.tiny.config["tie_word_embeddings"] == true;
        self.linear(
            if is_tied { "model.embed_tokens" } else { "lm_head" },
            &self.norm("model.norm", &x),
        )
    }

    /// The `count` likeliest tokens after `prompt`.
    pub fn greedy(mut self, prompt: &[u32], count: usize) -> Vec<u32> {
        let mut logits = Vec::new();
        for token in prompt {
            logits = self.logits(*token);
        }
        let next = |_| {
            let best = (0..logits.len()).max_by(|a, b| logits[*a].total_cmp(&logits[*b])).unwrap();
            logits = self.logits(best as u32);
            best as u32
        };
        (0..count).map(next).collect()
    }
}
