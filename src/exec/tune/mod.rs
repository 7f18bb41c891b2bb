//! Tuning: times the user's step under different tables of kernels, and keeps the fastest.
//!
//! This file connects the [search](self::search) to an executable. Each switch is a commit of its
//! own, so the step and other threads may update and submit in between. Everything runs on the
//! caller's thread, and the step, the callback and the compiler run under no lock. However tuning
//! ends, the executable has either its first table or one that was measured to be faster.

mod report;
mod search;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use cmdgraph_adapter::Recipe;
use rustc_hash::FxHashMap;

pub use self::report::Tuning;
use self::search::{Bench, Way, search};
use super::Executable;
use crate::error::{ErrorKind, Result, ensure};
use crate::lower::{
    Compiled, KernelChoice, KernelTable, Kinds, MAX_KINDS, VariantCache, Version, address,
    compile_all, recipes, why_not_compiled,
};

/// The most idle native graphs that are kept for the choices that tuning returns to.
const SCRATCH_GRAPHS: usize = 32;

/// An executable while it is being tuned. Dropping this gives it the table to keep.
struct Session<'a> {
    executable: &'a Executable,
    keep: Option<Arc<KernelTable>>,
    scratch: VariantCache,
}

impl Session<'_> {
    fn switch(&mut self, table: Option<&Arc<KernelTable>>) -> Result<()> {
        self.executable.change(|state| state.switch_table(table, &mut self.scratch))
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        if crate::sync::is_forked() {
            return;
        }
        // After a failure here, the executable still has a table that gives the right results.
        if let Err(error) = self.switch(self.keep.clone().as_ref()) {
            tracing::warn!(%error, "tuning could not restore its first choices");
        }
        if let Some(state) = &mut *self.executable.state.lock() {
            state.is_tuning = false;
        }
    }
}

struct Tuner<'a> {
    session: Session<'a>,
    began: Instant,
    /// The kinds that the launches have now, with the choices that they began with.
    start: KernelTable,
    /// By kind and recipe; `None` if the kernel could not be compiled.
    compiled: FxHashMap<(usize, Recipe), Option<Arc<Compiled>>>,
    step: &'a mut dyn FnMut() -> Result<()>,
    progress: &'a mut dyn FnMut(&Tuning),
    has_stepped: bool,
    has_updated: bool,
}

impl Executable {
    pub fn tune(
        &self,
        budget: Duration,
        step: &mut dyn FnMut() -> Result<()>,
        progress: &mut dyn FnMut(&Tuning),
    ) -> Result<Tuning> {
        let _span = tracing::info_span!("tune").entered();
        let began = Instant::now();
        let version = self.change(|state| {
            ensure!(!state.is_tuning, InvalidState, "the executable is being tuned already");
            state.is_tuning = true;
            Ok(state.lowered.version.clone())
        })?;
        let (keep, scratch) = (version.table().cloned(), VariantCache::new(SCRATCH_GRAPHS));
        let session = Session { executable: self, keep, scratch };
        let start = current_table(&version);
        let ways = ways(&version, &start)?;
        // The step may rebind buffers, which this version would keep alive.
        drop(version);

        let known = start.choices.iter().enumerate().filter_map(|(kind, choice)| {
            choice.compiled().map(|it| ((kind, it.recipe), Some(it.clone())))
        });
        let compiled = known.collect();
        let mut tuner = Tuner {
            session,
            began,
            start,
            compiled,
            step,
            progress,
            has_stepped: false,
            has_updated: false,
        };
        let (setting, tuning) = search(&mut tuner, &ways, budget)?;
        let table = tuner.table(&setting);
        tuner.session.switch(table.as_ref())?;
        tuner.session.keep = table;
        self.with(|state| {
            state.tuning = Some(tuning.clone());
            Ok(tuning)
        })
    }
}

/// A table of the kinds that the launches have now, in which each runs as it does in `version`.
/// The kinds that an update has left keep their choices, in case another returns to them.
fn current_table(version: &Version) -> KernelTable {
    let mut kinds =
        Kinds::new(version.plan.finder(&version.values), version.plan.native_segments());
    let untuned = KernelChoice::General("tuning found nothing faster".into());
    let mut choices = vec![untuned; kinds.list.len()];
    let Some(old) = version.table() else {
        return KernelTable { kinds: Arc::new(kinds), choices, compile_time: Duration::ZERO };
    };
    for (kind, choice) in kinds.list.iter().zip(&mut choices) {
        old.find(&kind.key()).inspect(|found| *choice = old.choices[*found].clone());
    }
    let chosen = old.kinds.list.iter().zip(&old.choices).filter(|(_, it)| !it.is_general());
    let left = chosen.filter(|(kind, _)| kinds.add(kind)).take(MAX_KINDS);
    choices.extend(left.map(|(_, choice)| choice.clone()));
    KernelTable { kinds: Arc::new(kinds), choices, compile_time: old.compile_time }
}

