//! Cuts a capture's edges into chains, each like the work of one in-order queue.
//!
//! The chains and the edges between them order exactly the commands that the capture orders, also
//! through nodes that become no command. This is pure data.

/// Where a command stands among the others.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// It follows every earlier command of this chain.
    pub chain: usize,
    /// The commands of other chains that it follows.
    pub after: Vec<usize>,
}

#[derive(Default)]
pub(super) struct Chains {
    /// For each node so far, the commands that its successors follow.
    exits: Vec<Vec<usize>>,
    /// The chain of each command.
    chains: Vec<usize>,
    /// The last command of each chain.
    tails: Vec<usize>,
}

impl Chains {
    /// Takes the next node, which becomes no command.
    pub fn skip(&mut self, after: &[usize]) {
        self.exits.push(self.commands_of(after));
    }

    /// Takes the next node, which becomes the next command.
    pub fn push(&mut self, after: &[usize]) -> Position {
        self.exits.push(vec![self.chains.len()]);
        self.place(self.commands_of(after))
    }

    /// Adds a further command for the node that was just pushed.
    pub fn extend(&mut self) -> Position {
        let earlier = self.exits.pop().unwrap_or_default();
        self.exits.push(vec![self.chains.len()]);
        self.place(earlier)
    }

    /// Adds a command that follows all others.
    pub fn push_last(&mut self) -> Position {
        self.place(self.tails.clone())
    }

    /// The last command of each chain among those that `nodes` stand for.
    fn commands_of(&self, nodes: &[usize]) -> Vec<usize> {
        let mut commands: Vec<_> = nodes.iter().flat_map(|it| &self.exits[*it]).copied().collect();
        commands.sort_unstable_by_key(|it| (self.chains[*it], std::cmp::Reverse(*it)));
        commands.dedup_by_key(|it| self.chains[*it]);
        commands
    }

    fn place(&mut self, mut after: Vec<usize>) -> Position {
        let command = self.chains.len();
        let chain = match after.iter().position(|it| self.tails[self.chains[*it]] == *it) {
            Some(at) => self.chains[after.remove(at)],
            None => {
                self.tails.push(command);
                self.tails.len() - 1
            }
        };
        self.tails[chain] = command;
        self.chains.push(chain);
        Position { chain, after }
    }
}
