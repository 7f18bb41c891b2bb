//! Tells what each kernel of a module can reach, and cuts the module down to some of its kernels.
//!
//! An outline borrows nothing, so a program keeps it and parses its text only once. Where the
//! address of a function or of a global is handed on, any kernel is taken to reach everything.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::address::{Flow, Use};
use super::item::{Item, Kind, Variable, is_texture, items};
use super::{Ptx, Token};

/// The items of a module, and which of them name which.
pub struct Outline {
    nodes: Vec<Node>,
    /// Each kernel's index in `nodes`, by symbol.
    entries: HashMap<String, usize>,
    /// Whether a kernel may reach an item without naming it, through a pointer.
    is_entangled: bool,
    /// Whether its target has the `debug` option, which needs every debug section.
    is_debug: bool,
    /// The node that declares `vprintf`.
    printf: Option<usize>,
}

/// A variable in global or constant memory that is not the compiler's own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ModuleVariable {
    /// Its symbol.
    pub symbol: String,
    /// Whether it is in constant memory.
    pub is_constant: bool,
    /// Whether the kernels in question may write it.
    pub is_written: bool,
}

struct Node {
    kind: Kind,
    /// The symbols that it declares, unless it is a definition.
    names: Vec<String>,
    /// The globals that its code may write.
    writes: Vec<usize>,
    bytes: Range<usize>,
    /// The nodes whose symbols it names.
    mentions: Vec<usize>,
    /// Whether it is, or declares, memory that may change while kernels run.
    is_writable: bool,
}

impl Node {
    /// Whether two copies of it would differ from one.
    fn has_identity(&self) -> bool {
        self.is_writable || matches!(self.kind, Kind::Variable(kind) if kind != Variable::Private)
    }
}

impl Outline {
    /// `None` if the module is not understood; the caller then loads it whole, and trusts no kernel
    /// to stay within its arguments.
    pub fn new(ptx: &Ptx<'_>) -> Option<Self> {
        Some(Self::of(ptx, &items(ptx)?))
    }

