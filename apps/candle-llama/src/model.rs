//! The model, in ordinary candle operations.
//!
//! A step launches the same work for every token: the cache has a fixed size, and the token and its
//! position are tensors. It never reads the device's memory from the host, so it can be captured.

use candle_core::scalar::Scalar;
use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::ops::softmax_last_dim;
use candle_nn::rotary_emb::rope;
use candle_nn::{Embedding, Linear, RmsNorm, VarBuilder, embedding, linear_b, rms_norm};

use crate::Config;

/// The weights, and the tables that depend only on the position.
pub struct Llama {
    config: Config,
    embedding: Embedding,
    layers: Vec<Layer>,
    norm: RmsNorm,
    head: Linear,
    /// A row for each position.
    cos: Tensor,
    sin: Tensor,
    /// 0, 1, 2 and so on, one for each position.
    positions: Tensor,
}

struct Layer {
    attention_norm: RmsNorm,
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
    mlp_norm: RmsNorm,
    gate: Linear,
    up: Linear,
    down: Linear,
}

/// One text's state on the device. Its tensors are written in place, so they keep their addresses.
pub struct Sequence {
    token: Tensor,
    position: Tensor,
    caches: Vec<Cache>,
}

/// Each is `[1, key and value heads, context, head width]`.
struct Cache {
    keys: Tensor,
    values: Tensor,
}

/// What a step works out from its position, once for all layers.
struct Place {
    cos: Tensor,
    sin: Tensor,
    /// The position, for each element of a new key or value.
    slot: Tensor,
    /// 0 up to the position, and the lowest float after it.
    mask: Tensor,
}

impl Llama {
    /// Loads the model for texts of up to `context` tokens.
    ///
    /// # Errors
    ///
    /// If a weight is missing or has another shape, or the device fails.
    pub fn load(config: &Config, context: usize, weights: &VarBuilder) -> Result<Self> {
        let (model, device) = (weights.pp("model"), weights.device());
        let embedding = embedding(config.vocabulary, config.width, model.pp("embed_tokens"))?;
        let head = match config.tied_embeddings {
            true => Linear::new(embedding.embeddings().clone(), None),
            false => linear_b(config.width, config.vocabulary, false, weights.pp("lm_head"))?,
        };
        let table = |of: fn(f64) -> f64| {
            let row = |at| config.frequencies.iter().map(move |step| of(at as f64 * step) as f32);
            let rows = Tensor::from_iter((0..context).flat_map(row), device)?;
            rows.reshape((context, config.frequencies.len()))?.to_dtype(weights.dtype())
        };
        let layer = |index| Layer::load(config, &model.pp("layers").pp(index));
        Ok(Self {
            config: config.clone(),
            layers: (0..config.layers).map(layer).collect::<Result<_>>()?,
            norm: rms_norm(config.width, config.epsilon, model.pp("norm"))?,
            embedding,
            head,
            cos: table(f64::cos)?,
            sin: table(f64::sin)?,
            positions: Tensor::arange(0, context as u32, device)?,
        })
    }

    /// The device that holds the weights.
    pub fn device(&self) -> &Device {
        self.positions.device()
    }

    /// The state of a new text.
    ///
    /// # Errors
    ///
    /// If the device has no room for it.
    pub fn sequence(&self) -> Result<Sequence> {
        let shape = (1, self.config.kv_heads, self.positions.elem_count(), self.config.head_width);
        let zeros = || Tensor::zeros(shape, self.cos.dtype(), self.device());
        let cache = |_| Ok(Cache { keys: zeros()?, values: zeros()? });
        Ok(Sequence {
            token: Tensor::zeros(1, DType::U32, self.device())?,
            position: Tensor::zeros(1, DType::U32, self.device())?,
            caches: self.layers.iter().map(cache).collect::<Result<_>>()?,
        })
    }

