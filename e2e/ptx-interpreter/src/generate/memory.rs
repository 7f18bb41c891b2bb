//! Random accesses. Each is in bounds by a mask, a remainder or a test, so one that loses its guard
//! goes far out of bounds.

use super::{POOL, Writer, emit};

/// The most elements that an index reaches. The widest element has 16 bytes.
const ELEMENTS: u32 = 64;

impl Writer {
    /// Emits `access` with the address of an element of `size` bytes behind a pointer.
    fn access(&mut self, pointer: usize, size: u32, access: impl FnOnce(&mut Self, &str, &str)) {
        let (index, after) = (self.fresh("%t"), self.fresh("L"));
        let mut guard = self.guard();
        if pointer == POOL - 1 {
            let is_null = self.fresh("%q");
            emit!(self, "setp.eq.u64 {is_null}, %m{pointer}, 0");
            emit!(self, "@{is_null} bra {after}");
        }
        let value = match self.rng.u8(..8) {
            0 => self.pooled("%v"),
            1..4 => self.register(32),
            _ => self.expression(32),
        };
        let limit = self.rng.u32(1..ELEMENTS);
        let form = self.rng.u8(..9);
        match form {
            0 => emit!(self, "mov.u32 {index}, {}", self.pick("0 1 7 %item %id %count")),
            1 | 2 => emit!(self, "and.b32 {index}, {value}, {}", self.pick("63 15 7 42")),
            3 => emit!(self, "{}.u32 {index}, {value}, {limit}", self.pick("rem min")),
            4 => emit!(self, "shr.u32 {index}, {value}, 26"),
            // The index may be negative, which the address's offset makes up for.
            5 => emit!(self, "rem.s32 {index}, {value}, 3"),
            _ => {
                let is_inside = self.fresh("%q");
                let limit = if self.rng.bool() { "%count".to_owned() } else { limit.to_string() };
                emit!(self, "mov.u32 {index}, {value}");
                emit!(self, "setp.lt.u32 {is_inside}, {index}, {limit}");
                match self.rng.bool() {
                    true => guard = format!("@{is_inside} "),
                    false => emit!(self, "@!{is_inside} bra {after}"),
                }
            }
        }
        let may_be_negative = form == 5;
        let [offset, address] = [0; 2].map(|_| self.fresh("%u"));
        let sign = if may_be_negative { "s" } else { self.pick("s u") };
        if self.one_in(3) {
            emit!(self, "cvt.{sign}64.{sign}32 {offset}, {index}");
            emit!(self, "shl.b64 {offset}, {offset}, {}", size.ilog2());
        } else {
            emit!(self, "mul.wide.{sign}32 {offset}, {index}, {size}");
        }
        let mut base = format!("%m{pointer}");
        if self.one_in(10) {
            emit!(self, "selp.b64 {address}, {base}, %m0, {}", self.pooled("%p"));
            base.clone_from(&address);
        }
        emit!(self, "add.s64 {address}, {base}, {offset}");
        let mut elements = i64::from(self.rng.u8(..2) + 2 * u8::from(may_be_negative));
        if self.one_in(6) {
            emit!(self, "add.s64 {address}, {address}, {}", 4 * size);
            elements -= 4;
        }
        access(self, &guard, &format!("[{address}+{}]", elements * i64::from(size)));
        self.start(&after);
    }

    /// The type, the size and the registers of a load or a store.
    fn shape(&mut self) -> (&'static str, u32, String) {
        match self.rng.u8(..12) {
            0 => (self.pick("u8 s8"), 1, self.pooled("%v")),
            1 => (self.pick("u16 s16"), 2, self.pooled("%v")),
            2 => ("v2.u32", 8, self.pick("{%v0,%v1} {%v3,%v2}").to_owned()),
            3 => ("v4.u32", 16, "{%v0, %v1, %v2, %v3}".to_owned()),
            4 => ("f32", 4, self.pooled("%f")),
            5 if self.one_in(2) => ("u64", 8, self.pooled("%d")),
            6 if self.one_in(2) => ("u32", 4, self.pooled("%r")),
            _ => ("u32", 4, self.pooled("%v")),
        }
    }