/// The ways to try for each of the commonest kinds. A kind with only one way has none to try.
fn ways(version: &Version, table: &KernelTable) -> Result<Vec<Vec<Way>>> {
    let engine = &version.plan.engine;
    let may_compile = why_not_compiled(engine, &version.plan.options).is_none();
    let kinds = table.kinds.list.iter().take(MAX_KINDS).take_while(|kind| kind.launches > 0);
    let mut all = Vec::new();
    for kind in kinds {
        let recipes = if may_compile { recipes(engine, kind)?.ok() } else { None };
        let mut ways: Vec<_> = recipes.into_iter().flatten().map(Way::Specialized).collect();
        if kind.is_overlapped || !ways.is_empty() {
            ways.push(Way::General);
        }
        ways.extend(kind.is_overlapped.then_some(Way::Serial));
        all.push(ways);
    }
    Ok(all)
}

impl Tuner<'_> {
    fn choice(&self, kind: usize, way: Way) -> Option<KernelChoice> {
        Some(match way {
            Way::Start => self.start.choices[kind].clone(),
            Way::General => KernelChoice::General("tuned".into()),
            Way::Serial => KernelChoice::Serial,
            Way::Specialized(recipe) => {
                KernelChoice::Specialized(self.compiled.get(&(kind, recipe))?.clone()?)
            }
        })
    }

    /// The table of a setting. For the start, that is the executable's own, or none.
    fn table(&self, setting: &[Way]) -> Option<Arc<KernelTable>> {
        if setting.iter().all(|way| *way == Way::Start) {
            return self.session.keep.clone();
        }
        let mut choices = self.start.choices.clone();
        for (kind, way) in setting.iter().enumerate() {
            self.choice(kind, *way).into_iter().for_each(|choice| choices[kind] = choice);
        }
        let KernelTable { kinds, compile_time, .. } = &self.start;
        Some(Arc::new(KernelTable { kinds: kinds.clone(), choices, compile_time: *compile_time }))
    }
}

impl Bench for Tuner<'_> {
    fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    fn prepare(&mut self, kinds: &[usize], way: Way, time: Duration) -> Result<()> {
        let Way::Specialized(recipe) = way else { return Ok(()) };
        let keys = kinds.iter().map(|kind| (*kind, recipe));
        let missing: Vec<_> = keys.filter(|key| !self.compiled.contains_key(key)).collect();
        let jobs: Vec<_> =
            missing.iter().map(|it| (&self.start.kinds.list[it.0], recipe)).collect();
        let began = Instant::now();
        let results = compile_all(&self.session.executable.engine, &jobs, time)?;
        self.start.compile_time += began.elapsed();
        self.compiled.extend(missing.into_iter().zip(results.into_iter().map(Result::ok)));
        Ok(())
    }

    fn identity(&self, kind: usize, way: Way) -> Option<usize> {
        // No kernel has the address 0 or 1.
        self.choice(kind, way).map(|choice| match choice.compiled() {
            Some(compiled) => address(&compiled.specialized.kernel),
            None => usize::from(choice.is_serial()),
        })
    }

    fn switch(&mut self, setting: &[Way]) -> Result<bool> {
        match self.session.switch(self.table(setting).as_ref()) {
            Err(error) if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Strict) => {
                Ok(false)
            }
            result => result.map(|()| true),
        }
    }

    fn step(&mut self) -> Result<Duration> {
        let latest = || {
            self.session
                .executable
                .with(|state| Ok((state.last_run.clone(), Arc::downgrade(&state.lowered.version))))
        };
        let ((earlier, old), began) = (latest()?, Instant::now());
        (self.step)()?;
        let (run, new) = latest()?;
        self.has_updated |= !old.ptr_eq(&new);
        let own = run.filter(|job| earlier.is_none_or(|it| !Arc::ptr_eq(&it, job)));
        ensure!(
            own.is_some() || self.has_stepped,
            InvalidArgument,
            "the step did not submit this executable"
        );
        self.has_stepped = true;
        own.map_or(Ok(()), |job| job.wait(None))?;
        Ok(began.elapsed())
    }

    fn step_updates(&self) -> bool {
        self.has_updated
    }

    fn report(&mut self, progress: &Tuning) {
        (self.progress)(progress);
    }
}
