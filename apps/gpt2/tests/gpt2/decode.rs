//! The decoder against the plain implementation.

use std::collections::HashSet;
use std::time::Duration;

use cmdgraph::Device;
use gpt2::{Decoder, Mode, SHORT_CONTEXT, Sampling, Tuning, Weights};

use crate::reference::{greedy, softmax};
use crate::tiny::TINY;

const PROMPT: [u32; 3] = [7, 300, 0];
/// Tokens that fill the context.
const ALL: usize = TINY.context - PROMPT.len();

fn decoder(tuning: Option<Tuning>, sampling: Sampling, mode: Mode) -> Decoder {
    let device = Device::best().unwrap();
    let suited = Tuning::of(&device).unwrap();
    let weights = Weights::random(&device, TINY).unwrap();
    Decoder::new(weights, tuning.unwrap_or(suited), sampling, mode).unwrap()
}

fn generate(decoder: &mut Decoder, prompt: &[u32], count: usize) -> Vec<u32> {
    decoder.generate(prompt, count).unwrap().map(Result::unwrap).collect()
}

fn matches_the_reference(tuning: Tuning) {
    let (tokens, logits) = greedy(&PROMPT, ALL);
    assert!(tokens.iter().collect::<HashSet<_>>().len() > ALL / 3, "too dull a model: {tokens:?}");
    let [mut graph, mut eager] =
        [Mode::Graph, Mode::Eager].map(|mode| decoder(Some(tuning), Sampling::default(), mode));

    // The last step is the last there can be, the first, the first long one, and the last short one.
    // Each run starts again, so the graph also swaps back.
    let short = SHORT_CONTEXT + 1 - PROMPT.len();
    for count in [ALL, 1, short + 1, short] {
        assert_eq!(generate(&mut graph, &PROMPT, count), tokens[..count]);
        assert_eq!(generate(&mut eager, &PROMPT, count), tokens[..count]);
        let found = graph.logits().unwrap();
        assert!(found == eager.logits().unwrap(), "graph and eager differ after {count} tokens");
        for (found, wanted) in found.into_iter().zip(&logits[count - 1]) {
            let error = (f64::from(found) - wanted).abs();
            assert!(error < 1e-4, "a logit is {found}, not {wanted}, after {count} tokens");
        }
    }
}

#[test]
fn the_cpu_shapes_match_the_reference_across_the_attention_swap() {
    matches_the_reference(Tuning::CPU);
}

#[test]
fn the_gpu_shapes_match_the_reference_across_the_attention_swap() {
    matches_the_reference(Tuning::GPU);
}

#[test]
fn a_prompt_may_be_one_token_or_cross_the_swap() {
    let mut decoder = decoder(None, Sampling::default(), Mode::Graph);
    for length in [1, SHORT_CONTEXT as u32 + 5] {
        let prompt: Vec<_> = (0..length).map(|index| index * 8).collect();
        assert_eq!(generate(&mut decoder, &prompt, 6), greedy(&prompt, 6).0);
    }
    let unknown = decoder.generate(&[TINY.vocabulary as u32], 1).err().unwrap();
    assert!(unknown.to_string().contains("knows only 301"), "{unknown}");
}

/// A device with nothing to tune runs no step for it, so an earlier text stands in for those steps.
#[test]
fn neither_tuning_nor_an_earlier_text_changes_the_samples() {
    let sampling = Sampling { temperature: 0.2, seed: 1 };
    let expected = generate(&mut decoder(None, sampling, Mode::Eager), &PROMPT, ALL);
    let mut tuned = decoder(None, sampling, Mode::Graph);
    generate(&mut tuned, &[1, 2, 3], ALL);
    assert!(tuned.tune(&PROMPT, ALL, Duration::from_millis(300)).unwrap().is_some());
    assert_eq!(generate(&mut tuned, &PROMPT, ALL), expected);
    assert!(tuned.tune(&[], 1, Duration::ZERO).is_err());
}

#[test]
fn samples_follow_the_seed_and_the_softmax() {
    let temperature = 0.2;
    let sample = |seed, mode| {
        generate(&mut decoder(None, Sampling { temperature, seed }, mode), &PROMPT, ALL)
    };
    let samples = [1, 2, 3].map(|seed| sample(seed, Mode::Graph));
    assert_eq!(samples[0], sample(1, Mode::Eager));
    assert_ne!(samples[0], samples[1]);

    // The surprise of a true sample is, on average, the entropy of what it was drawn from.
    let (mut excess, mut variance) = (0.0, 0.0);
    for tokens in samples {
        let mut model = crate::reference::Reference::new();
        let text = [&PROMPT, &tokens[..]].concat();
        let logits: Vec<_> = text.iter().map(|token| model.step(*token)).collect();
        for (token, logits) in tokens.iter().zip(&logits[PROMPT.len() - 1..]) {
            let odds = softmax(logits.iter().map(|logit| logit / f64::from(temperature)));
            let moment = |power| odds.iter().map(|p| p * (-p.ln()).powi(power)).sum::<f64>();
            excess += -odds[*token as usize].ln() - moment(1);
            variance += moment(2) - moment(1).powi(2);
        }
    }
    assert!(excess.abs() < 4.0 * variance.sqrt(), "{excess} against a variance of {variance}");
}