    pub fn load(&mut self) {
        let (pointer, (ty, size, to)) = (self.rng.usize(..POOL), self.shape());
        let op = match pointer >= self.writable {
            true => self.pick("ld.global ld.global.nc ld.global.nc ld"),
            false => self.pick("ld.global ld.global ld.global.cg ld"),
        };
        self.access(pointer, size, |this, guard, address| {
            emit!(this, "{guard}{op}.{ty} {to}, {address}");
            if !this.one_in(4) {
                this.observe(&to.trim_start_matches('{')[..3]);
            }
        });
    }

    /// Loads the word at a small `index`, with no guard.
    pub fn load_at(&mut self, index: &str) {
        let (address, to) = (self.fresh("%u"), self.pooled("%v"));
        emit!(self, "mad.wide.u32 {address}, {index}, 4, {}", self.pick("%m1 %m2"));
        emit!(self, "ld.global.u32 {to}, [{address}]");
        self.observe(&to);
    }

    pub fn store(&mut self) {
        let (pointer, (ty, size, from)) = (self.rng.usize(..self.writable), self.shape());
        let from = if ty == "u32" && self.rng.bool() { "%sum" } else { &from };
        self.access(pointer, size, |this, guard, address| {
            emit!(this, "{guard}{}.{ty} {address}, {from}", this.pick("st.global st.global st"));
        });
    }

    /// A volatile or atomic access, or a fence.
    pub fn ordered_access(&mut self) {
        let (to, value) = (self.pooled("%v"), self.register(32));
        let (readable, writable) = (self.rng.usize(..POOL), self.rng.usize(..self.writable));
        match self.rng.u8(..6) {
            0 => emit!(self, "{}", self.pick("membar.gl fence.acq_rel.gpu")),
            1..4 => self.access(readable, 4, |this, guard, address| {
                let order = this.pick("volatile acquire.gpu relaxed.sys");
                emit!(this, "{guard}ld.{order}.global.u32 {to}, {address}");
            }),
            4 => self.access(writable, 4, |this, guard, address| {
                let op = this.pick("add.u32 max.s32 exch.b32 xor.b32 inc.u32");
                emit!(this, "{guard}atom.global.{op} {to}, {address}, {value}");
            }),
            _ => self.access(writable, 4, |this, guard, address| {
                emit!(this, "{guard}red.global.add.u32 {address}, {value}");
            }),
        }
    }

    /// Stores a word of shared or local memory and loads it again, perhaps after a barrier.
    pub fn private_access(&mut self) {
        let (space, name, last) =
            if self.rng.bool() { ("shared", "tile", 252) } else { ("local", "scratch", 12) };
        let (value, offset) = (self.expression(32), self.fresh("%t"));
        let [address, wide] = [0; 2].map(|_| self.fresh("%u"));
        emit!(self, "and.b32 {offset}, {value}, {last}");
        emit!(self, "cvt.u64.u32 {wide}, {offset}");
        emit!(self, "mov.u64 {address}, {name}");
        emit!(self, "add.u64 {address}, {address}, {wide}");
        emit!(self, "st.{space}.u32 [{address}], %sum");
        if self.is_uniform && self.rng.bool() {
            self.line("bar.sync 0");
        }
        let to = self.pooled("%v");
        if self.rng.bool() {
            emit!(self, "cvta.{space}.u64 {address}, {address}");
            emit!(self, "ld.u32 {to}, [{address}]");
        } else {
            emit!(self, "ld.{space}.u32 {to}, [{address}]");
        }
        self.observe(&to);
    }

    /// Stores the sum, and ends the thread.
    pub fn finish_thread(&mut self) {
        let address = self.fresh("%u");
        emit!(self, "mad.wide.u32 {address}, %id, 4, %m0");
        emit!(self, "st.global.u32 [{address}+256], %sum");
        self.line("ret");
    }
}