    pub(super) fn of(ptx: &Ptx<'_>, items: &[Item<'_>]) -> Self {
        let node = |item: &Item<'_>| Node {
            kind: item.kind,
            names: match item.kind {
                Kind::Definition(_) => Vec::new(),
                _ => item.names.iter().map(|name| name.text.to_owned()).collect(),
            },
            writes: Vec::new(),
            bytes: item.bytes(ptx),
            mentions: Vec::new(),
            is_writable: item.kind == Kind::Variable(Variable::Writable),
        };
        let symbols = Symbols::new(items);
        let mut outline = Self {
            nodes: items.iter().map(node).collect(),
            entries: HashMap::new(),
            is_entangled: false,
            is_debug: false,
            printf: symbols.items.get("vprintf").map(|declarations| declarations[0]),
        };
        for (index, item) in items.iter().enumerate() {
            match item.kind {
                Kind::Directive => {
                    let tokens = &ptx.tokens[item.tokens.clone()];
                    outline.is_debug |= tokens.iter().any(|token| token.text == "debug");
                }
                Kind::Section => {}
                _ => {
                    outline.link(ptx, items, index, &symbols);
                    outline.follow_addresses(ptx, items, index);
                }
            }
            if matches!(item.kind, Kind::Definition(which) if ptx.functions[which].is_entry) {
                outline.entries.insert(item.names[0].text.to_owned(), index);
            }
        }
        outline
    }

    /// Finds what the item at `index` names.
    fn link(&mut self, ptx: &Ptx<'_>, items: &[Item<'_>], index: usize, symbols: &Symbols<'_>) {
        let (item, node) = (&items[index], &mut self.nodes[index]);
        let tokens = &ptx.tokens[item.tokens.clone()];
        for (at, token) in tokens.iter().enumerate() {
            if token.text.starts_with('.') && matches!(item.kind, Kind::Definition(_)) {
                // A global that is declared inside a function is not followed.
                let is_global = (token.text == ".global" || token.text.starts_with(".global."))
                    && tokens[..at].last().is_none_or(|before| !before.text.ends_with(".ptr"));
                node.is_writable |= is_global || is_texture(token.text);
                self.is_entangled |= is_global;
            }
            let named = symbols.find(token);
            if named.is_empty() || item.names.iter().any(|name| name.start == token.start) {
                continue;
            }
            node.mentions.extend(named);
            let is_function = !matches!(items[named[0]].kind, Kind::Variable(_));
            self.is_entangled |=
                is_function && item.kind != Kind::Declaration && !ends_in_call(&tokens[..at]);
        }
        // A definition keeps its prototypes, and the other way round.
        node.mentions.extend(item.names.iter().flat_map(|name| symbols.find(name)));
        node.mentions.sort_unstable();
        node.mentions.dedup();
    }

    /// Finds what the item at `index` does to the globals that it names.
    fn follow_addresses(&mut self, ptx: &Ptx<'_>, items: &[Item<'_>], index: usize) {
        let is_global = |at: &usize| {
            matches!(items[*at].kind, Kind::Variable(Variable::Table | Variable::Writable))
                && !ptx.tokens[items[*at].tokens.clone()]
                    .iter()
                    .take(4)
                    .any(|it| is_texture(it.text))
        };
        let item = &items[index];
        let mut globals: Vec<_> =
            self.nodes[index].mentions.iter().copied().filter(is_global).collect();
        let flow = match item.kind {
            _ if globals.is_empty() => return,
            Kind::Definition(which) => {
                let function = &ptx.functions[which];
                Flow::new(ptx, function, &ptx.tokens[item.tokens.start..function.body.start])
            }
            _ => {
                // A variable names itself. Any other name in it is an address in its initialiser.
                let own = |token: &&Token<'_>| item.names.iter().any(|it| it.text == token.text);
                if ptx.tokens[item.tokens.clone()].iter().filter(own).count() == item.names.len() {
                    globals.retain(|global| *global != index);
                }
                None
            }
        };
        for global in globals {
            let uses = (items[global].names.iter())
                .map(|name| flow.as_ref().map_or(Use::Escape, |flow| flow.worst(name.text)));
            let worst = uses.max().unwrap_or(Use::Escape);
            self.nodes[global].is_writable |= worst >= Use::Write;
            self.nodes[index].writes.extend((worst >= Use::Write).then_some(global));
            self.is_entangled |= worst == Use::Escape;
        }
    }

    /// The indices of all that `kernels` name, directly or not, and of themselves.
    fn reach<'k>(&self, kernels: impl IntoIterator<Item = &'k str>) -> HashSet<usize> {
        let mut pending: Vec<_> =
            kernels.into_iter().filter_map(|symbol| self.entries.get(symbol).copied()).collect();
        let mut seen: HashSet<_> = pending.iter().copied().collect();
        while let Some(index) = pending.pop() {
            pending.extend(self.nodes[index].mentions.iter().filter(|next| seen.insert(**next)));
        }
        seen
    }

    /// The symbol of each kernel, in no order.
    pub fn symbols(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// Whether the symbol of some prototype starts with `prefix`.
    pub fn declares(&self, prefix: &str) -> bool {
        let prototypes = self.nodes.iter().filter(|node| node.kind == Kind::Declaration);
        prototypes.flat_map(|node| &node.names).any(|name| name.starts_with(prefix))
    }

    /// Every variable, in the order of the text.
    pub fn variables(&self) -> Vec<ModuleVariable> {
        self.variables_among(0..self.nodes.len(), |at| self.nodes[at].is_writable)
    }

    /// The variables that `kernel` can reach, in the order of the text.
    pub fn variables_of(&self, kernel: &str) -> Vec<ModuleVariable> {
        if self.is_entangled {
            return self.variables();
        }
        let mut reached = Vec::from_iter(self.reach([kernel]));
        reached.sort_unstable();
        let written: HashSet<_> = reached.iter().flat_map(|at| &self.nodes[*at].writes).collect();
        self.variables_among(reached.iter().copied(), |at| written.contains(&at))
    }

    fn variables_among(
        &self,
        nodes: impl Iterator<Item = usize>,
        is_written: impl Fn(usize) -> bool,
    ) -> Vec<ModuleVariable> {
        let mut found = Vec::new();
        for at in nodes {
            let Node { kind, names, .. } = &self.nodes[at];
            if matches!(kind, Kind::Variable(kind) if *kind != Variable::Private) {
                found.extend(names.iter().map(|symbol| ModuleVariable {
                    symbol: symbol.clone(),
                    is_constant: *kind == Kind::Variable(Variable::Constant),
                    is_written: is_written(at),
                }));
            }
        }
        found
    }

    /// The kernels that start opaque: all of them, if any can reach a texture, or a global that is not
    /// a constant table. In a module that uses a table, also those that print.
    ///
    /// That is more than each kernel's own code calls for. But an opaque kernel keeps its queue order
    /// and may use memory that it does not declare, and released programs may rely on both.
    pub fn opaque_kernels(&self) -> HashSet<&str> {
        let is_writable = |index: &usize| self.nodes[*index].is_writable;
        let is_table = |index: &usize| self.nodes[*index].kind == Kind::Variable(Variable::Table);
        let used = self.reach(self.symbols());
        let printf = self.printf.filter(|_| used.iter().any(is_table));
        if used.iter().any(is_writable) || (self.is_entangled && printf.is_some()) {
            return self.symbols().collect();
        }
        let prints = |symbol: &&str| printf.is_some_and(|it| self.reach([*symbol]).contains(&it));
        self.symbols().filter(prints).collect()
    }

    /// Whether `kernels` would do the same if they were loaded once more, in another module.
    pub fn can_stand_apart<'k>(&self, kernels: impl IntoIterator<Item = &'k str>) -> bool {
        !self.is_entangled && !self.reach(kernels).iter().any(|at| self.nodes[*at].has_identity())
    }

    /// The kernels, in the smallest sets that can each be loaded as a module. Kernels that share a
    /// variable in global or constant memory are in one set. The order is that of the text.
    pub fn parts(&self) -> Vec<Vec<&str>> {
        let mut symbols: Vec<_> = self.symbols().collect();
        symbols.sort_unstable_by_key(|symbol| self.entries[*symbol]);
        if self.is_entangled || self.is_debug {
            return vec![symbols];
        }
        // A union-find over the nodes, which joins each kernel to its variables.
        let mut leaders: Vec<_> = (0..self.nodes.len()).collect();
        let leader = |leaders: &mut [usize], mut at: usize| {
            while leaders[at] != at {
                leaders[at] = leaders[leaders[at]];
                at = leaders[at];
            }
            at
        };
        for symbol in &symbols {
            let own = leader(&mut leaders, self.entries[*symbol]);
            for shared in self.reach([*symbol]) {
                if self.nodes[shared].has_identity() {
                    let other = leader(&mut leaders, shared);
                    leaders[other] = own;
                }
            }
        }
        let (mut parts, mut places) = (Vec::<Vec<_>>::new(), HashMap::new());
        for symbol in symbols {
            let own = leader(&mut leaders, self.entries[symbol]);
            let place = *places.entry(own).or_insert_with(|| {
                parts.push(Vec::new());
                parts.len() - 1
            });
            parts[place].push(symbol);
        }
        parts
    }

    /// A module of `kernels` and all that they name, each as it stands in `text`, which is the text
    /// that was outlined. Line numbers for profilers stay, and other debug data goes. A debug build
    /// is returned whole.
    pub fn cut<'k>(&self, text: &str, kernels: impl IntoIterator<Item = &'k str>) -> String {
        if self.is_debug {
            return text.to_owned();
        }
        let reached = self.reach(kernels);
        (self.nodes.iter().enumerate())
            .filter(|(index, node)| node.kind == Kind::Directive || reached.contains(index))
            .flat_map(|(_, node)| [text.get(node.bytes.clone()).unwrap_or_default(), "\n"])
            .collect()
    }
}

