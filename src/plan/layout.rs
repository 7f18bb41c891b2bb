//! Flattening: every command of a graph and its children as one list of items, and every key as a
//! slot.
//!
//! Items are in program order, and an item's contents directly follow it. A child, or a group that
//! needs more than one node, is an `Open` item, its contents, and a `Close` item. All alternatives
//! of such a group are in the list, each under a predicate that holds while it is selected, so no
//! commit changes a layout. A loop or branch is one `Control` item followed by its bodies, each a
//! block.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{NONE, Values};
use crate::error::{Result, ensure, error};
use crate::ir::{
    Env, Key, KeyKind, Kind, Operand, Overrides, Snapshot, Spec, Structure, SubRange, Temporary,
    Value, node_name,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Leaf,
    Open,
    Close,
    Control,
}

/// One entry of the flattened graph.
pub(crate) struct Item {
    pub spec: Arc<Spec>,
    pub role: Role,
    /// Whether a commit can change the item: it has a key or a predicate.
    pub mutable: bool,
    pub instance: u32,
    /// The node of its instance's graph that the item is, or is nested in.
    pub node: u32,
    pub block: u32,
    /// The index one past the item's contents and its `Close` item.
    pub end: u32,
    /// The innermost predicate that the item is under, or `NONE`.
    predicate: u32,
}

impl Item {
    /// Identifies the items among which a `disjoint` promise holds: those of one instance and one
    /// block.
    pub fn family(&self) -> (u32, u32) {
        (self.instance, self.block)
    }
}

/// One use of a graph: the root, or one embedding of a child.
struct Instance {
    structure: Arc<Structure>,
    /// The `Open` item that embeds the instance; `NONE` for the root.
    opener: u32,
    /// By key id: the slot that the key means in this instance, and the sub-range that it is bound
    /// to.
    links: FxHashMap<u64, (u32, SubRange)>,
}

/// The place of one value in [`Values`]. A key has several slots if instances give it different
/// values.
pub(crate) struct Slot {
    /// The items that read the slot through a key or a predicate, in ascending order.
    pub users: Vec<u32>,
    /// For a temporary, the block of the instance that owns it; otherwise `NONE`.
    pub block: u32,
    /// Whether no commit can set it.
    pub is_fixed: bool,
}

/// A body of a loop or branch, or the top level.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    /// The `Control` item of the loop or branch; `NONE` for the top level.
    pub owner: u32,
    /// Which of the owner's bodies this is.
    pub index: u32,
    pub depth: u32,
}

/// Holds while the group selection in `slot` equals `index` and the enclosing predicate `outer`
/// holds.
struct Predicate {
    slot: u32,
    index: usize,
    outer: u32,
}

#[derive(Default)]
pub(crate) struct Layout {
    pub items: Vec<Item>,
    pub slots: Vec<Slot>,
    pub blocks: Vec<Block>,
    /// By key id, the slots that an update of the key sets.
    pub settable: FxHashMap<u64, SmallVec<[u32; 1]>>,
    instances: Vec<Instance>,
    predicates: Vec<Predicate>,
}

/// Looks keys up as one instance sees them.
pub(crate) struct InstanceEnv<'a> {
    links: &'a FxHashMap<u64, (u32, SubRange)>,
    values: &'a Values,
}

impl Env for InstanceEnv<'_> {
    #[inline]
    fn lookup<'a>(&'a self, key: &'a Key) -> (&'a Value, SubRange) {
        match self.links.get(&key.id) {
            Some(&(slot, sub_range)) => (&self.values[slot], sub_range),
            None => (&key.initial, SubRange::default()),
        }
    }
}

impl Layout {
    /// `enclosing` names the graphs, around this one, whose temporaries it may use.
    pub fn new(graph: &Snapshot, enclosing: &[u64]) -> Result<(Self, Values)> {
        graph.structure.size.check()?;
        let mut flattener = Flattener { enclosing, ..Flattener::default() };
        flattener.layout.items.reserve(graph.structure.size.nodes as usize);
        flattener.layout.blocks.push(Block { owner: NONE, index: 0, depth: 0 });
        let top = Place { instance: 0, node: 0, block: 0, predicate: NONE };
        flattener.graph(graph, None, top, NONE)?;
        Ok((flattener.layout, flattener.values))
    }

    pub fn root(&self) -> &Arc<Structure> {
        &self.instances[0].structure
    }

    /// The graph of each instance, the root first.
    pub fn structures(&self) -> impl Iterator<Item = &Structure> {
        self.instances.iter().map(|instance| &*instance.structure)
    }

    #[inline]
    pub fn env<'a>(&'a self, item: &Item, values: &'a Values) -> InstanceEnv<'a> {
        InstanceEnv { links: &self.instances[item.instance as usize].links, values }
    }

    /// The slot behind one of an item's operands.
    pub fn slot_of(&self, item: &Item, operand: &Operand) -> Option<u32> {
        self.instances[item.instance as usize].links.get(&operand.key()?.id).map(|(slot, _)| *slot)
    }

