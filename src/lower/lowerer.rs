//! Takes a layout to a runnable [`Version`]: orders and schedules it, places its temporaries, and
//! gives each segment a native graph. This is the slow part of finalize, and of an update that
//! plans again, and runs on the thread that called either.
//!
//! If the driver refuses a segment, the native commands that it cannot capture are taken out of the
//! segments, then loops and branches, then all native commands, and as a last resort the segment is
//! replayed. Reused native graphs are patched last, so an earlier failure leaves them as they were.

use std::collections::BTreeMap;
use std::sync::Arc;

use cmdgraph_adapter::{Capabilities, MemoryKind, Op, Patch};

use super::Resolver;
use super::captures::{Captures, capture};
use super::pool::ReusePool;
use super::version::{Plan, Version};
use super::{Assignment, KernelSource};
use super::{BoundSegment, SegmentVariants, UpdatePolicy, Variant, apply_all};
use super::{FinalizeOptions, Lowering, Profiling, UpdateReport};
use crate::engine::{Engine, Region, Reservation, count};
use crate::error::{Error, ErrorKind, Result, ensure, error};
use crate::ir::{Kind, Snapshot, Temporary, Value};
use crate::plan::{
    FactFinder, Item, Layout, NativeSupport, Optimizations, Order, PartitionKind, Placement,
    Schedule, Users, Values, sorted_set,
};

/// The number of runs in flight for which an executable reserves signals and staging memory.
pub(crate) const RUNS_READY: usize = 16;
/// The most driver calls in a run that the submitting thread issues itself; longer runs go to a
/// worker.
const SHORT_RUN: usize = 8;

/// An executable's current version, with what only updates need.
pub(crate) struct Lowered {
    pub version: Arc<Version>,
    pub order: Order,
    /// By segment; `None` for a segment that is replayed.
    pub variants: Vec<Option<SegmentVariants>>,
    pub placement: Placement,
    pub storage: Option<Region>,
    _signals: Reservation,
}

impl Lowered {
    /// Builds the index from slots to their users.
    pub fn users(&self) -> Users {
        let Plan { layout, schedule, .. } = &*self.version.plan;
        Users::new(layout, schedule, |segment| self.variants[segment as usize].is_some())
    }
}

pub(crate) struct Lowerer<'a> {
    pub engine: &'a Arc<Engine>,
    pub options: &'a Arc<FinalizeOptions>,
    pub policy: UpdatePolicy,
    /// Existing native graphs that may be patched instead of building new ones; `None` if there is
    /// no cache.
    pub pool: Option<&'a ReusePool<'a>>,
    /// The previous plan's storage for temporaries, which is kept if it is large enough.
    pub storage: Option<&'a Region>,
    /// Whether building a native graph counts as a rebuild.
    pub is_update: bool,
    pub kernels: KernelSource<'a>,
}

/// What is kept out of native graphs: everything, loops and branches, or native commands. Each
/// `Some` holds the reason, for `explain` and for strict errors.
#[derive(Default)]
struct Exclusions {
    graphs: Option<String>,
    control: Option<String>,
    native_commands: Option<String>,
    /// By item, the native commands that cannot be captured.
    uncaptured: BTreeMap<u32, String>,
    /// By item, so that scheduling again does not call a closure again.
    captures: Captures,
    was_refused: bool,
}

impl Exclusions {
    /// Excludes each native command among a segment's `ops` that cannot be captured, and returns
    /// whether there was one.
    fn add_uncaptured(&mut self, bound: &BoundSegment<'_>, ops: &[Op]) -> Result<bool> {
        let before = self.uncaptured.len();
        for (item, op) in bound.segment.items.iter().zip(ops) {
            match capture(bound.engine, op) {
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    self.uncaptured.insert(*item, format!("the driver refused: {error}"));
                }
                result => drop(result?),
            }
        }
        Ok(self.uncaptured.len() > before)
    }
}

/// Each segment's variant with the patches that it still needs, or why it is replayed.
type Natives = Vec<Result<(Variant, Vec<Patch>), String>>;

