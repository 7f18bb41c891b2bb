//! Random arithmetic and comparisons, with constants at the edges where an analysis goes wrong.

use fastrand::Rng;

use super::{Writer, emit};
use crate::code::opcode::mask;

/// A value of `bits` bits: mostly small, near a power of two, or the negation of one of those.
pub fn constant(rng: &mut Rng, bits: u32) -> u64 {
    let near = |rng: &mut Rng, power: u32| (1u64 << power).wrapping_add_signed(rng.i64(-2..=1));
    let value = match rng.u8(..12) {
        0..4 => rng.u64(..5),
        4..7 => rng.u64(..40),
        7 | 8 => {
            let power = rng.u32(..bits);
            near(rng, power)
        }
        9 => near(rng, bits - 1),
        10 => near(rng, bits / 2),
        _ => rng.u64(..),
    };
    (if rng.u8(..5) == 0 { value.wrapping_neg() } else { value }) & mask(bits)
}

impl Writer {
    pub fn width(&mut self) -> u32 {
        [16, 32, 32, 32, 64][self.rng.usize(..5)]
    }

    fn target(&mut self, bits: u32) -> String {
        self.pooled(["%h", "%r", "%d"][bits as usize / 32])
    }

    pub fn register(&mut self, bits: u32) -> String {
        match self.rng.u8(..16) {
            0 if bits == 32 && !self.is_tame => self.pooled("%v"),
            1..5 if bits == 32 => self.pick("%item %id %count").to_owned(),
            5..9 if bits == 32 && !self.counters.is_empty() => {
                self.counters[self.rng.usize(..self.counters.len())].clone()
            }
            _ => self.target(bits),
        }
    }

    fn literal(&mut self, bits: u32) -> String {
        let value = constant(&mut self.rng, bits);
        match self.rng.u8(..3) {
            0 => format!("{value:#x}"),
            _ => ((value << (64 - bits)) as i64 >> (64 - bits)).to_string(),
        }
    }

    fn operand(&mut self, bits: u32) -> String {
        if self.rng.bool() { self.literal(bits) } else { self.register(bits) }
    }

    /// A shift's count or a bit field's position, which may be too large for the type.
    fn bit_count(&mut self, bits: u32) -> String {
        match self.rng.u8(..5) {
            0 => self.register(32),
            1 => self.rng.u32(bits - 2..bits + 3).to_string(),
            2 => self.rng.u32(..bits).to_string(),
            _ => self.rng.u32(..6).to_string(),
        }
    }

    /// A predicate register, or its negation.
    pub fn predicate(&mut self) -> String {
        let prefix = self.pick("%p %p !%p");
        self.pooled(prefix)
    }

    /// Nothing, or sometimes a guard.
    pub fn guard(&mut self) -> String {
        if self.one_in(6) { format!("@{} ", self.predicate()) } else { String::new() }
    }

