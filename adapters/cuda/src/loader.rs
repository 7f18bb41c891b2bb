//! Loads the kernels of one PTX program: a small program at once, and a large one part by part.
//!
//! A part is a set of kernels that share variables. It is loaded at most once, so each variable has
//! one copy, and stays loaded while any kernel of the program lives. If the driver refuses text that
//! we cut or rewrote, it gets the original, so neither makes a valid program fail. Any thread may
//! ask for a kernel, and different parts load at the same time.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use cmdgraph_adapter::{Fault, Result};
use cmdgraph_code::ptx::{Outline, Ptx, make_programmatic};

use crate::context::Context;
use crate::kernel::Functions;
use crate::module::Module;

/// The most bytes of PTX that are compiled at once, so that loading the program reports any error.
const SMALL_PROGRAM: usize = 128 << 10;

/// A kernel that makes the driver check a header's version and target.
const PROBE: &str = ".visible .entry probe() { ret; }\n";

pub(crate) struct Loader {
    context: Arc<Context>,
    text: String,
    outline: Outline,
    programmatic: bool,
    /// The index in `parts` of each kernel, by symbol. It is empty if the program is loaded whole.
    places: HashMap<String, usize>,
    parts: Vec<Slot>,
    whole: Slot,
}

type Slot = Mutex<Option<Arc<Loaded>>>;

impl Loader {
    /// `outline` is that of `text`. With `programmatic`, kernels also get a prepared function.
    pub fn new(
        context: &Arc<Context>,
        text: &str,
        outline: Outline,
        programmatic: bool,
    ) -> Result<Self> {
        let parts = (text.len() > SMALL_PROGRAM).then(|| outline.parts());
        let parts = parts.filter(|parts| parts.len() > 1).unwrap_or_default();
        let places = (parts.iter().enumerate())
            .flat_map(|(place, part)| part.iter().map(move |symbol| (symbol.to_string(), place)))
            .collect();
        let loader = Self {
            context: context.clone(),
            text: text.to_owned(),
            programmatic,
            places,
            parts: parts.iter().map(|_| Slot::default()).collect(),
            outline,
            whole: Slot::default(),
        };
        // The core tries a source's next form if this one is for another chip or a newer driver.
        if loader.parts.is_empty() || Module::from_ptx(context, &(loader.cut([]) + PROBE)).is_err()
        {
            loader.whole()?;
            return Ok(Self { places: HashMap::new(), ..loader });
        }
        Ok(loader)
    }

    /// The PTX of some kernels as they were written, with all that they need.
    pub fn cut<'a>(&self, symbols: impl IntoIterator<Item = &'a str>) -> String {
        self.outline.cut(&self.text, symbols)
    }

    /// The code of a kernel, and the module that holds its variables. It may compile, and wait for an
    /// idle device.
    pub fn functions(self: &Arc<Self>, symbol: &str) -> Result<(Functions, Arc<Module>)> {
        let loaded = match self.places.get(symbol) {
            Some(&place) => self.part(place)?,
            None => self.whole()?,
        };
        // SAFETY: the functions are kept with the loader, which never drops a module.
        unsafe {
            let prepared = loaded
                .prepared
                .as_ref()
                .and_then(|(module, symbols)| module.function(symbols.get(symbol)?).ok());
            let plain = loaded.plain.function(symbol)?;
            let functions = Functions { plain, prepared, _owner: Box::new(self.clone()) };
            Ok((functions, loaded.plain.clone()))
        }
    }

    /// The module that holds the kernels' copy of a variable. It may compile too.
    pub fn module_with(&self, variable: &str) -> Result<Arc<Module>> {
        let reaches =
            |kernel| self.outline.variables_of(kernel).iter().any(|it| it.symbol == variable);
        let loaded = match self.places.iter().find(|(kernel, _)| reaches(kernel)) {
            Some((_, &place)) => self.part(place)?,
            None => self.whole()?,
        };
        Ok(loaded.plain.clone())
    }

    fn whole(&self) -> Result<Arc<Loaded>> {
        fill(&self.whole, || Loaded::new(&self.context, &self.text, self.programmatic))
    }

    fn part(&self, place: usize) -> Result<Arc<Loaded>> {
        fill(&self.parts[place], || {
            let members = self.places.iter().filter(|(_, other)| **other == place);
            let text = self.cut(members.map(|(symbol, _)| symbol.as_str()));
            match Loaded::new(&self.context, &text, self.programmatic) {
                // If the fault is the user's, this also gives it the line number that it has there.
                Err(error) if error.fault == Fault::Compile => self.whole(),
                outcome => outcome,
            }
        })
    }
}

fn fill(slot: &Slot, load: impl FnOnce() -> Result<Arc<Loaded>>) -> Result<Arc<Loaded>> {
    let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
    match &*slot {
        Some(loaded) => Ok(loaded.clone()),
        None => Ok(slot.insert(load()?).clone()),
    }
}

/// The modules of one text.
struct Loaded {
    /// Holds the kernels as they were written.
    plain: Arc<Module>,
    /// The module with the prepared kernels, and their symbols there by their original ones.
    prepared: Option<(Arc<Module>, HashMap<String, String>)>,
}

impl Loaded {
    fn new(context: &Arc<Context>, text: &str, programmatic: bool) -> Result<Arc<Self>> {
        let load = |text| Module::from_ptx(context, text).map(Arc::new);
        let rewritten = programmatic.then(|| make_programmatic(&Ptx::parse(text)?)).flatten();
        let prepared = rewritten.as_ref().and_then(|new| {
            let symbols = new.kernels.iter().map(|old| (old.to_string(), new.symbol(old)));
            Some((load(&new.text).ok()?, symbols.collect()))
        });
        let plain = match (&prepared, &rewritten) {
            (Some((module, _)), Some(new)) if new.has_originals => module.clone(),
            _ => load(text)?,
        };
        Ok(Arc::new(Self { plain, prepared }))
    }
}