    /// Caches the sequence's current token, and returns the logits of the next, as one row. Repeating
    /// a step changes nothing.
    ///
    /// # Errors
    ///
    /// If the device fails.
    pub fn step(&self, sequence: &Sequence) -> Result<Tensor> {
        let Sequence { token, position, caches } = sequence;
        let later = self.positions.broadcast_gt(position)?.to_dtype(DType::F32)?;
        let new_key = (1, self.config.kv_heads, 1, self.config.head_width);
        let place = Place {
            cos: self.cos.index_select(position, 0)?,
            sin: self.sin.index_select(position, 0)?,
            slot: position.broadcast_as(new_key)?.contiguous()?,
            mask: (later * f64::from(f32::MIN))?,
        };
        let mut x = self.embedding.forward(token)?;
        for (layer, cache) in self.layers.iter().zip(caches) {
            x = (layer.attend(&self.config, &x, &place, cache)? + x)?;
            x = (layer.feed_forward(&x)? + x)?;
        }
        x.apply(&self.norm)?.apply(&self.head)
    }
}

impl Sequence {
    /// Sets the input of the next step. `position` is within the model's context.
    ///
    /// # Errors
    ///
    /// If the device fails.
    pub fn set(&self, token: u32, position: usize) -> Result<()> {
        self.token.const_set(Scalar::U32(token))?;
        self.position.const_set(Scalar::U32(position as u32))
    }
}

impl Layer {
    fn load(config: &Config, weights: &VarBuilder) -> Result<Self> {
        let Config { width, inner, heads, kv_heads, head_width, .. } = *config;
        let norm = |name| rms_norm(width, config.epsilon, weights.pp(name));
        let attention = |from, to, name| {
            linear_b(from, to, config.attention_bias, weights.pp("self_attn").pp(name))
        };
        let mlp = |from, to, name| linear_b(from, to, config.mlp_bias, weights.pp("mlp").pp(name));
        Ok(Self {
            attention_norm: norm("input_layernorm")?,
            query: attention(width, heads * head_width, "q_proj")?,
            key: attention(width, kv_heads * head_width, "k_proj")?,
            value: attention(width, kv_heads * head_width, "v_proj")?,
            output: attention(heads * head_width, width, "o_proj")?,
            mlp_norm: norm("post_attention_layernorm")?,
            gate: mlp(width, inner, "gate_proj")?,
            up: mlp(width, inner, "up_proj")?,
            down: mlp(inner, width, "down_proj")?,
        })
    }

    /// As in the Llama of `candle-transformers`, keys and values are repeated for the heads that share
    /// them, and attention is computed in `f32`.
    fn attend(&self, config: &Config, x: &Tensor, place: &Place, cache: &Cache) -> Result<Tensor> {
        let Config { heads, kv_heads, head_width, .. } = *config;
        let x = x.apply(&self.attention_norm)?;
        let project = |weights, heads| x.apply(weights)?.reshape((1, heads, 1, head_width));
        let query = rope(&project(&self.query, heads)?, &place.cos, &place.sin)?;
        let key = rope(&project(&self.key, kv_heads)?, &place.cos, &place.sin)?;
        cache.keys.scatter_set(&place.slot, &key, 2)?;
        cache.values.scatter_set(&place.slot, &project(&self.value, kv_heads)?, 2)?;

        let repeated = |cache: &Tensor| {
            let copies = Tensor::cat(&vec![cache; heads / kv_heads], 2)?;
            copies.reshape((1, heads, (), head_width))?.to_dtype(DType::F32)
        };
        let scores = query.to_dtype(DType::F32)?.matmul(&repeated(&cache.keys)?.t()?)?;
        let scores = (scores / (head_width as f64).sqrt())?.broadcast_add(&place.mask)?;
        let mixed = softmax_last_dim(&scores)?.matmul(&repeated(&cache.values)?)?;
        mixed.to_dtype(x.dtype())?.reshape((1, heads * head_width))?.apply(&self.output)
    }

    fn feed_forward(&self, x: &Tensor) -> Result<Tensor> {
        let x = x.apply(&self.mlp_norm)?;
        (x.apply(&self.gate)?.silu()? * x.apply(&self.up)?)?.apply(&self.down)
    }
}