    /// An instruction that sets `to` from `a`, which both have `bits` bits, and from other values.
    fn operation(&mut self, bits: u32, to: &str, a: &str) -> String {
        let (s, b, c) = (self.pick("s u"), self.operand(bits), self.operand(bits));
        let (a, b) = if self.one_in(5) { (b, a.to_owned()) } else { (a.to_owned(), b) };
        let [count, length] = [0; 2].map(|_| self.bit_count(bits));
        match self.rng.u8(..if self.is_tame { 22 } else { 30 }) {
            0..6 => {
                let op = self.pick("add add sub sub mul.lo mul.lo mul.hi min max");
                format!("{op}.{s}{bits} {to}, {a}, {b}")
            }
            6..9 => format!("{}.b{bits} {to}, {a}, {b}", self.pick("and and or xor")),
            9 | 10 => format!("shl.b{bits} {to}, {a}, {count}"),
            11 | 12 => format!("shr.{s}{bits} {to}, {a}, {count}"),
            13 | 14 => {
                let divisor = if b == "0" || b == "0x0" { "3" } else { &b };
                format!("{}.{s}{bits} {to}, {a}, {divisor}", self.pick("div rem"))
            }
            15 => format!("mad.{}.{s}{bits} {to}, {a}, {b}, {c}", self.pick("lo lo hi")),
            16 => format!("{}{bits} {to}, {a}", self.pick("neg.s abs.s not.b cnot.b mov.b")),
            17 => format!("selp.b{bits} {to}, {a}, {b}, {}", self.pooled("%p")),
            18 | 19 => {
                // A register may be wider than the type that is converted from, or to.
                let from = self.width();
                let [narrow_to, narrow_from] = [bits, from].map(|bits| match self.one_in(4) {
                    true => bits / 2,
                    false => bits,
                });
                let sign = self.pick("s u");
                let may_clamp = narrow_to < narrow_from || (s, sign) == ("u", "s");
                let sat = if may_clamp && self.one_in(3) { ".sat" } else { "" };
                format!("cvt{sat}.{s}{narrow_to}.{sign}{narrow_from} {to}, {}", self.register(from))
            }
            20 | 21 if bits > 16 => {
                let (half, x, y) = (bits / 2, self.register(bits / 2), self.operand(bits / 2));
                match self.rng.u8(..4) {
                    0 => format!("mad.wide.{s}{half} {to}, {x}, {y}, {a}"),
                    1 => format!("mov.b{bits} {to}, {{{x}, {}}}", self.register(half)),
                    _ => format!("mul.wide.{s}{half} {to}, {x}, {y}"),
                }
            }
            22 if bits < 64 => {
                let (whole, other) = (self.register(2 * bits), "low");
                let parts = if self.rng.bool() { [to, other] } else { [other, to] }.join(", ");
                format!("mov.b{} {{{parts}}}, {whole}", 2 * bits)
            }
            23 if bits > 16 => format!("bfe.{s}{bits} {to}, {a}, {count}, {length}"),
            24 if bits > 16 => format!("bfi.b{bits} {to}, {a}, {b}, {count}, {length}"),
            25 | 26 if bits == 32 => match self.rng.u8(..9) {
                0 => format!("prmt.b32 {to}, {a}, {b}, {}", self.rng.u16(..)),
                1 => format!("lop3.b32 {to}, {a}, {b}, {c}, {}", self.rng.u8(..)),
                2 => {
                    let mode = self.pick("l.wrap l.clamp r.wrap r.clamp");
                    format!("shf.{mode}.b32 {to}, {a}, {b}, {count}")
                }
                3 => format!("{}.sat.s32 {to}, {a}, {b}", self.pick("add sub")),
                4 => format!("mul24.{}.{s}32 {to}, {a}, {b}", self.pick("lo hi")),
                5 => format!("sad.{s}32 {to}, {a}, {b}, {c}"),
                6 => format!("set.{}.u32.{s}32 {to}, {a}, {b}", self.pick("lt ge eq")),
                7 => format!("{} {to}, {}", self.pick("popc.b64 clz.b64"), self.register(64)),
                _ => format!(
                    "{} {to}, {a}",
                    self.pick("popc.b32 clz.b32 brev.b32 bfind.u32 bfind.s32")
                ),
            },
            27 if bits == 32 => {
                let special = self.pick(
                    "%tid.x %tid.y %tid.z %ntid.x %ntid.y %ntid.z %ctaid.x %ctaid.y %nctaid.x \
                     %nctaid.y %laneid %dynamic_smem_size",
                );
                format!("mov.u32 {to}, {special}")
            }
            27 if bits == 64 && self.one_in(3) => {
                format!("and.b64 {to}, {}, {}", self.pooled("%m"), self.pick("15 16 255 -1"))
            }
            _ => format!("add.{s}{bits} {to}, {a}, {}", self.literal(bits)),
        }
    }

    /// Emits `instruction`, in braces if it needs the register `low` of `bits` bits.
    fn scoped(&mut self, bits: u32, instruction: &str) {
        match instruction.contains("low") {
            true => emit!(self, "{{ .reg .b{bits} low; {instruction}; }}"),
            false => self.line(instruction),
        }
    }

    /// Changes a register of a pool.
    pub fn arithmetic(&mut self) {
        let (bits, guard) = (self.width(), self.guard());
        let (to, from) = (self.target(bits), self.register(bits));
        let operation = self.operation(bits, &to, &from);
        self.scoped(bits, &format!("{guard}{operation}"));
        if self.one_in(3) {
            self.observe(&to);
        }
    }

    /// Gives registers of each width a constant or a narrow range, and shows an instruction's result.
    pub fn probe(&mut self) {
        for bits in [16, 32, 64] {
            for _ in 0..3 {
                let (to, start) = (self.target(bits), self.literal(bits));
                if self.rng.bool() {
                    emit!(self, "mov.b{bits} {to}, {start}");
                } else {
                    emit!(self, "cvt.u{bits}.u32 {to}, %item");
                    emit!(self, "{}.s{bits} {to}, {start}, {to}", self.pick("add sub"));
                }
            }
        }
        for _ in 0..8 {
            let bits = self.width();
            let value = self.expression(bits);
            self.observe(&value);
        }
    }