impl Lowerer<'_> {
    /// Plans and lowers `layout`. After an error, runs on the pool's graphs still get their old
    /// commands.
    pub fn lower(
        &self,
        layout: &Arc<Layout>,
        mut values: Values,
    ) -> Result<(Lowered, UpdateReport)> {
        let engine = self.engine;
        let order = Order::new(layout, &values, self.options.optimizations)?;
        let placement =
            Placement::new(layout, &order, &values, engine.info.limits.handle_alignment)?;
        let storage = self.storage(&placement)?;
        storage.iter().for_each(|storage| place_temporaries(&placement, storage, &mut values));
        // The caller may hold a lock, so it has validated the items with kernel checks already.
        let unchecked = |item: &Item| item.mutable && !item.spec.has_checks();
        for (index, _) in (0..).zip(&layout.items).filter(|(_, item)| unchecked(item)) {
            layout.validate_item(engine, index, &values)?;
        }

        let mut exclusions = self.exclusions();
        let finder = FactFinder { layout, values: &values, limits: &engine.info.limits };
        let mut table = None;
        let (schedule, kernels, natives, report) = loop {
            let refused: Vec<_> = exclusions.uncaptured.keys().copied().collect();
            let mut schedule = Schedule::new(layout, &order, self.support(&exclusions), &refused);
            if table.is_none() && exclusions.graphs.is_none() {
                table = self.kernels.table(engine, self.options, finder, &schedule.segments)?;
            }
            let kernels = table.as_ref().map(|it| Assignment::apply(it, finder, &mut schedule));
            let mut report = UpdateReport::unchanged();
            if let Some(natives) =
                self.natives(finder, &schedule, kernels.as_ref(), &mut exclusions, &mut report)?
            {
                break (schedule, kernels, natives, report);
            }
        };
        let plan = self.plan(layout, schedule, &natives, exclusions);
        if self.options.strict {
            self.refuse_fallbacks(&plan)?;
        }
        let signals = self.make_ready(&plan, &values)?;

        let patch_sets: Vec<_> = natives
            .iter()
            .flatten()
            .map(|(variant, patches)| variant.patch_set(patches, self.policy))
            .collect();
        let mut revisions = apply_all(engine, &patch_sets)?.into_iter();
        let revisions = natives
            .iter()
            .map(|native| native.as_ref().ok().and_then(|_| revisions.next()))
            .collect();
        let variants = natives.into_iter().map(|native| {
            native.ok().map(|(variant, _)| SegmentVariants::new(variant, self.options.variants))
        });
        let version =
            Arc::new(Version { plan: Arc::new(plan), values, natives: revisions, kernels });
        let variants = variants.collect();
        Ok((Lowered { version, order, variants, placement, storage, _signals: signals }, report))
    }

    fn storage(&self, placement: &Placement) -> Result<Option<Region>> {
        let needed = placement.bytes;
        if let Some(region) = &self.options.arena {
            self.engine.owns(&region.allocation.engine, "the arena")?;
            ensure!(
                needed <= region.bytes,
                Limit,
                "the temporaries need {needed} bytes, and the arena has {}",
                region.bytes
            );
            return Ok(Some(region.part(0, needed)));
        }
        match self.storage {
            _ if placement.is_empty() => Ok(None),
            Some(storage) if needed <= storage.bytes => Ok(Some(storage.clone())),
            _ => self.engine.allocate(MemoryKind::Device, needed, None).map(Some),
        }
    }

    fn exclusions(&self) -> Exclusions {
        let (engine, options) = (self.engine, self.options);
        let replay_reason = engine.info.replay_reason.as_deref();
        let graphs = match options.lowering {
            Lowering::Replay => Some("replay was asked for"),
            _ if options.profiling == Profiling::Nodes => Some("each node is timed"),
            _ if !engine.can(Capabilities::GRAPHS) => {
                replay_reason.or(Some("the driver has no graphs"))
            }
            Lowering::Auto if !options.strict => replay_reason,
            _ => None,
        };
        let lacks = |capability, what: &str| {
            (!engine.can(capability)).then(|| format!("the driver's graphs cannot hold {what}"))
        };
        Exclusions {
            control: graphs
                .map(str::to_owned)
                .or_else(|| lacks(Capabilities::GRAPH_CONTROL, "loops and branches")),
            native_commands: lacks(Capabilities::GRAPH_NATIVE_COMMANDS, "native commands")
                .filter(|_| graphs.is_none()),
            graphs: graphs.map(str::to_owned),
            ..Exclusions::default()
        }
    }

    fn support(&self, exclusions: &Exclusions) -> NativeSupport {
        let replays = exclusions.graphs.is_some();
        let programmatic = self.options.optimizations.contains(Optimizations::PROGRAMMATIC_EDGES);
        NativeSupport {
            uploads: replays || self.engine.can(Capabilities::GRAPH_UPLOADS),
            native_commands: exclusions.native_commands.is_none(),
            control: exclusions.control.is_none(),
            programmatic: !replays
                && programmatic
                && self.engine.can(Capabilities::PROGRAMMATIC_EDGES),
        }
    }

    /// Finds or builds a native graph for each segment. Returns `None` if the driver refused a
    /// segment and `exclusions` has grown, in which case the caller must schedule again.
    fn natives(
        &self,
        FactFinder { layout, values, .. }: FactFinder<'_>,
        schedule: &Schedule,
        kernels: Option<&Arc<Assignment>>,
        exclusions: &mut Exclusions,
        report: &mut UpdateReport,
    ) -> Result<Option<Natives>> {
        let Self { engine, options, .. } = *self;
        let mut pool = self.pool.cloned().unwrap_or_default();
        let mut natives = Vec::new();
        for (index, segment) in (0..).zip(&schedule.segments) {
            if let Some(reason) = &exclusions.graphs {
                report.replayed_nodes += segment.items.len();
                natives.push(Err(reason.clone()));
                continue;
            }
            let kernels = Assignment::of(kernels, index);
            let bound = BoundSegment { engine, options, layout, segment, values, kernels };
            let mut resolve = || -> Result<Vec<Op>> {
                let mut ops = bound.ops()?;
                let items = segment.items.iter().zip(&mut ops);
                items.for_each(|(item, op)| exclusions.captures.share(*item, op));
                Ok(ops)
            };
            let refusal = match self.native(index, &bound, resolve()?, &mut pool, report) {
                Err(error) if error.kind() == ErrorKind::Unsupported && !options.strict => {
                    format!("the driver refused: {error}")
                }
                result => {
                    natives.push(Ok(result?));
                    continue;
                }
            };
            let ops = resolve()?;
            exclusions.was_refused = true;
            if exclusions.add_uncaptured(&bound, &ops)? {
                return Ok(None);
            }
            // A loop or branch is the likelier cause, so it is excluded first. Native commands may
            // then stay in the native graphs.
            if segment.count(layout, |kind| matches!(kind, Kind::Control { .. })) > 0 {
                exclusions.control = Some(refusal);
            } else if segment.count(layout, |kind| matches!(kind, Kind::Native(_))) > 0 {
                exclusions.native_commands = Some(refusal);
            } else {
                report.replayed_nodes += segment.items.len();
                natives.push(Err(refusal));
                continue;
            }
            return Ok(None);
        }
        Ok(Some(natives))
    }

    fn native(
        &self,
        segment: u32,
        bound: &BoundSegment<'_>,
        ops: Vec<Op>,
        pool: &mut ReusePool<'_>,
        report: &mut UpdateReport,
    ) -> Result<(Variant, Vec<Patch>)> {
        let counters = &self.engine.counters;
        let taken = pool.take(segment, bound, &ops, self.policy);
        let reason = match taken.map_err(|error| self.refused(error))? {
            Ok((variant, patches)) => {
                count(&counters.cache_hits, usize::from(!self.is_update));
                report.patched_nodes += patches.len();
                return Ok((variant.with_ops(ops), patches));
            }
            Err(reason) => reason,
        };
        ensure!(
            !(self.is_update && self.options.strict),
            Strict,
            "the update needs a rebuild: {reason}"
        );
        count(&counters.cache_misses, usize::from(self.pool.is_some()));
        let variant = Variant::build(bound, ops).map_err(|error| self.refused(error))?;
        report.note_rebuild(reason);
        Ok((variant, Vec::new()))
    }

    /// In strict mode, makes the driver's refusal final.
    fn refused(&self, error: Error) -> Error {
        if error.kind() == ErrorKind::Unsupported && self.options.strict {
            return error!(Strict, "the driver refused the graph: {error}");
        }
        error
    }

    fn plan(
        &self,
        layout: &Arc<Layout>,
        schedule: Schedule,
        natives: &Natives,
        exclusions: Exclusions,
    ) -> Plan {
        let replayed: Vec<_> =
            natives.iter().map(|native| native.as_ref().err().cloned()).collect();
        let calls = |kind: PartitionKind| match kind {
            PartitionKind::Segment(index) if replayed[index as usize].is_some() => {
                schedule.segments[index as usize].items.len()
            }
            _ => 1,
        };
        let top = &schedule.blocks[0];
        let few_calls =
            top.list.iter().map(|partition| calls(partition.kind)).sum::<usize>() <= SHORT_RUN;
        let marker = |item: u32| match layout.items[item as usize].spec.kind {
            Kind::Marker(id) => Some(id),
            _ => None,
        };
        let markers = sorted_set(outside_items(&schedule).filter_map(marker));
        Plan {
            engine: self.engine.clone(),
            options: self.options.clone(),
            layout: layout.clone(),
            is_short: few_calls && !top.needs_host() && self.options.profiling != Profiling::Nodes,
            schedule: Arc::new(schedule),
            was_refused: exclusions.was_refused,
            replayed,
            control_reason: exclusions.control.unwrap_or_else(|| {
                "its body has a command that no native graph can hold".to_owned()
            }),
            native_reason: exclusions.native_commands.unwrap_or_default(),
            uncaptured: exclusions.uncaptured,
            markers,
        }
    }

    fn refuse_fallbacks(&self, plan: &Plan) -> Result<()> {
        if self.options.lowering == Lowering::Replay || self.options.profiling == Profiling::Nodes {
            return Ok(());
        }
        if let Some(reason) = plan.replayed.iter().flatten().next() {
            return Err(error!(Strict, "the graph would be replayed: {reason}"));
        }
        for item in outside_items(&plan.schedule) {
            let reason = match plan.layout.items[item as usize].spec.kind {
                Kind::Control { .. } => Some(&plan.control_reason),
                Kind::Native(_) => Some(plan.why_called(item)),
                _ => None,
            };
            if let Some(reason) = reason {
                return Err(error!(Strict, "it would stand outside the native graph: {reason}")
                    .at(plan.layout.name(item)));
            }
        }
        Ok(())
    }

    /// Sets signals and staging memory aside, so that the first runs in flight allocate nothing.
    fn make_ready(&self, plan: &Plan, values: &Values) -> Result<Reservation> {
        let mut results = Vec::new();
        for index in outside_items(&plan.schedule) {
            let item = &plan.layout.items[index as usize];
            if matches!(item.spec.kind, Kind::Read { .. }) && plan.layout.is_active(item, values) {
                let env = &plan.layout.env(item, values);
                let resolver = Resolver { engine: self.engine, env, validate: false };
                results.push(resolver.read_bytes(&item.spec)?);
            }
        }
        self.engine.stock_staging(&results, RUNS_READY)?;
        let top = &plan.schedule.blocks[0];
        let per_run = top.list.len().clamp(1, 2 * SHORT_RUN) + if top.needs_host() { 3 } else { 0 };
        self.engine.reclaiming(|| self.engine.signals.reserve(RUNS_READY * per_run))
    }
}

