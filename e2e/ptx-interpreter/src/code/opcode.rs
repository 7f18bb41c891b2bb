//! Decodes a word such as `ld.global.v4.f32`. A word that is not understood becomes
//! [`Op::Unknown`], which is an error only when a thread reaches it.

macro_rules! words {
    ($(#[$doc:meta])* $name:ident: $($variant:ident)*) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($variant),* }

        impl $name {
            fn named(word: &str) -> Option<Self> {
                const ALL: &[(&str, $name)] = &[$((stringify!($variant), $name::$variant)),*];
                let found = ALL.iter().find(|it| it.0.len() == word.len() && it.0.eq_ignore_ascii_case(word));
                found.map(|it| it.1)
            }
        }
    };
}

words! {
    /// The part of an opcode before the first dot.
    Op: Mov Add Mul Mad Fma Setp Cvt Cvta Sub And Or Xor Not Cnot Shl Shr Selp Slct Set
    Mul24 Mad24 Sad Div Rem Abs Neg Min Max Popc Clz Bfind Brev Bfe Bfi Prmt Shf Lop3
    Rcp Sqrt Rsqrt Sin Cos Lg2 Ex2 Tanh Copysign
    // From here on, an instruction does more than compute.
    Ld St Bra Ldu Atom Red Shfl Vote Bar Barrier Membar Fence Call Ret Exit Trap Griddepcontrol Unknown
}

impl Op {
    /// Whether it only sets its first operand from the others.
    pub fn only_computes(self) -> bool {
        (self as u32) < Self::Ld as u32
    }
}

words! {
    /// A modifier that is not a type. There are at most 128.
    Flag: Global Shared Local Param Const V2 V4 Lo Hi Wide Sat Ftz Rn Rz Rm Rp Rni Rzi Rmi Rpi
    Eq Ne Lt Le Gt Ge Ls Hs Equ Neu Ltu Leu Gtu Geu Num Nan And Or Xor Add Inc Dec Min Max Exch Cas
    Nc Volatile Relaxed Acquire Release To L R Wrap Clamp Shiftamt Up Down Bfly Idx All Any Uni
    Ballot Sync Warp Aligned Red Popc Wait
}

/// Modifiers that change nothing in a machine with one memory and exact arithmetic.
const IGNORED: [&str; 18] = [
    "approx",
    "full",
    "ca",
    "cg",
    "cs",
    "lu",
    "wb",
    "wt",
    "weak",
    "cta",
    "gpu",
    "sys",
    "gl",
    "sc",
    "acq_rel",
    "noftz",
    "launch_dependents",
    "cv",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Unsigned,
    Signed,
    Float,
    BrainFloat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Type {
    pub kind: Kind,
    /// Of the whole value. A predicate has one.
    pub bits: u32,
    /// Whether it is two 16-bit values.
    pub is_pair: bool,
}

pub fn mask(bits: u32) -> u64 {
    u64::MAX.checked_shr(64 - bits).unwrap_or(0)
}

impl Type {
    pub fn named(word: &str) -> Option<Self> {
        let (kind, bits, is_pair) = match word {
            "pred" => (Kind::Unsigned, 1, false),
            "bf16" => (Kind::BrainFloat, 16, false),
            "bf16x2" => (Kind::BrainFloat, 32, true),
            "f16x2" => (Kind::Float, 32, true),
            _ => {
                let (kind, bits) = word.split_at_checked(1)?;
                let kind = match kind {
                    "b" | "u" => Kind::Unsigned,
                    "s" => Kind::Signed,
                    "f" => Kind::Float,
                    _ => return None,
                };
                (kind, bits.parse().ok().filter(|bits| matches!(bits, 8 | 16 | 32 | 64))?, false)
            }
        };
        Some(Self { kind, bits, is_pair })
    }

    pub fn is_float(self) -> bool {
        matches!(self.kind, Kind::Float | Kind::BrainFloat)
    }

    /// The integer that the low bits of `raw` stand for.
    pub fn number(self, raw: u64) -> i128 {
        let unused = 64 - self.bits;
        match self.kind {
            Kind::Signed => i128::from((raw << unused) as i64 >> unused),
            _ => i128::from(raw << unused >> unused),
        }
    }

    /// The integer of this type that is nearest to `number`.
    pub fn saturate(self, number: i128) -> i128 {
        let most = i128::from(mask(self.bits));
        match self.kind {
            Kind::Signed => number.clamp(-(most / 2) - 1, most / 2),
            _ => number.clamp(0, most),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Opcode {
    pub op: Op,
    /// The first type that is named.
    pub ty: Type,
    /// The last one, which differs in `cvt`, `set` and `slct`.
    pub source: Type,
    /// The first modifier, which for `setp` and `set` is the comparison.
    pub first: Option<Flag>,
    flags: u128,
}

impl Opcode {
    pub fn decode(word: &str) -> Self {
        let mut parts = word.split('.');
        let mut op = parts.next().and_then(Op::named).unwrap_or(Op::Unknown);
        let (mut ty, mut source, mut first, mut flags) = (None, None, None, 0);
        for part in parts {
            let part = part.trim_end_matches("::cta").trim_end_matches("::entry");
            if let Some(named) = Type::named(part) {
                ty = ty.or(Some(named));
                source = Some(named);
            } else if let Some(flag) = Flag::named(part) {
                first = first.or(Some(flag));
                flags |= 1 << flag as u32;
            } else if !IGNORED.contains(&part)
                && !part.starts_with("L1::")
                && !part.starts_with("L2::")
            {
                op = Op::Unknown;
            }
        }
        let word = Type { kind: Kind::Unsigned, bits: 32, is_pair: false };
        Self { op, ty: ty.unwrap_or(word), source: source.unwrap_or(word), first, flags }
    }

    pub fn has(&self, flag: Flag) -> bool {
        self.flags >> flag as u32 & 1 == 1
    }

    /// The first of `flags` that the opcode has.
    pub fn which(&self, flags: &[Flag]) -> Option<Flag> {
        flags.iter().copied().find(|&flag| self.has(flag))
    }
}
