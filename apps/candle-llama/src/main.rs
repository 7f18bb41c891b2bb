//! Generates text with a Llama on candle, or compares the ways to run its step.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::rc::Rc;
use std::time::{Duration, Instant};

use candle_core::Device;
use candle_llama::compare::{Row, Variant, compare};
#[cfg(feature = "cuda")]
use candle_llama::gpu;
use candle_llama::{BoxError, Config, Decoder, Eager, Llama, weights};
use clap::{Parser, ValueEnum};
use model_hub::ModelFiles;
use tokenizers::Tokenizer;

const HAS_GPU: bool = cfg!(feature = "cuda");

/// Continues a text with a Llama. The new text goes to standard output, the speed to standard error.
#[derive(Parser)]
struct Arguments {
    /// The text to continue
    #[arg(default_value = "Once upon a time")]
    prompt: String,
    /// The most tokens to generate [default: 20, or 200 with --json]
    #[arg(long)]
    tokens: Option<usize>,
    /// A name on Hugging Face, or a folder with config.json, tokenizer.json and safetensors weights
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M")]
    model: PathBuf,
    /// Load no model: use random weights of SmolLM2-135M's shape, read the prompt as bytes, and print
    /// numbers
    #[arg(long, conflicts_with = "model")]
    random_weights: bool,
    /// How to run a step
    #[arg(long, value_enum, default_value_t = if HAS_GPU { Way::Cmdgraph } else { Way::Eager })]
    variant: Way,
    /// Print no text: time every variant, compare their logits, and print a line of JSON for each
    #[arg(long, conflicts_with = "variant")]
    json: bool,
    /// Tune cmdgraph's graph for about this long before the first token
    #[arg(long, value_name = "SECONDS", default_value = "0", value_parser = seconds)]
    #[arg(allow_negative_numbers = true)]
    tune: Duration,
    /// Print the plan of cmdgraph's graph to standard error
    #[arg(long)]
    explain: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Way {
    /// Call the model's code for each token
    Eager,
    /// Capture the step once, and replay it with the driver's calls
    Native,
    /// Capture the step once, and import it into cmdgraph
    Cmdgraph,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().ok().and_then(|number| Duration::try_from_secs_f64(number).ok());
    time.ok_or("it must be a number of seconds, 0 or more")
}

impl Arguments {
    /// The variants to make, each with its budget for tuning.
    fn ways(&self) -> Result<Vec<(Way, Duration)>, BoxError> {
        let mut ways = match (self.json, HAS_GPU) {
            (true, true) => [Way::Eager, Way::Native, Way::Cmdgraph].map(untuned).into(),
            _ => vec![(self.variant, self.tune)],
        };
        if self.json && HAS_GPU && !self.tune.is_zero() {
            ways.push((Way::Cmdgraph, self.tune));
        }
        if !HAS_GPU && self.variant != Way::Eager {
            return Err("only `eager` runs on the CPU; build with `--features cuda`".into());
        }
        if self.variant != Way::Cmdgraph && (self.explain || !self.tune.is_zero()) {
            return Err("--tune and --explain need the variant `cmdgraph`".into());
        }
        Ok(ways)
    }
}

fn untuned(way: Way) -> (Way, Duration) {
    (way, Duration::ZERO)
}

/// The device, and its name and hardware for the rows.
fn open() -> Result<(Device, String, String), BoxError> {
    #[cfg(feature = "cuda")]
    return gpu::open().map_err(|cause| format!("cannot open the GPU: {cause}").into());
    #[cfg(not(feature = "cuda"))]
    Ok((Device::Cpu, "host".into(), "candle's CPU device".into()))
}

fn variant(
    model: &Rc<Llama>,
    (way, budget): (Way, Duration),
    device: &str,
    hardware: &str,
) -> Result<Variant, BoxError> {
    let name = match way {
        Way::Eager => "eager",
        Way::Native => "native",
        Way::Cmdgraph if budget.is_zero() => "cmdgraph",
        Way::Cmdgraph => "cmdgraph-tuned",
    };
    let row = Row::new(name, device, hardware);
    let made = match way {
        #[cfg(feature = "cuda")]
        Way::Native => gpu::native(model, row),
        #[cfg(feature = "cuda")]
        Way::Cmdgraph => gpu::imported(model, budget, row),
        _ => Ok(Variant { decoder: Decoder::new(model, model.sequence()?, Eager), row }),
    };
    made.map_err(|cause: BoxError| format!("cannot prepare `{name}`: {cause}").into())
}

fn read_tokenizer(path: &Path) -> Result<Tokenizer, BoxError> {
    let mut tokenizer =
        Tokenizer::from_file(path).map_err(|cause| format!("{}: {cause}", path.display()))?;
    tokenizer.with_padding(None).with_truncation(None)?;
    Ok(tokenizer)
}

/// Prints the tokens after `prompt` as they come, as numbers if there is no tokenizer. Returns how
/// many there were.
fn print(
    tokenizer: Option<&Tokenizer>,
    prompt: &[u32],
    tokens: impl Iterator<Item = Result<u32, BoxError>>,
) -> Result<usize, BoxError> {
    let mut stream = tokenizer.map(|tokenizer| tokenizer.decode_stream(false));
    let mut text = |token| match &mut stream {
        Some(stream) => stream.step(token).map(Option::unwrap_or_default),
        None => Ok(format!(" {token}")),
    };
    // A token's text can depend on those before it, as its leading space does.
    prompt.iter().try_for_each(|token| text(*token).map(drop))?;
    let (mut out, mut count) = (io::stdout().lock(), 0);
    for token in tokens {
        out.write_all(text(token?)?.as_bytes())?;
        out.flush()?;
        count += 1;
    }
    writeln!(out)?;
    Ok(count)
}

fn print_rows(variants: &[Variant]) -> Result<(), BoxError> {
    for Variant { row, .. } in variants {
        writeln!(io::stdout(), "{}", serde_json::to_string(row)?)?;
    }
    let wrong: Vec<_> = variants.iter().filter_map(|variant| variant.row.mismatch()).collect();
    match wrong.is_empty() {
        true => Ok(()),
        false => Err(format!("the logits are not those of `eager`:\n{}", wrong.join("\n")).into()),
    }
}

fn run(arguments: Arguments) -> Result<(), BoxError> {
    // All that can be checked is checked before the weights are downloaded.
    let ways = arguments.ways()?;
    let (device, name, hardware) = open()?;
    let files =
        (!arguments.random_weights).then(|| ModelFiles::find(&arguments.model)).transpose()?;
    let (config, tokenizer) = match &files {
        Some(files) => (
            Config::read(&files.get("config.json")?)?,
            Some(read_tokenizer(&files.get("tokenizer.json")?)?),
        ),
        None => (Config::smollm2(), None),
    };
    let prompt = match &tokenizer {
        Some(tokenizer) => tokenizer.encode(&*arguments.prompt, true)?.get_ids().to_vec(),
        None => arguments.prompt.bytes().map(u32::from).collect(),
    };
    let count = arguments.tokens.unwrap_or(if arguments.json { 200 } else { 20 });
    let context = config.context_for(&prompt, count)?;
    let model = Rc::new(match &files {
        Some(files) => Llama::load(&config, context, &weights::read(files, &device)?)?,
        None => Llama::load(&config, context, &weights::random(&device))?,
    });

    let variants = ways.into_iter().map(|way| variant(&model, way, &name, &hardware));
    let mut variants = variants.collect::<Result<Vec<_>, _>>()?;
    for Variant { decoder, row } in variants.iter().filter(|_| arguments.explain) {
        decoder.explain().inspect(|plan| eprintln!("plan of {}:\n{plan}", row.title()));
    }
    if arguments.json {
        compare(&mut variants, &prompt, count)?;
        return print_rows(&variants);
    }
    let Variant { decoder, row } = &variants[0];
    let tokens = decoder.generate(&prompt, count)?;
    let tokens = tokens.take_while(|token| !token.as_ref().is_ok_and(|it| config.is_end(*it)));
    let began = Instant::now();
    let count = print(tokenizer.as_ref(), &prompt, tokens)?;
    let speed = count as f64 / began.elapsed().as_secs_f64();
    eprintln!("{count} tokens, {speed:.1} tokens/s, {}", row.title());
    Ok(())
}

fn main() -> ExitCode {
    let Err(error) = run(Arguments::parse()) else { return ExitCode::SUCCESS };
    // A reader such as `head` has had enough.
    if error.downcast_ref().is_some_and(|it: &io::Error| it.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    eprintln!("candle-llama: {error}");
    ExitCode::FAILURE
}
