//! Makes the [`Graph`] of a surveyed CUDA graph: node by node, or else whole.
//!
//! A launch declares every block that its addresses point into, and an opaque one also the captured
//! allocations that are live at it. So no temporary's storage is reused while a kernel may need it.
//! This runs on the importing thread.

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::Arc;

use cmdgraph_adapter::MemoryKind;
use cmdgraph_cuda::cudarc::driver::sys::CUgraph;
use cmdgraph_cuda::import::{
    Address, Analysis, Block, Command as Captured, Described, KernelNode, Place, Survey,
};
use cmdgraph_cuda::{ForeignGraph, append_graph};
use rustc_hash::FxHashSet;

use super::Importer;
use super::memory::Memory;
use super::transfer::{self, slice_decl};
use crate::error::Result;
use crate::extent::Mode;
use crate::ir::{
    ArgDecl, Call, ClosureArg, DeclaredKernel, Extras, ImportNotes, Kind, LaunchSpec, NativeBody,
    Operand, RangeOperand, Value,
};
use crate::sync::unique_id;
use crate::{Command, ErrorKind, Graph, NdRange};

/// The largest allocation whose contents are offered to the specialiser as likely.
const SMALL_TABLE: usize = 256;

/// Imports `raw`, which `survey` describes and `source` keeps alive.
pub(super) fn graph(
    importer: &Importer,
    mut memory: Memory<'_>,
    survey: &Survey<'_>,
    twin: Option<&Described>,
    raw: CUgraph,
    source: Arc<dyn Any + Send + Sync>,
) -> Result<Graph> {
    super::refuse_foreign_frees(survey.described(), "the graph")?;
    let reason = match survey.analyze(twin, &memory.named) {
        Err(reason) => reason,
        Ok(analysis) => match node_by_node(importer, &mut memory, survey, &analysis) {
            Ok((graph, opaque_kernels)) => {
                graph.set_import(ImportNotes { kept_whole: None, opaque_kernels, _source: source });
                return Ok(graph);
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::DeviceLost | ErrorKind::OutOfMemory) =>
            {
                return Err(error);
            }
            Err(error) => error.to_string(),
        },
    };
    let graph = Graph::new(&importer.device);
    let command = whole(&memory, survey, ForeignGraph::new(raw as usize, Box::new(source.clone())));
    graph.add_imported(command.label("captured graph, kept whole"), 1, &[])?;
    let opaque_kernels = Vec::new();
    graph.set_import(ImportNotes { kept_whole: Some(reason), opaque_kernels, _source: source });
    Ok(graph)
}

/// The graph as one command, which is declared to write all that its nodes are seen to name.
fn whole(memory: &Memory<'_>, survey: &Survey<'_>, graph: ForeignGraph) -> Command {
    let (mut blocks, mut seen) = (survey.blocks(&memory.named), FxHashSet::default());
    blocks.retain(|block| seen.insert(*block));
    let args: Vec<_> = blocks.into_iter().map(|block| memory.as_captured(block)).collect();
    let decls = vec![slice_decl(Mode::Write, 1); args.len()].into();
    // SAFETY: the importer's caller vouches for the graph, and the library for the stream.
    let body: Arc<NativeBody> =
        Arc::new(move |target, _: &[ClosureArg]| Ok(unsafe { append_graph(target, &graph) }?));
    Command::of(Kind::Native(Call { id: unique_id(), decls, args, body }))
}

/// The graph, and its opaque kernels with their reasons.
fn node_by_node(
    importer: &Importer,
    memory: &mut Memory<'_>,
    survey: &Survey<'_>,
    analysis: &Analysis<'_>,
) -> Result<(Graph, Vec<(String, String)>)> {
    let graph = Graph::new(&importer.device);
    memory.lay_out(&graph, analysis);
    let launches = Launches { importer, memory, survey, written: written(analysis) };
    let mut reasons = BTreeSet::new();
    for (position, command) in &analysis.commands {
        let command = match command {
            Captured::Empty => Command::empty(),
            &Captured::Copy { dst, src, rect } => {
                transfer::copy(importer, memory, [dst, src], rect)
            }
            &Captured::Fill(dst, rows) => transfer::fill(importer, memory, dst, rows),
            Captured::Launch { kernel, addresses, opaque, stray } => {
                let launch = launches.launch(kernel, addresses, opaque.as_deref())?;
                let launch = Command::of(Kind::Launch(launch));
                match stray.clone().or_else(|| survey.why_opaque(kernel)) {
                    Some(reason) => {
                        let label = format!("opaque: {reason}");
                        reasons.insert((kernel.symbol.to_string(), reason));
                        launch.label(&label)
                    }
                    None => launch,
                }
            }
        };
        graph.add_imported(command, position.chain as u32 + 1, &position.after)?;
    }
    // This comes last, because the graph could not run whole after it.
    if analysis.allocations.iter().any(|(allocation, _)| allocation.outlives) {
        let allocated = importer.device.0.check(survey.allocate());
        allocated.map_err(|error| error.about("making the allocations that outlive it"))?;
    }
    Ok((graph, reasons.into_iter().collect()))
}

