//! Works around driver faults in the bodies of loops and branches.
//!
//! A body that is too short is padded with empty kernels, and the conditional nodes of one body are
//! put in sequence. Both only add ordering, so results do not change. It runs on the thread that
//! finalizes or commits.

use std::collections::HashMap;

use cmdgraph_adapter::{Control, GraphDesc, NodeDesc, Op, Result};
use cudarc::driver::sys::CUgraphNode;

use super::build::Builder;
use super::control::Conditional;
use super::patcher::NodeKind;
use crate::kernel::Edges;

/// The fewest kernels that run one after another in a loop's turn, before its test.
///
/// On driver 580, a loop whose body is only its test loses the device within a few hundred launches
/// if other loops run beside it, in any stream. One kernel before the test is enough on an H100,
/// though not with a programmatic edge between them. Since time seems to matter, the second is a
/// margin.
const SHORTEST_TURN: u32 = 2;
/// The fewest kernels in a branch. Drivers before CUDA 12.8 are reported to hang on an empty one.
const SHORTEST_BRANCH: u32 = 1;

impl Builder<'_> {
    /// Within a body, conditional nodes run one after another. On driver 580, a launch can hang if
    /// two of them have no path between them there. Outside a body they may overlap.
    pub fn add_control(
        &mut self,
        desc: &NodeDesc<'_>,
        control: &Control,
    ) -> Result<(CUgraphNode, NodeKind)> {
        let graph = self.cursor.graph;
        if let Some(&latest) = self.latest_conditional.get(&graph)
            && !self.cursor.follows(latest)
        {
            self.cursor.follow(latest, false);
        }
        let (node, conditional) =
            Conditional::add(self.gpu, &mut self.cursor, &mut self.scratch, control)?;
        if desc.parent.is_some() {
            self.latest_conditional.insert(graph, node);
        }
        self.conditionals.push(conditional);
        Ok((node, NodeKind::Control(self.conditionals.len() as u32 - 1)))
    }

    /// Pads each body that is too short, and ends a loop's with the test for the next turn, behind
    /// all of the body's leaves.
    pub fn close_bodies(&mut self, desc: &GraphDesc<'_>) -> Result<()> {
        let mut is_leaf = vec![true; desc.nodes.len()];
        for edge in desc.nodes.iter().flat_map(|node| node.edges) {
            is_leaf[edge.from as usize] = false;
        }
        let depths = self.depths(desc);
        let mut leaves = HashMap::<_, Vec<usize>>::new();
        for (index, node) in desc.nodes.iter().enumerate().filter(|(index, _)| is_leaf[*index]) {
            node.parent.into_iter().for_each(|body| leaves.entry(body).or_default().push(index));
        }
        for (index, op) in (0..).zip(desc.ops) {
            let (Op::Control(control), Some(which)) = (op, self.conditional(index)) else {
                continue;
            };
            let is_loop = self.conditionals[which].is_loop();
            for (body, graph) in (0..).zip(self.conditionals[which].bodies.clone()) {
                let leaves = leaves.remove(&(index, body)).unwrap_or_default();
                self.cursor.start(graph);
                leaves.iter().for_each(|leaf| self.follow(desc, *leaf, false));
                let depth = leaves.iter().map(|leaf| depths[*leaf]).max().unwrap_or(0);
                for _ in depth..if is_loop { SHORTEST_TURN } else { SHORTEST_BRANCH } {
                    let (padding, _) = self.add_kernels(&Op::Nothing, Edges::Full)?;
                    self.cursor.advance(padding);
                }
                if is_loop {
                    let conditional = &mut self.conditionals[which];
                    conditional.add_test(&self.cursor, &mut self.scratch, control.condition)?;
                }
            }
        }
        Ok(())
    }

    /// For each node, how many kernels are sure to run on the longest path that ends with it.
    fn depths(&self, desc: &GraphDesc<'_>) -> Vec<u32> {
        let mut depths: Vec<u32> = Vec::with_capacity(desc.nodes.len());
        for (node, kind) in desc.nodes.iter().zip(&self.kinds) {
            let before = node.edges.iter().map(|edge| depths[edge.from as usize]).max();
            let own =
                matches!(kind, NodeKind::Kernel { .. } | NodeKind::LongFill | NodeKind::Control(_));
            depths.push(before.unwrap_or(0) + u32::from(own));
        }
        depths
    }
}