    /// Whether the item is in the selected alternative of every group around it.
    #[inline]
    pub fn is_active(&self, item: &Item, values: &Values) -> bool {
        let mut predicates =
            std::iter::successors(self.predicates.get(item.predicate as usize), |predicate| {
                self.predicates.get(predicate.outer as usize)
            });
        predicates.all(|predicate| values[predicate.slot].index() == predicate.index)
    }

    /// The items in `start..end` that are not nested in another item of that range.
    pub fn outermost(&self, start: u32, end: u32) -> impl Iterator<Item = u32> + '_ {
        let within = move |index: u32| (index < end).then_some(index);
        std::iter::successors(within(start), move |&index| within(self.items[index as usize].end))
    }

    /// Names an item by its path of node numbers: `node 2/0 (copy)` is the first node of node 2.
    pub fn name(&self, index: u32) -> String {
        let Some(item) = self.items.get(index as usize) else { return "a join".to_owned() };
        let outer =
            |item: &&Item| self.items.get(self.instances[item.instance as usize].opener as usize);
        let first = |item: &Item| self.instances[item.instance as usize].structure.first_number;
        let number = |item: &Item| (first(item) + item.node).to_string();
        let mut path: Vec<_> = std::iter::successors(Some(item), outer).map(number).collect();
        path.reverse();
        let node = &self.instances[item.instance as usize].structure.nodes[item.node as usize];
        // An alternative or a body may have a label of its own.
        let own = item.spec.label.as_deref().filter(|_| !Arc::ptr_eq(&item.spec, &node.spec));
        node_name(path.join("/"), own.or(node.label.as_deref()), &item.spec)
    }

    /// The item of `block` that is or contains item `index`; `None` if the item is outside the
    /// block.
    pub fn lift(&self, mut index: u32, block: u32) -> Option<u32> {
        loop {
            let own = self.items.get(index as usize)?.block;
            if own == block {
                return Some(index);
            }
            index = self.blocks[own as usize].owner;
        }
    }
}

#[derive(Clone, Copy)]
struct Place {
    instance: u32,
    node: u32,
    block: u32,
    predicate: u32,
}

/// An instance that is being flattened.
struct Frame<'a> {
    instance: u32,
    block: u32,
    values: &'a Overrides,
    bindings: Option<&'a FxHashMap<u64, Operand>>,
    /// The keys of `bindings` that a command has read.
    bound: FxHashSet<u64>,
}

/// Where a slot's first value comes from. Uses of a key with the same origin share a slot.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Origin {
    /// The key's own initial value.
    Key,
    /// A value that was set on the graph of this instance.
    Graph(u32),
    /// A fixed value that this instance binds, or a temporary that it owns. No update can set it.
    Binding(u32),
}

#[derive(Default)]
struct Flattener<'a> {
    layout: Layout,
    values: Values,
    slots: FxHashMap<(u64, Origin), u32>,
    frames: Vec<Frame<'a>>,
    enclosing: &'a [u64],
}

impl<'a> Flattener<'a> {
    fn graph(
        &mut self,
        graph: &'a Snapshot,
        bindings: Option<&'a FxHashMap<u64, Operand>>,
        place: Place,
        opener: u32,
    ) -> Result<()> {
        let instance = self.layout.instances.len() as u32;
        self.layout.instances.push(Instance {
            structure: graph.structure.clone(),
            opener,
            links: FxHashMap::default(),
        });
        self.frames.push(Frame {
            instance,
            block: place.block,
            values: &graph.values,
            bindings,
            bound: FxHashSet::default(),
        });
        for (node, it) in (0..).zip(&graph.structure.nodes) {
            self.command(&it.spec, Place { instance, node, ..place })?;
        }
        let bound = self.frames.pop().map(|frame| frame.bound).unwrap_or_default();
        let all_used = bindings.is_none_or(|bindings| bindings.len() == bound.len());
        ensure!(
            all_used,
            InvalidArgument,
            "a parameter or group is bound that the child graph does not use"
        );
        Ok(())
    }

    fn push(
        &mut self,
        spec: &Arc<Spec>,
        role: Role,
        Place { instance, node, block, predicate }: Place,
    ) -> u32 {
        let index = self.layout.items.len() as u32;
        self.layout.items.push(Item {
            spec: spec.clone(),
            role,
            mutable: false,
            instance,
            node,
            block,
            end: index + 1,
            predicate,
        });
        index
    }

    fn command(&mut self, spec: &'a Arc<Spec>, place: Place) -> Result<()> {
        let role = match spec.kind {
            Kind::Control { .. } => Role::Control,
            _ if spec.is_composite() => Role::Open,
            _ => Role::Leaf,
        };
        let index = self.push(spec, role, place);
        self.connect(index, spec, place).map_err(|error| error.at(self.layout.name(index)))?;
        match &spec.kind {
            Kind::Child { graph, bindings } => {
                self.graph(graph, Some(bindings), place, index)
                    .map_err(|error| error.at(self.layout.name(index)))?;
            }
            Kind::Group { key, alternatives, single: false } => {
                let slot = self.link(self.frames.len() - 1, key)?.0;
                for (index, alternative) in alternatives.iter().enumerate() {
                    let predicate = self.layout.predicates.len() as u32;
                    self.layout.predicates.push(Predicate { slot, index, outer: place.predicate });
                    self.command(alternative, Place { predicate, ..place })?;
                }
            }
            Kind::Control { bodies, .. } => {
                let depth = self.layout.blocks[place.block as usize].depth + 1;
                for (body, spec) in (0..).zip(bodies) {
                    let block = self.layout.blocks.len() as u32;
                    self.layout.blocks.push(Block { owner: index, index: body, depth });
                    self.command(spec, Place { block, ..place })?;
                }
            }
            _ => return Ok(()),
        }
        if role == Role::Open {
            self.push(spec, Role::Close, place);
        }
        self.layout.items[index as usize].end = self.layout.items.len() as u32;
        Ok(())
    }

