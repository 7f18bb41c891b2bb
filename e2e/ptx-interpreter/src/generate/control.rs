//! Random statements, branches and loops. Only a loop changes its own counter, so every loop ends.

use super::{Writer, emit};

/// The deepest nest of loops.
const DEPTH: usize = 3;

impl Writer {
    pub fn statement(&mut self) {
        self.budget = self.budget.saturating_sub(1);
        match self.rng.u8(..40) {
            0..4 => self.arithmetic(),
            4..6 => self.probe(),
            6..8 => self.logic(),
            8 if !self.is_tame => self.floating(),
            9..18 => self.load(),
            18..21 => self.store(),
            21 => self.ordered_access(),
            22 => self.private_access(),
            23 | 24 if self.is_uniform => self.meeting(),
            25..30 if self.budget > 0 => self.branch(),
            30..35 if self.budget > 0 && self.counters.len() < DEPTH => self.repeat(),
            35..37 if !self.exits.is_empty() => {
                let (condition, at) = (self.condition(), self.rng.usize(..self.exits.len()));
                emit!(self, "@{condition} bra {}", self.exits[at]);
            }
            37 if self.one_in(2) => self.early_return(),
            _ => {
                // The smallest branch whose direction shows in the result.
                let (condition, after) = (self.condition(), self.fresh("L"));
                emit!(self, "@{condition} bra {after}");
                emit!(self, "mad.lo.u32 %sum, %sum, 3, {}", self.names);
                self.start(&after);
            }
        }
    }

    fn statements(&mut self) {
        for _ in 0..self.rng.u8(1..5) {
            self.statement();
        }
    }

    fn early_return(&mut self) {
        let (condition, after) = (self.condition(), self.fresh("L"));
        match self.rng.u8(..3) {
            0 => emit!(self, "@{condition} {}", self.pick("ret exit")),
            1 => emit!(self, "@{condition} bra END"),
            _ => {
                emit!(self, "@{condition} bra {after}");
                self.finish_thread();
            }
        }
        self.start(&after);
    }

    fn branch(&mut self) {
        let [then, otherwise, after] = [0; 3].map(|_| self.fresh("L"));
        let was_uniform = self.is_uniform;
        if self.one_in(5) {
            let (test, limit) = (self.fresh("%q"), self.rng.u8(..20));
            emit!(self, "setp.lt.u32 {test}, %count, {limit}");
            emit!(self, "@{test} bra {otherwise}");
        } else {
            self.is_uniform = false;
            // Two tests are a short-circuit `and`.
            for _ in 0..if self.one_in(4) { 2 } else { 1 } {
                emit!(self, "@{} bra {otherwise}", self.condition());
            }
        }
        self.start(&then);
        self.statements();
        if self.rng.bool() {
            emit!(self, "bra {after}");
            self.start(&otherwise);
            self.statements();
        } else {
            self.start(&otherwise);
        }
        self.start(&after);
        self.is_uniform = was_uniform;
    }

    /// A register with a value below 20, which is the same for all threads if `is_uniform`.
    fn small(&mut self, is_uniform: bool) -> String {
        let to = self.fresh("%t");
        match self.rng.u8(..if is_uniform { 4 } else { 8 }) {
            0..3 => emit!(self, "mov.u32 {to}, {}", self.rng.u8(..7)),
            3 => emit!(self, "shr.u32 {to}, %count, {}", self.counters.len()),
            4 => emit!(self, "and.b32 {to}, {}, 3", self.pooled("%v")),
            5 => emit!(self, "rem.u32 {to}, %item, {}", self.rng.u8(2..7)),
            _ => emit!(self, "and.b32 {to}, {}, 7", self.expression(32)),
        }
        to
    }

