//! Fitting a generated step to the state that it meets, so that any list of steps can run.
//!
//! What is left can be wrong in three ways, all of which depend on parameters and must be refused
//! with nothing changed: a slice out of bounds, a copy onto itself, and a task on device memory.

use std::collections::BTreeSet;

use super::disjoint::Claims;
use super::walk::Walk;
use super::{Closed, KeyId, Model, Slots, Values};
use crate::program::*;

/// The most commands that one run of a child or a group may carry out. Graphs that embed each other
/// would otherwise grow exponentially.
const HEAVIEST: usize = 150;

fn weight_of(nodes: &[Closed]) -> usize {
    nodes.iter().map(|Closed(command, slots)| weight(command, slots)).sum()
}

fn weight(command: &Command, slots: &Slots) -> usize {
    let parts: usize = command.parts().iter().map(|part| weight(part, slots)).sum();
    1 + match *command {
        Command::Group(group) => weight_of(&slots.groups[group].1),
        Command::Child(target, _) => slots.graph(target).map_or(0, |it| weight_of(&it.nodes)),
        Command::Repeat { .. } | Command::While { .. } => 3 * parts,
        Command::Twice(_) => 2 * parts,
        _ => parts,
    }
}

/// The keys that can be set or bound from outside.
fn keys_of(nodes: &[Closed]) -> BTreeSet<KeyId> {
    nodes.iter().flat_map(|Closed(command, slots)| keys(command, slots)).collect()
}

fn keys(command: &Command, slots: &Slots) -> BTreeSet<KeyId> {
    let (mut own, mut inner) = (command.parameters(), BTreeSet::new());
    if let Command::Linked(group, _) = *command {
        own.push(Key::Group(group));
    }
    match *command {
        Command::Group(group) => {
            own.push(Key::Group(group));
            inner = keys_of(&slots.groups[group].1);
        }
        Command::Child(target, ref binds) => {
            inner = keys_of(&slots.graph(target).expect("the command is fitted").nodes);
            inner.retain(|key| binds.iter().all(|bind| slots.id(bind.key()) != *key));
            own.extend(binds.iter().filter_map(|bind| match *bind {
                Bind::Value(_) => None,
                Bind::Number(_, outer) => Some(Key::Number(outer)),
                Bind::Window(_, place) => place.parameter(),
            }));
        }
        _ => inner.extend(command.parts().iter().flat_map(|part| keys(part, slots))),
    }
    inner.extend(own.into_iter().map(|key| slots.id(key)));
    inner
}

/// `blocks` counts those around the place.
fn fit_place(place: &mut Place, blocks: usize) {
    if let Base::Temporary(up) = place.0 {
        place.0 = if blocks == 0 { Base::Buffer(up) } else { Base::Temporary(up % blocks) };
    }
}

impl Model {
    /// None if the step has nothing to act on.
    pub fn fit(&mut self, step: &Step) -> Option<Step> {
        let mut step = step.clone();
        match &mut step {
            Step::Submit { command, .. } => self.fit_command(command, 0, &mut Claims::default()),
            Step::Scope { commands, .. } | Step::CommandBuffer { commands, .. } => {
                self.fit_commands(commands, 0, &mut Claims::default());
            }
            Step::Add { graph, commands, .. } => {
                let mut claims = self.claims[*graph];
                self.fit_commands(commands, 0, &mut claims);
                self.claims[*graph] = claims;
            }
            Step::NewGroup(_, commands) => {
                self.fit_commands(commands, 0, &mut { Claims::NONE_LEFT })
            }
            Step::UpdateKernel(executable, _) => {
                self.slots.executables[*executable].as_ref().filter(|it| it.is_command_buffer)?;
            }
            Step::Run { executable, .. } | Step::UpdateFrom { executable, .. } => {
                self.slots.executables[*executable].as_ref()?;
            }
            Step::Update(target, sets) => {
                let used = keys_of(&self.slots.graph(*target)?.nodes);
                // A graph takes values for commands that are still to come.
                let is_early = |key| match key {
                    Key::Group(group) if self.slots.groups[group].1.is_empty() => false,
                    _ => matches!(target, Target::Graph(_)),
                };
                sets.retain(|set| is_early(set.key()) || used.contains(&self.slots.id(set.key())));
                sets.iter_mut().for_each(|set| self.fit_selection(set));
            }
            _ => {}
        }
        Some(step)
    }

    fn fit_selection(&self, set: &mut Set) {
        if let Set::Number(Key::Group(group), index) = set {
            *index %= self.slots.groups[*group].1.len() as u32;
        }
    }

    fn fit_binds(&self, target: Target, binds: &mut Vec<Bind>, blocks: usize) {
        let mut used = self.slots.graph(target).map(|it| keys_of(&it.nodes)).unwrap_or_default();
        binds.retain(|bind| used.remove(&self.slots.id(bind.key())));
        for bind in binds {
            match bind {
                Bind::Value(set) => self.fit_selection(set),
                Bind::Window(_, place) => fit_place(place, blocks),
                Bind::Number(..) => {}
            }
        }
    }

