//! The model's logits against plain loops, and the comparison of variants.

use std::cell::Cell;
use std::rc::Rc;

use candle_core::{Device, Tensor};
use candle_llama::compare::{Row, Variant, compare};
use candle_llama::{BoxError, Config, Decoder, Eager, Llama, Runner, Sequence, weights};
use model_hub::ModelFiles;
use serde_json::json;

use crate::reference::Reference;
use crate::tiny::{Tiny, VOCABULARY};

const CONTEXT: usize = 24;

fn config(tiny: &Tiny) -> Config {
    Config::read(&tiny.folder.join("config.json")).unwrap()
}

fn decoder(model: &Rc<Llama>, runner: impl Runner + 'static) -> Decoder {
    Decoder::new(model, model.sequence().unwrap(), runner)
}

#[test]
fn the_logits_are_those_of_plain_loops() {
    let llama3 = json!({
        "rope_type": "llama3", "rope_theta": 500, "factor": 8, "low_freq_factor": 1,
        "high_freq_factor": 4, "original_max_position_embeddings": 64,
    });
    for changes in [
        json!({}),
        json!({ "tie_word_embeddings": true, "num_key_value_heads": null, "rope_scaling": null }),
        json!({ "num_key_value_heads": 1, "attention_bias": true, "mlp_bias": true }),
        json!({ "rope_scaling": { "type": "linear", "factor": 4 } }),
        json!({ "head_dim": 8, "rope_parameters": llama3 }),
    ] {
        let tiny = Tiny::new("logits", changes.clone());
        let weights =
            weights::read(&ModelFiles::find(&tiny.folder).unwrap(), &Device::Cpu).unwrap();
        let model = Rc::new(Llama::load(&config(&tiny), CONTEXT, &weights).unwrap());
        let decoder = decoder(&model, Eager);
        // The second text finds the cache full of the first, which the mask must hide.
        for stride in [7, 11] {
            let mut reference = Reference::new(&tiny);
            for position in 0..CONTEXT {
                let token = ((position + 1) * stride % VOCABULARY) as u32;
                let (got, wanted) =
                    (decoder.logits(token, position).unwrap(), reference.logits(token));
                assert_eq!(got.len(), wanted.len());
                for (got, wanted) in got.into_iter().zip(wanted) {
                    let error = (f64::from(got) - wanted).abs();
                    assert!(error < 1e-4, "{changes} at {position}: {got}, not {wanted}");
                }
            }
        }
    }
}

/// Changes the lowest bit of one logit, in the step after this many.
struct Faulty(Cell<i32>);

impl Runner for Faulty {
    fn launch(&self, model: &Llama, sequence: &Sequence) -> Result<Tensor, BoxError> {
        let mut logits = model.step(sequence)?.flatten_all()?.to_vec1::<f32>()?;
        if self.0.replace(self.0.get() - 1) == 0 {
            logits[3] = f32::from_bits(logits[3].to_bits() ^ 1);
        }
        Ok(Tensor::new(logits, &Device::Cpu)?)
    }
}

#[test]
fn a_variant_with_one_wrong_bit_is_not_verified() {
    let config = config(&Tiny::new("compare", json!({})));
    let model = Rc::new(Llama::load(&config, CONTEXT, &weights::random(&Device::Cpu)).unwrap());
    let mut variants = [
        ("eager", decoder(&model, Eager)),
        ("last", decoder(&model, Faulty(22.into()))),
        ("never", decoder(&model, Faulty(23.into()))),
    ]
    .map(|(name, decoder)| Variant { decoder, row: Row::new(name, "host", "") });
    compare(&mut variants, &[1, 2, 3], 21).unwrap();

    let verified = variants.each_ref().map(|it| json!(it.row)["verified"] == true);
    assert_eq!(verified, [true, false, true]);
    let found = variants[1].row.mismatch().unwrap();
    assert!(found.starts_with("`last`, at position 22: 1 of 50 logits differ"), "{found}");
}
