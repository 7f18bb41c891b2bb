//! Reads what a test kernel's comments say about it. The crate's page lists the lines.

use std::path::Path;

use crate::Result;

pub struct File {
    pub text: String,
    /// The text in which records count their lines.
    pub quoted: String,
    pub flags: Vec<String>,
    pub runs: Vec<Run>,
    /// The first elements of the first run's first buffer.
    pub right: Vec<i32>,
    pub refused: Option<String>,
    pub needs_extension: bool,
    /// Words of the differences in which NVIDIA's OpenCL is the one at fault.
    pub nvidia_faults: Vec<String>,
}

pub struct Run {
    pub kernel: String,
    pub args: Vec<Argument>,
    pub items: [usize; 3],
    pub group: [usize; 3],
}

pub enum Argument {
    Buffer(Element, Vec<u8>),
    Local(usize),
    Value(Vec<u8>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Element {
    /// An integer of this many bytes.
    Integer(usize),
    Float,
    Double,
    Record,
}

impl Element {
    fn parse(name: &str) -> Option<Self> {
        Some(match name.strip_prefix('u').unwrap_or(name) {
            "char" => Self::Integer(1),
            "short" => Self::Integer(2),
            "int" => Self::Integer(4),
            "long" => Self::Integer(8),
            "float" => Self::Float,
            "double" => Self::Double,
            "record" => Self::Record,
            _ => return None,
        })
    }

    pub fn size(self) -> usize {
        match self {
            Self::Integer(bytes) => bytes,
            Self::Float => 4,
            Self::Double => 8,
            Self::Record => 16,
        }
    }

    fn encode(self, value: f64) -> Vec<u8> {
        match self {
            Self::Float => (value as f32).to_le_bytes().into(),
            Self::Double => value.to_le_bytes().into(),
            _ => (value as i128).to_le_bytes()[..self.size()].into(),
        }
    }
}

impl File {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
        let text = String::from_utf8_lossy(&bytes).into_owned();
        let lines = |start| text.lines().filter_map(move |line| line.strip_prefix(start));
        let folder = std::path::absolute(path).map_err(|error| error.to_string())?;
        let mut flags = vec![format!("-I{}", folder.with_file_name("").display())];
        flags.extend(lines("// flags:").flat_map(str::split_whitespace).map(str::to_owned));

        let stated = lines("// Right:").next().unwrap_or_default();
        let right = between(stated, "o = {", "}").into_iter().flat_map(|list| list.split(','));
        let right = right.map(|number| number.trim().parse::<i64>().map(|it| it as i32));
        let right: Vec<_> = right
            .map(|it| it.map_err(|_| format!("cannot read `{stated}`")))
            .collect::<Result<_>>()?;

        let mut runs: Vec<_> = lines("// Run:").map(str::to_owned).collect();
        let refused = lines("// Refused:").next().map(|words| words.trim().to_owned());
        if runs.is_empty() {
            if right.is_empty() && refused.is_none() {
                return Err("it has no `// Run:`, `// Right:` or `// Refused:` line".into());
            }
            runs.push(default_run(&text, stated));
        }
        let parse = |line: &String| Run::parse(line).ok_or(format!("cannot read `{line}`"));
        let runs = runs.iter().map(parse).collect::<Result<_>>()?;
        let needs_extension = lines("//").any(|line| line.contains("Needs cl_"));
        let words = |line: &str| line.split(" (").next().unwrap_or_default().trim().to_owned();
        let nvidia_faults = lines("// Wrong on NVIDIA:").map(words).collect();
        let quoted = match lines("// Lines:").next() {
            Some(name) => std::fs::read_to_string(path.with_file_name(name.trim()))
                .map_err(|error| error.to_string())?,
            None => text.clone(),
        };
        Ok(Self { quoted, flags, runs, right, refused, needs_extension, nvidia_faults, text })
    }
}

fn between<'a>(text: &'a str, open: &str, close: &str) -> Option<&'a str> {
    Some(text.split_once(open)?.1.split_once(close)?.0)
}

fn default_run(text: &str, stated: &str) -> String {
    let after = stated.split_once("group of ").map_or("1", |(_, after)| after);
    let items = after.split(|c: char| !c.is_ascii_digit()).find(|it| !it.is_empty()).unwrap_or("1");
    let others = between(text, " k(", ")").map_or(0, |list| list.matches(',').count());
    format!("k(int[64]{}) on {items} by {items}", ", local[1024]".repeat(others))
}

impl Run {
    fn parse(line: &str) -> Option<Self> {
        let (kernel, rest) = line.trim().split_once('(')?;
        let (args, range) = rest.split_once(") on ")?;
        let (items, group) = range.split_once(" by ")?;
        let sizes = |text: &str| {
            let mut sizes = [1; 3];
            for (size, text) in sizes.iter_mut().zip(text.split('x')) {
                *size = text.parse().ok()?;
            }
            Some(sizes)
        };
        let mut random = fastrand::Rng::with_seed(1);
        let args = args.split(',').map(|text| Argument::parse(text.trim(), &mut random));
        let args = args.collect::<Option<_>>()?;
        Some(Self { kernel: kernel.into(), args, items: sizes(items)?, group: sizes(group)? })
    }

    pub fn dimensions(&self) -> usize {
        self.items.iter().rposition(|size| *size > 1).unwrap_or(0) + 1
    }

    pub fn buffers(&self) -> impl Iterator<Item = (Element, &[u8])> {
        self.args.iter().filter_map(|arg| match arg {
            Argument::Buffer(element, bytes) => Some((*element, bytes.as_slice())),
            _ => None,
        })
    }
}

impl Argument {
    fn parse(text: &str, random: &mut fastrand::Rng) -> Option<Self> {
        let Some((name, len)) = text.strip_suffix(']').and_then(|it| it.split_once('[')) else {
            // A vector is its element's type and then each lane.
            let (name, lanes) = text.split_once(' ')?;
            let element = Element::parse(name)?;
            let lanes = lanes.split(' ').map(|lane| Some(element.encode(lane.parse().ok()?)));
            return Some(Self::Value(lanes.collect::<Option<Vec<_>>>()?.concat()));
        };
        let len = len.parse().ok()?;
        if name == "local" {
            return Some(Self::Local(len));
        }
        let element = Element::parse(name.trim_start_matches("random "))?;
        if !name.starts_with("random ") {
            return Some(Self::Buffer(element, vec![0; len * element.size()]));
        }
        // Small values are safe as indices, and sums of sixteenths are exact in any order.
        let values = (0..len).flat_map(|_| element.encode(f64::from(random.u8(1..)) / 16.0));
        Some(Self::Buffer(element, values.collect()))
    }
}