/// The blocks that some command declares as written.
fn written(analysis: &Analysis<'_>) -> FxHashSet<Block> {
    let mut blocks = FxHashSet::default();
    for (_, command) in &analysis.commands {
        match command {
            Captured::Empty => {}
            Captured::Copy { dst, .. } | Captured::Fill(dst, _) => blocks.extend([dst.block]),
            Captured::Launch { addresses, .. } => {
                blocks.extend(addresses.iter().filter(|it| it.is_written).map(|it| it.place.block));
            }
        }
    }
    blocks
}

struct Launches<'a> {
    importer: &'a Importer,
    memory: &'a Memory<'a>,
    survey: &'a Survey<'a>,
    written: FxHashSet<Block>,
}

impl Launches<'_> {
    /// `opaque` has the captured allocations that the launch may use beside its `addresses`.
    fn launch(
        &self,
        node: &KernelNode,
        addresses: &[Address],
        opaque: Option<&[usize]>,
    ) -> Result<LaunchSpec> {
        let (engine, memory) = (&self.importer.device.0, self.memory);
        let plain = |bytes: &Vec<u8>| {
            (ArgDecl::Value(bytes.len()), Operand::Fixed(Value::Bytes(bytes[..].into())))
        };
        let mut args: Vec<_> = node.arguments.iter().map(plain).collect();
        let (mut extras, mut splices) = (Extras::default(), Vec::new());
        for &Address { parameter, offset, place, is_written, or_end_of } in addresses {
            let mode = if is_written { Mode::Write } else { Mode::Read };
            let (block, len) = (place.block, memory.len(place.block));
            extras.touches.extend(or_end_of.map(|it| (memory.whole(Block::Captured(it)), mode)));
            // A slice cannot stand for the end of a block, since an empty one is passed as null.
            if node.arguments[parameter].len() == size_of::<u64>() && place.offset < len {
                let decl = slice_decl(mode, memory.alignment(block, place.offset));
                args[parameter] = (decl, memory.slice(block, place.offset..len));
                let before = (place.offset > 0).then(|| memory.slice(block, 0..place.offset));
                extras.touches.extend(before.map(|slice| (slice, mode)));
                extras.likely.extend(self.likely(place).map(|bytes| (parameter, bytes)));
            } else {
                if let Operand::Fixed(Value::Bytes(bytes)) = &mut args[parameter].1 {
                    bytes[offset..][..8].copy_from_slice(&(place.offset as u64).to_le_bytes());
                }
                args.push((slice_decl(mode, memory.alignment(block, 0)), memory.whole(block)));
                splices.push((parameter, offset));
            }
        }
        // Reading is enough to keep a temporary alive, and the launch's place in its chain orders it.
        let live = opaque.into_iter().flatten().map(|index| memory.whole(Block::Captured(*index)));
        extras.touches.extend(live.map(|slice| (slice, Mode::Read)));
        extras.shared_bytes = Some(Operand::Fixed(Value::Local(node.shared_bytes as usize)));

        let kernel;
        (kernel, extras.cluster) = engine.check(self.survey.kernel(node, splices))?;
        let (decls, args): (Vec<_>, Vec<_>) = args.into_iter().unzip();
        let kernel = Arc::new(DeclaredKernel {
            engine: engine.clone(),
            kernel,
            args: decls.into(),
            checks: Vec::new(),
            opaque: opaque.is_some(),
            declares_writes: self.importer.direct_writes,
            may_lead: true,
            variables: Vec::new(),
        });
        let [grid, block] = [node.grid, node.block].map(|sizes| sizes.map(|size| size as usize));
        let launch =
            LaunchSpec::new(&kernel, RangeOperand::Fixed(NdRange::groups(grid, block)), args);
        Ok(LaunchSpec { extras: Some(extras.into()), cooperative: node.cooperative, ..launch })
    }

    /// The bytes from `place` on, if it is in a small table that the graph only reads.
    fn likely(&self, place: Place) -> Option<Arc<[u8]>> {
        let Block::Foreign(table) = place.block else { return None };
        let is_table = table.bytes <= SMALL_TABLE
            && table.kind == MemoryKind::Device
            && !self.written.contains(&place.block);
        Some(is_table.then(|| self.survey.contents(&table))??.get(place.offset..)?.into())
    }
}