    /// Makes an item a user of the slots behind its keys and its predicates.
    fn connect(&mut self, index: u32, spec: &'a Spec, place: Place) -> Result<()> {
        let mut keys: SmallVec<[&Arc<Key>; 8]> = SmallVec::new();
        spec.keys(&mut |key| keys.push(key));
        if keys.is_empty() && place.predicate == NONE {
            return Ok(());
        }
        let mut slots: SmallVec<[u32; 8]> = SmallVec::new();
        for key in keys {
            slots.push(self.link(self.frames.len() - 1, key)?.0);
        }
        let Layout { items, predicates, slots: all, .. } = &mut self.layout;
        let predicate = |index: u32| predicates.get(index as usize);
        slots.extend(
            std::iter::successors(predicate(place.predicate), |inner| predicate(inner.outer))
                .map(|predicate| predicate.slot),
        );
        for slot in slots {
            let users = &mut all[slot as usize].users;
            if users.last() != Some(&index) {
                users.push(index);
            }
        }
        items[index as usize].mutable = true;
        Ok(())
    }

    /// The slot behind a key, as the instance of frame `level` sees it.
    fn link(&mut self, level: usize, key: &'a Key) -> Result<(u32, SubRange)> {
        let instance = self.frames[level].instance as usize;
        if let Some(link) = self.layout.instances[instance].links.get(&key.id) {
            return Ok(*link);
        }
        let link = match key.kind {
            KeyKind::Temporary(owner) => (self.temporary(level, key, owner)?, SubRange::default()),
            _ => self.search(level, key)?,
        };
        self.layout.instances[instance].links.insert(key.id, link);
        Ok(link)
    }

    /// Resolves a key by walking the frames outwards to the first binding of it. If there is none,
    /// the outermost graph that has set the key gives the value, or else the key's initial value
    /// does.
    fn search(&mut self, level: usize, key: &'a Key) -> Result<(u32, SubRange)> {
        let (mut origin, mut value) = (Origin::Key, &key.initial);
        for level in (0..=level).rev() {
            let frame = &mut self.frames[level];
            if let Some(own) = frame.values.0.get(&key.id) {
                (origin, value) = (Origin::Graph(frame.instance), own);
            }
            let Some(binding) = frame.bindings.and_then(|bindings| bindings.get(&key.id)) else {
                continue;
            };
            frame.bound.insert(key.id);
            match binding {
                Operand::Fixed(Value::Invalid(error)) => return Err(error.clone()),
                Operand::Fixed(fixed) => (origin, value) = (Origin::Binding(frame.instance), fixed),
                Operand::Key(outer, sub_range) => {
                    let (slot, outer_range) = self.link(level - 1, outer)?;
                    return Ok((slot, outer_range.then(*sub_range)?));
                }
            }
            break;
        }
        Ok((self.slot(key, origin, NONE, || value.clone()), SubRange::default()))
    }

    /// The slot of a temporary. Each instance of the owning graph gets a temporary of its own.
    fn temporary(&mut self, level: usize, key: &Key, owner: u64) -> Result<u32> {
        let owns = |frame: &&Frame<'_>| {
            self.layout.instances[frame.instance as usize].structure.id == owner
        };
        let frame = self.frames[..=level].iter().rev().find(owns);
        let frame = frame.or_else(|| self.enclosing.contains(&owner).then(|| &self.frames[0]));
        let frame = frame.ok_or_else(|| {
            error!(InvalidArgument, "a temporary is used outside the graph that owns it")
        })?;
        let (instance, block) = (frame.instance, frame.block);
        Ok(self.slot(key, Origin::Binding(instance), block, || match &key.initial {
            Value::Temporary(first) if instance > 0 => Temporary::value(first.bytes, None),
            first => first.clone(),
        }))
    }

    fn slot(
        &mut self,
        key: &Key,
        origin: Origin,
        block: u32,
        value: impl FnOnce() -> Value,
    ) -> u32 {
        *self.slots.entry((key.id, origin)).or_insert_with(|| {
            let slot = self.layout.slots.len() as u32;
            let is_fixed = matches!(origin, Origin::Binding(_));
            self.layout.slots.push(Slot { users: Vec::new(), block, is_fixed });
            self.values.push(value());
            if !is_fixed {
                self.layout.settable.entry(key.id).or_default().push(slot);
            }
            slot
        })
    }
}
