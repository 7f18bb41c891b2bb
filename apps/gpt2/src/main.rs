//! Generates text with GPT-2 through cmdgraph.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use cmdgraph::{BoxError, Device};
use gpt2::{Config, Decoder, Mode, Sampling, Tuning, Weights};
use model_hub::ModelFiles;
use tokenizers::Tokenizer;

/// Continues a text with GPT-2. The new text goes to standard output, the speed to standard error.
#[derive(Parser)]
#[command(after_help = "CMDGRAPH_DEVICE chooses the device, as in cuda:0 or opencl:1.")]
struct Arguments {
    /// The text to continue
    prompt: String,
    /// The most tokens to generate
    #[arg(long, default_value_t = 20)]
    tokens: usize,
    /// A name on Hugging Face, or a folder with config.json, tokenizer.json and model.safetensors
    #[arg(long, default_value = "openai-community/gpt2")]
    model: PathBuf,
    /// Load no model: use random weights of GPT-2's size, read the prompt as bytes, and print numbers
    #[arg(long, conflicts_with = "model")]
    random_weights: bool,
    /// Submit the same commands one by one, with no graph
    #[arg(long)]
    eager: bool,
    /// Tune the graph for about this long before the first token; 0 skips tuning
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = seconds)]
    #[arg(conflicts_with = "eager", allow_negative_numbers = true)]
    tune: Duration,
    /// Sample at this temperature; 0 always takes the likeliest token
    #[arg(long, default_value_t = 0.0, value_parser = temperature, allow_negative_numbers = true)]
    temperature: f32,
    /// The seed of the samples
    #[arg(long, default_value_t = 0)]
    seed: u32,
    /// Print the graph's plan to standard error at the end
    #[arg(long, conflicts_with = "eager")]
    explain: bool,
}

fn temperature(text: &str) -> Result<f32, &'static str> {
    let number = text.parse().ok().filter(|number| (0.0..=f32::MAX).contains(number));
    number.ok_or("it must be a number, 0 or more")
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().ok().and_then(|number| Duration::try_from_secs_f64(number).ok());
    time.ok_or("it must be a number of seconds, 0 or more")
}

/// Turns text into tokens and back. With no tokenizer, tokens come from bytes and print as numbers.
struct Vocabulary(Option<Tokenizer>);

impl Vocabulary {
    fn read(path: &Path) -> Result<Self, BoxError> {
        let mut tokenizer =
            Tokenizer::from_file(path).map_err(|cause| format!("{}: {cause}", path.display()))?;
        tokenizer.with_padding(None).with_truncation(None)?;
        Ok(Self(Some(tokenizer)))
    }

    fn encode(&self, text: &str) -> Result<Vec<u32>, BoxError> {
        Ok(match &self.0 {
            Some(tokenizer) => tokenizer.encode(text, false)?.get_ids().to_vec(),
            None => text.bytes().map(u32::from).collect(),
        })
    }

    fn decode(&self, tokens: &[u32]) -> Result<String, BoxError> {
        match &self.0 {
            Some(tokenizer) => tokenizer.decode(tokens, false),
            None => Ok(tokens.iter().map(|token| format!(" {token}")).collect()),
        }
    }

    /// Prints tokens as they come, and returns how many there were.
    fn print(
        &self,
        tokens: impl Iterator<Item = cmdgraph::Result<u32>>,
    ) -> Result<usize, BoxError> {
        let (mut out, mut pending, mut count) = (io::stdout().lock(), Vec::new(), 0);
        for token in tokens {
            pending.push(token?);
            count += 1;
            // A token may end in the middle of a character.
            let text = self.decode(&pending)?;
            if !text.ends_with(char::REPLACEMENT_CHARACTER) {
                out.write_all(text.as_bytes())?;
                out.flush()?;
                pending.clear();
            }
        }
        writeln!(out, "{}", self.decode(&pending)?)?;
        Ok(count)
    }
}

fn run(arguments: Arguments) -> Result<(), BoxError> {
    // All that can be checked is checked before the weights are downloaded.
    let device = Device::best()?;
    let tuning = Tuning::of(&device)?;
    let files =
        (!arguments.random_weights).then(|| ModelFiles::find(&arguments.model)).transpose()?;
    let (config, vocabulary) = match &files {
        Some(files) => (
            Config::read(&files.get("config.json")?)?,
            Vocabulary::read(&files.get("tokenizer.json")?)?,
        ),
        None => (Config { end_of_text: None, ..Config::default() }, Vocabulary(None)),
    };
    let prompt = vocabulary.encode(&arguments.prompt)?;
    config.check_prompt(&prompt, arguments.tokens)?;
    let weights = match &files {
        Some(files) => Weights::read(&device, config, &files.get("model.safetensors")?)?,
        None => Weights::random(&device, config)?,
    };

    let sampling = Sampling { temperature: arguments.temperature, seed: arguments.seed };
    let mode = if arguments.eager { Mode::Eager } else { Mode::Graph };
    let mut decoder = Decoder::new(weights, tuning, sampling, mode)?;
    if let Some(time) = decoder.finalize_time() {
        eprintln!("finalized in {time:.1?}");
    }
    if !arguments.tune.is_zero() && arguments.tokens > 0 {
        let began = Instant::now();
        if let Some(found) = decoder.tune(&prompt, arguments.tokens, arguments.tune)? {
            eprintln!("tuned in {:.1?}: {found}", began.elapsed());
        }
    }
    let tokens = decoder.generate(&prompt, arguments.tokens)?;
    let is_end = |token: &u32| Some(*token) == config.end_of_text;
    let began = Instant::now();
    let count = vocabulary.print(tokens.take_while(|token| !token.as_ref().is_ok_and(is_end)))?;
    eprintln!(
        "{count} tokens, {:.1} tokens/s, {} on {} ({})",
        count as f64 / began.elapsed().as_secs_f64(),
        if arguments.eager { "eager" } else { "as a graph" },
        device.name(),
        device.info().product()
    );
    if let Some(plan) = decoder.explain().filter(|_| arguments.explain) {
        eprintln!("{plan}");
    }
    Ok(())
}

fn main() -> ExitCode {
    let Err(error) = run(Arguments::parse()) else { return ExitCode::SUCCESS };
    // A reader such as `head` has had enough.
    if error.downcast_ref().is_some_and(|it: &io::Error| it.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    eprintln!("gpt2: {error}");
    ExitCode::FAILURE
}