    fn fit_commands(&mut self, commands: &mut [Command], blocks: usize, claims: &mut Claims) {
        commands.iter_mut().for_each(|command| self.fit_command(command, blocks, claims));
    }

    /// `claims` are those of the graph that the command is added to.
    fn fit_command(&mut self, command: &mut Command, blocks: usize, claims: &mut Claims) {
        match command {
            Command::Empty
            | Command::Marker
            | Command::Wait(_)
            | Command::Indirect(..)
            | Command::FillBytes(..)
            | Command::FillWindow { .. } => {}
            Command::Shard { cells, cell, disjoint, .. } => {
                fit_place(cells, blocks);
                *disjoint &= claims.claim(cells, cell, &self.slots);
            }
            Command::Staged { dst, src, .. } => {
                std::iter::once(dst).chain(src).for_each(|place| fit_place(place, blocks));
            }
            Command::Advance { cells: place, .. }
            | Command::Narrow { cells: place, .. }
            | Command::Pair { cells: place, .. }
            | Command::Native { cells: place, .. }
            | Command::Hint(place, _)
            | Command::Fill { dst: place, .. }
            | Command::FillPattern { dst: place, .. }
            | Command::WriteTile { dst: place, .. }
            | Command::Write { dst: place, .. } => fit_place(place, blocks),
            Command::Mix { dst, src, .. } => {
                [dst, src].into_iter().for_each(|place| fit_place(place, blocks));
            }
            Command::Copy { dst, src, len } => {
                [&mut *dst, src].into_iter().for_each(|place| fit_place(place, blocks));
                if dst.0 == src.0 && dst.1.abs_diff(src.1) < *len {
                    *command =
                        Command::Mix { dst: *dst, src: *src, len: *len, by: Number::Fixed(0) };
                }
            }
            Command::CopyTile { dst, src, tile } => {
                [&mut *dst, src].into_iter().for_each(|place| fit_place(place, blocks));
                if dst.0 == src.0 && tile.overlaps(dst.1, src.1) {
                    *command =
                        Command::Mix { dst: *dst, src: *src, len: SPAN, by: Number::Fixed(0) };
                }
            }
            Command::Read { src, id, .. } | Command::ReadTile { src, id, .. } => {
                fit_place(src, blocks);
                self.readbacks += 1;
                *id = self.readbacks;
            }
            Command::Task { cells: Place(base, _), .. } => {
                if matches!(base, Base::Buffer(0) | Base::Temporary(_)) {
                    *base = Base::Buffer(1);
                }
            }
            Command::Group(group) => {
                if !(1..=HEAVIEST).contains(&weight_of(&self.slots.groups[*group].1)) {
                    *command = Command::Empty;
                }
            }
            Command::Linked(group, alternatives) => match self.slots.groups[*group].1.len() {
                0 => *command = Command::Empty,
                count => {
                    alternatives.resize(count, Command::Empty);
                    self.fit_commands(alternatives, blocks, claims);
                }
            },
            Command::Twice(body) => self.fit_command(body, blocks, &mut { Claims::NONE_LEFT }),
            Command::Child(target, binds) => {
                self.fit_binds(*target, binds, blocks);
                if self.slots.graph(*target).is_none_or(|it| weight_of(&it.nodes) > HEAVIEST) {
                    *command = Command::Empty;
                }
            }
            Command::Block(_, body) => {
                self.fit_commands(body, blocks + 1, &mut Claims::default());
                body.retain(|command| self.can_be_added(command, blocks + 1));
            }
            Command::Repeat { body, .. } => self.fit_command(body, blocks, claims),
            Command::While { flag, body, .. } => {
                fit_place(flag, blocks);
                self.fit_command(body, blocks, claims);
            }
            Command::If { flag, then, otherwise } => {
                fit_place(flag, blocks);
                std::iter::once(then)
                    .chain(otherwise)
                    .for_each(|it| self.fit_command(it, blocks, claims));
            }
            Command::Switch { index, cases } => {
                fit_place(index, blocks);
                self.fit_commands(cases, blocks, claims);
            }
        }
        let is_graph = matches!(command, Command::Pair { .. } | Command::Twice(_));
        if is_graph && !self.can_be_added(command, blocks) {
            *command = Command::Empty;
        }
    }

    /// A graph that a command makes for itself, as a block does, has the first value of each key.
    fn can_be_added(&mut self, command: &Command, blocks: usize) -> bool {
        let nested = (0..blocks).fold(command.clone(), |inner, _| Command::Block(0, vec![inner]));
        let node = [self.close(&nested)];
        Walk::is_valid(&mut self.memory, &node, &Values::new())
    }
}