/// The items that are partitions of their own, outside any segment.
fn outside_items(schedule: &Schedule) -> impl Iterator<Item = u32> + '_ {
    schedule.blocks.iter().flat_map(|partitions| &partitions.list).filter_map(|partition| {
        match partition.kind {
            PartitionKind::Item(item, _) => Some(item),
            PartitionKind::Segment(_) => None,
        }
    })
}

/// Flattens a graph, and stages its payloads on `engine`. It runs the kernel checks of the items
/// that a commit can change, so the caller must hold no lock.
pub(crate) fn flatten(engine: &Arc<Engine>, graph: &Snapshot) -> Result<(Arc<Layout>, Values)> {
    let (layout, mut values) = Layout::new(graph, &[])?;
    for slot in 0..layout.slots.len() as u32 {
        values[slot].check_device(engine)?;
        values[slot].check_bound().map_err(|error| {
            layout.slots[slot as usize]
                .users
                .iter()
                .take(1)
                .fold(error, |error, user| error.at(layout.name(*user)))
        })?;
        if matches!(values[slot], Value::Payload(_)) {
            values.set(slot, values[slot].staged(engine)?);
        }
    }
    for (index, item) in (0..).zip(&layout.items) {
        if item.mutable && item.spec.has_checks() {
            layout.validate_item(engine, index, &values)?;
        }
    }
    Ok((Arc::new(layout), values))
}

