//! Ordering two launches by each of the means that do not look at their memory.

use cmdgraph::{Command, Graph, Queue, Result};

use crate::program::Link;

/// Adds both commands to `graph`, so that `link` alone puts `second` after `first`.
pub fn add_pair(
    graph: &Graph,
    [first, second]: [Command; 2],
    link: Link,
    [queue, other]: &[Queue; 2],
) -> Result<()> {
    match link {
        Link::AddAfter => graph.add_after(second, &[graph.add(first)?]).map(drop),
        Link::AfterLeaves => {
            graph.add(first).and_then(|_| graph.add_after_leaves(second)).map(drop)
        }
        Link::BackwardEdge => {
            let older = graph.add(second)?;
            graph.make_edge(graph.add(first)?, older)
        }
        Link::ThroughEmptyNode => {
            let between = graph.add_after(Command::empty(), &[graph.add(first)?])?;
            graph.make_edge(between, graph.add(second)?)
        }
        Link::RecordedEvent => {
            queue.record(graph, |_| queue.submit_after(second, &[&queue.submit(first)?]).map(drop))
        }
        Link::JoiningQueue => {
            queue.record(graph, |_| other.submit_after(second, &[&queue.submit(first)?]).map(drop))
        }
        Link::RecordedBarrier => queue.record(graph, |_| {
            queue.submit(first)?;
            queue.barrier(&[])?;
            queue.submit(second).map(drop)
        }),
    }
}