/// Whether the operand that follows `before` is the function of a `call`.
pub(crate) fn ends_in_call(before: &[Token<'_>]) -> bool {
    let before = match before {
        [rest @ .., close, comma] if (close.text, comma.text) == (")", ",") => {
            &rest[..rest.iter().rposition(|token| token.text == "(").unwrap_or(0)]
        }
        _ => before,
    };
    before.last().is_some_and(|opcode| opcode.stem() == "call")
}

/// The items that declare each symbol.
struct Symbols<'a> {
    items: HashMap<&'a str, Vec<usize>>,
    /// Whether some symbol starts with each byte. It spares most tokens a look-up.
    starts: [bool; 256],
}

impl<'a> Symbols<'a> {
    fn new(items: &[Item<'a>]) -> Self {
        let mut symbols = Self { items: HashMap::new(), starts: [false; 256] };
        for (index, item) in items.iter().enumerate() {
            for name in &item.names {
                symbols.items.entry(name.stem()).or_default().push(index);
                symbols.starts[usize::from(name.text.as_bytes()[0])] = true;
            }
        }
        symbols
    }

    fn find(&self, token: &Token<'_>) -> &[usize] {
        if !self.starts[usize::from(token.text.as_bytes()[0])] {
            return &[];
        }
        // `v.x` names a vector, but `add.s32` does not name a kernel `add`.
        let is_symbol = token.text.len() <= token.stem().len() + ".x".len();
        self.items.get(token.stem()).filter(|_| is_symbol).map_or(&[], Vec::as_slice)
    }
}