    /// Sets up a loop's counter. Returns the instruction that advances it, and the comparison that
    /// holds while the loop goes on, with `?` for its predicate.
    fn counting(&mut self, counter: &str, is_uniform: bool) -> (String, String) {
        let limit = self.small(is_uniform);
        match self.rng.u8(..8) {
            0 => {
                emit!(self, "mov.u32 {counter}, {limit}");
                let step = self.rng.u8(1..4);
                let test = self.pick("gt ge");
                (
                    format!("sub.s32 {counter}, {counter}, {step}"),
                    format!("{test}.s32 ?, {counter}, 0"),
                )
            }
            1 => {
                emit!(self, "mov.u32 {counter}, {limit}");
                (format!("shr.u32 {counter}, {counter}, 1"), format!("ne.u32 ?, {counter}, 0"))
            }
            2 => {
                // The counter wraps around, as a signed or as an unsigned number.
                let start = self.pick("0x7ffffffd 0xfffffffd");
                emit!(self, "mov.u32 {counter}, {start}");
                emit!(self, "add.u32 {limit}, {limit}, {start}");
                emit!(self, "add.u32 {limit}, {limit}, 1");
                (
                    format!("add.u32 {counter}, {counter}, 1"),
                    format!("ne.u32 ?, {counter}, {limit}"),
                )
            }
            3 | 4 if !is_uniform => {
                let [stride, blocks] = [0; 2].map(|_| self.fresh("%t"));
                emit!(self, "mov.u32 {stride}, %ntid.x");
                emit!(self, "mov.u32 {counter}, %item");
                if self.rng.bool() {
                    emit!(self, "mov.u32 {blocks}, %nctaid.x");
                    emit!(self, "mul.lo.u32 {stride}, {stride}, {blocks}");
                    emit!(self, "mov.u32 {counter}, %id");
                }
                emit!(self, "mad.lo.u32 {limit}, {stride}, {}, {limit}", self.rng.u8(..3));
                let test = format!("lt.{}32 ?, {counter}, {limit}", self.pick("s u"));
                (format!("add.u32 {counter}, {counter}, {stride}"), test)
            }
            _ => {
                emit!(self, "mov.u32 {counter}, {}", self.pick("0 0 0 1 -2"));
                let test = format!("{}32 ?, {counter}, {limit}", self.pick("lt.s lt.u le.s"));
                (format!("add.s32 {counter}, {counter}, {}", self.rng.u8(1..4)), test)
            }
        }
    }

    fn repeat(&mut self) {
        let [top, body, middle, latch, broken, after, joined] = [0; 7].map(|_| self.fresh("L"));
        let (counter, going) = (self.fresh("%t"), self.fresh("%q"));
        let (was_uniform, outer_exits) = (self.is_uniform, self.exits.clone());
        self.is_uniform &= self.one_in(3);
        let (advance, test) = self.counting(&counter, self.is_uniform);
        let test = format!("setp.{}", test.replace('?', &going));
        if !self.is_uniform {
            self.exits.extend([latch.clone(), broken.clone()]);
            if self.one_in(60) {
                // A second way in makes the loop irreducible.
                emit!(self, "@{} bra {middle}", self.condition());
            }
        }
        let is_tested_first = self.rng.bool();
        if !is_tested_first && self.rng.bool() {
            self.line(&test);
            emit!(self, "@!{going} bra {after}");
        }
        self.start(&top);
        if is_tested_first {
            self.line(&test);
            emit!(self, "@!{going} bra {after}");
        }
        self.start(&body);
        self.counters.push(counter.clone());
        self.statements();
        if !self.is_uniform && self.one_in(3) {
            emit!(self, "@{} bra {broken}", self.condition());
        }
        self.start(&middle);
        if self.rng.bool() {
            self.load();
        }
        self.counters.pop();
        self.start(&latch);
        self.line(&advance);
        if is_tested_first {
            emit!(self, "bra {top}");
        } else {
            self.line(&test);
            emit!(self, "@{going} bra {top}");
        }
        // The way out of the loop decides what a later load reads.
        let way = self.fresh("%t");
        self.start(&after);
        emit!(self, "mov.u32 {way}, 1");
        emit!(self, "bra {joined}");
        self.start(&broken);
        emit!(self, "mov.u32 {way}, 2");
        self.start(&joined);
        if self.one_in(3) {
            self.load_at(&way);
        }
        if self.one_in(3) {
            emit!(self, "mov.u32 {}, {counter}", self.pooled("%r"));
        }
        (self.is_uniform, self.exits) = (was_uniform, outer_exits);
    }

    /// A barrier, a shuffle or a vote.
    fn meeting(&mut self) {
        let (to, from) = (self.pooled("%r"), self.register(32));
        match self.rng.u8(..8) {
            0 => {
                let (mode, lane) = (self.pick("bfly down idx"), self.rng.u8(..5));
                emit!(
                    self,
                    "shfl.sync.{mode}.b32 {to}|{}, {from}, {lane}, 31, -1",
                    self.pooled("%p")
                );
            }
            1 => emit!(self, "vote.sync.ballot.b32 {to}, {}, -1", self.predicate()),
            2 => emit!(self, "vote.sync.any.pred {}, {}, -1", self.pooled("%p"), self.predicate()),
            3 => emit!(self, "bar.red.popc.u32 {to}, 0, {}", self.predicate()),
            _ => self.line("bar.sync 0"),
        }
    }
}
