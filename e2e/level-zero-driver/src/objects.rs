//! All that the driver knows, under one lock, and the rules that hold for every kind of object.

use std::any::{Any, type_name};
use std::collections::BTreeMap;
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::calls::Heap;
use crate::report::{require, violation};
use crate::schedule::Schedule;

/// An object's handle. None is used twice, so a stale one is always recognised.
pub type Id = usize;

#[derive(Default)]
pub struct State {
    pub objects: Objects,
    pub heap: Heap,
    pub schedule: Schedule,
    /// The events that the host has yet to see, each with the immediate list that signals it.
    pub unseen: FxHashMap<Id, Id>,
    /// The immediate lists that hold the pattern of a fill, until they are found idle.
    pub untidy: FxHashSet<Id>,
}

static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);

/// Wakes the application's threads: an event fired, a queue ran dry or a context is gone.
pub static PROGRESS: Condvar = Condvar::new();

pub fn state() -> MutexGuard<'static, State> {
    STATE.lock().expect("a panic aborts")
}

struct Object {
    kind: &'static str,
    /// What must outlive it; a context has none.
    parent: Option<Id>,
    context: Id,
    children: usize,
    /// How many submitted commands still use it.
    pending: usize,
    body: Box<dyn Any + Send>,
}

#[derive(Default)]
pub struct Objects {
    live: FxHashMap<Id, Object>,
    created: usize,
}

fn kind<T>() -> &'static str {
    type_name::<T>().rsplit("::").next().unwrap_or_default()
}

impl Objects {
    pub fn create<T: Any + Send>(&mut self, parent: Option<Id>, body: T) -> Id {
        self.created += 1;
        let id = 0x1000 + self.created * 16;
        let context = parent.map_or(id, |parent| {
            let parent = self.object(parent);
            parent.children += 1;
            parent.context
        });
        let body = Box::new(body);
        let object = Object { kind: kind::<T>(), parent, context, children: 0, pending: 0, body };
        self.live.insert(id, object);
        id
    }

    fn object(&mut self, id: Id) -> &mut Object {
        self.live.get_mut(&id).unwrap_or_else(|| {
            violation("dead-handle", format_args!("{id:#x} was destroyed, or never existed"))
        })
    }

    pub fn get<T: Any>(&mut self, id: Id) -> &mut T {
        let Object { kind: found, body, .. } = self.object(id);
        body.downcast_mut().unwrap_or_else(|| {
            violation("bad-argument", format_args!("{id:#x} is a {found}, not a {}", kind::<T>()))
        })
    }

    pub fn destroy<T: Any>(&mut self, id: Id) -> T {
        self.get::<T>(id);
        let Object { kind, parent, children, pending, body, .. } =
            self.live.remove(&id).expect("it was just found");
        require!(pending == 0, "destroyed-in-use", "the device still uses the {kind} {id:#x}");
        require!(children == 0, "destroyed-early", "{children} objects of the {kind} are alive");
        if let Some(parent) = parent {
            self.object(parent).children -= 1;
        }
        *body.downcast().expect("its type was just checked")
    }

    pub fn require_same_context(&mut self, a: Id, b: Id) {
        let same = self.object(a).context == self.object(b).context;
        require!(same, "wrong-context", "{a:#x} and {b:#x} belong to different contexts");
    }

    pub fn parent(&mut self, id: Id) -> Option<Id> {
        self.object(id).parent
    }

    /// How many submitted commands still use the object.
    pub fn pending(&mut self, id: Id) -> &mut usize {
        &mut self.object(id).pending
    }

    pub fn is_empty(&self) -> bool {
        self.live.is_empty()
    }

    /// The number of live objects of each kind.
    pub fn census(&self) -> BTreeMap<&'static str, usize> {
        let mut counts = BTreeMap::new();
        for object in self.live.values() {
            *counts.entry(object.kind).or_default() += 1;
        }
        counts
    }
}