/// Flattens and lowers a graph for a new executable. Only a queue passes a `pool`, and nothing is
/// compiled for it, since loading a kernel may wait for the device.
pub(crate) fn first_lowering(
    engine: &Arc<Engine>,
    graph: &Snapshot,
    options: &FinalizeOptions,
    pool: Option<&[&Variant]>,
) -> Result<Lowered> {
    engine.alive()?;
    let options = Arc::new(options.in_environment()?);
    let (layout, values) = flatten(engine, graph)?;
    let pool = pool.map(|idle| ReusePool::new(&[], idle.iter().copied()));
    let (options, pool) = (&options, pool.as_ref());
    let kernels = if pool.is_some() { KernelSource::Keep(None) } else { KernelSource::Compile };
    let attempt = |policy| {
        let lowerer =
            Lowerer { engine, options, policy, pool, storage: None, is_update: false, kernels };
        lowerer.lower(&layout, values.clone())
    };
    UpdatePolicy::new(options, true).or_without_patches(attempt).map(|(lowered, _)| lowered)
}

/// Puts the temporaries in `storage`, which is at least as long as `placement` needs.
fn place_temporaries(placement: &Placement, storage: &Region, values: &mut Values) {
    for &(slot, offset) in &placement.offsets {
        if let Value::Temporary(temporary) = &values[slot] {
            let Temporary { id, bytes, .. } = **temporary;
            let place = Some(storage.part(offset, bytes));
            let placed = Temporary { id, bytes, place, unbound: None };
            values.set(slot, Value::Temporary(Arc::new(placed)));
        }
    }
}
