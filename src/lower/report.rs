//! The report of what an update did.
//!
//! Segments may take one update in different ways. The report counts each way, and
//! [`UpdateReport::method`] gives the costliest.

use std::borrow::Cow;
use std::fmt;

use super::Choice;

/// The costliest thing that an update had to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum UpdateMethod {
    /// No command that reaches the driver changed.
    Unchanged,
    /// The changed commands are issued at each run, so there was nothing to patch.
    Replayed,
    /// A native graph is patched in place: at once, or before its next run if it is busy.
    Patched,
    /// A cached native graph is used again.
    Reused,
    /// A native graph was recorded again.
    Rebuilt,
}

/// What [`Update::commit`](crate::Update::commit) did.
#[derive(Clone, Debug)]
pub struct UpdateReport {
    pub(crate) patched_nodes: usize,
    pub(crate) replayed_nodes: usize,
    pub(crate) reused_graphs: usize,
    pub(crate) replanned: bool,
    pub(crate) rebuilt_graphs: usize,
    pub(crate) reason: Option<Cow<'static, str>>,
}

impl UpdateReport {
    pub(crate) fn unchanged() -> Self {
        Self {
            patched_nodes: 0,
            replayed_nodes: 0,
            reused_graphs: 0,
            replanned: false,
            rebuilt_graphs: 0,
            reason: None,
        }
    }

    /// The costliest thing that it did.
    pub fn method(&self) -> UpdateMethod {
        let done = [
            (self.rebuilt_graphs, UpdateMethod::Rebuilt),
            (self.reused_graphs, UpdateMethod::Reused),
            (self.patched_nodes, UpdateMethod::Patched),
            (self.replayed_nodes, UpdateMethod::Replayed),
        ];
        done.into_iter()
            .find(|(count, _)| *count > 0)
            .map_or(UpdateMethod::Unchanged, |(_, method)| method)
    }

    /// The nodes that are patched in place.
    pub fn patched_nodes(&self) -> usize {
        self.patched_nodes
    }

    /// Whether a rebinding made a conflict that nothing ordered, so that the edges were inferred again.
    pub fn replanned(&self) -> bool {
        self.replanned
    }

    /// Why a native graph was recorded again, if one was.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }

    pub(crate) fn note(&mut self, choice: &Choice) {
        match choice {
            Choice::Patch(patches) => self.patched_nodes += patches.len(),
            Choice::Build { reason, .. } => self.note_rebuild(reason),
            Choice::Reuse { patches, .. } => {
                self.reused_graphs += 1;
                self.patched_nodes += patches.len();
            }
        }
    }

    pub(crate) fn note_rebuild(&mut self, reason: &'static str) {
        self.rebuilt_graphs += 1;
        self.reason.get_or_insert(reason.into());
    }

    /// Gives `cause` as the reason for the rebuilds, if there were any.
    pub(crate) fn because(self, cause: String) -> Self {
        Self { reason: self.reason.map(|_| cause.into()), ..self }
    }
}

impl fmt::Display for UpdateReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.replanned {
            f.write_str("planned again; ")?;
        }
        match self.method() {
            UpdateMethod::Unchanged => f.write_str("nothing changed"),
            UpdateMethod::Replayed => f.write_str("replayed with the new values"),
            UpdateMethod::Patched => write!(f, "patched {} node(s)", self.patched_nodes),
            UpdateMethod::Reused => {
                write!(f, "reused a cached variant and patched {} node(s)", self.patched_nodes)
            }
            UpdateMethod::Rebuilt => write!(
                f,
                "rebuilt {} native graph(s): {}",
                self.rebuilt_graphs,
                self.reason().unwrap_or_default()
            ),
        }
    }
}