    /// Computes a value in a few steps, and returns its register.
    pub fn expression(&mut self, bits: u32) -> String {
        let mut value = self.register(bits);
        for _ in 0..self.rng.u8(..4) {
            let to = match bits {
                16 => self.target(16),
                32 => self.fresh("%t"),
                _ => self.fresh("%u"),
            };
            let operation = self.operation(bits, &to, &value);
            self.scoped(bits, &operation);
            value = to;
        }
        value
    }

    /// Sets the predicates `to`, which are `p` or `p|q`, from a comparison.
    fn comparison(&mut self, guard: &str, to: &str) {
        let bits = self.width();
        let (mut a, mut b) = (self.expression(bits), self.operand(bits));
        if bits == 32 && self.one_in(3) {
            let (bit, top) = (self.fresh("%t"), self.pick("1 2 4 8 3 32 256 0x80000000"));
            emit!(self, "and.b32 {bit}, {a}, {top}");
            (a, b) = (bit, self.pick("0 0 1").to_owned());
        }
        let mut test =
            self.pick("eq.s ne.b eq.u lt.s le.s gt.s ge.s lt.u le.u gt.u ge.u lo.u ls.u hi.u hs.u");
        let mut bits = bits;
        match self.rng.u8(..if self.is_tame { 60 } else { 24 }) {
            0 | 1 => (a, bits, b) = (self.pooled("%v"), 32, self.pick("0 0x60000000").to_owned()),
            2 => (a, bits, b) = (self.pooled("%m"), 64, "0".to_owned()),
            3 => (a, bits, b) = (self.pooled("%m"), 64, self.pooled("%m")),
            4 => {
                (a, bits, b) = (self.pooled("%f"), 32, self.pooled("%f"));
                test = self.pick("lt.f geu.f ne.f neu.f nan.f");
            }
            5..8 => (a, b) = (b, a),
            _ => {}
        }
        let (test, sign) = test.split_at(test.len() - 2);
        if !self.is_tame && self.one_in(4) {
            let (op, other) = (self.pick("and or xor"), self.predicate());
            emit!(self, "{guard}setp.{test}.{op}{sign}{bits} {to}, {a}, {b}, {other}");
        } else {
            emit!(self, "{guard}setp.{test}{sign}{bits} {to}, {a}, {b}");
        }
    }

    /// Returns a predicate to branch on.
    pub fn condition(&mut self) -> String {
        if self.one_in(5) {
            return self.predicate();
        }
        let to = self.fresh("%q");
        self.comparison("", &to);
        format!("{}{to}", if self.one_in(3) { "!" } else { "" })
    }

    /// Changes a predicate of the pool.
    pub fn logic(&mut self) {
        let ([to, a, b], guard) = ([0; 3].map(|_| self.pooled("%p")), self.guard());
        match self.rng.u8(..8) {
            0 | 1 => emit!(self, "{guard}{}.pred {to}, {a}, {b}", self.pick("and or xor")),
            2 => emit!(self, "{guard}{}.pred {to}, {a}", self.pick("not mov")),
            3 => emit!(self, "{guard}mov.pred {to}, {}", self.pick("0 1 -1")),
            4 if to != a => self.comparison(&guard, &format!("{to}|{a}")),
            _ => self.comparison(&guard, &to),
        }
    }

    pub fn floating(&mut self) {
        let [to, a, b] = [0; 3].map(|_| self.pooled("%f"));
        match self.rng.u8(..5) {
            0 => emit!(self, "cvt.rn.f32.s32 {to}, {}", self.register(32)),
            1 => emit!(self, "cvt.rzi.s32.f32 {}, {a}", self.target(32)),
            2 => emit!(self, "fma.rn.f32 {to}, {a}, {b}, {to}"),
            3 => emit!(self, "{}.approx.f32 {to}, {a}", self.pick("ex2 rsqrt")),
            _ => emit!(self, "{}.f32 {to}, {a}, {b}", self.pick("add mul sub max")),
        }
    }

    /// Folds a register into the sum.
    pub fn observe(&mut self, register: &str) {
        let word = self.fresh("%t");
        match &register[..2] {
            "%h" => emit!(self, "cvt.u32.u16 {word}, {register}"),
            "%p" | "%q" => emit!(self, "selp.u32 {word}, 5, 9, {register}"),
            "%d" | "%u" => {
                let high = self.fresh("%t");
                emit!(self, "mov.b64 {{{word}, {high}}}, {register}");
                emit!(self, "mad.lo.u32 %sum, %sum, 33, {high}");
            }
            _ => emit!(self, "mov.b32 {word}, {register}"),
        }
        emit!(self, "mad.lo.u32 %sum, %sum, 31, {word}");
    }
}
