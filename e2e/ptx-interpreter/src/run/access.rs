//! Loads, stores and atomics. Every access is checked for bounds, alignment and the contract.

use super::thread::Thread;
use super::{Machine, Value, float, integer};
use crate::code::opcode::{Flag, Op, Opcode, mask};
use crate::code::{DYNAMIC_SHARED, Operand, STATICS};

/// The generic addresses of shared and of local memory start here.
const SHARED: u64 = 0x7e00_0000_0000;
const LOCAL: u64 = 0x7f00_0000_0000;

/// What turns an address of the opcode's state space into a generic one.
pub fn window(opcode: &Opcode) -> u64 {
    match opcode.which(&[Flag::Shared, Flag::Local, Flag::Param]) {
        Some(Flag::Shared) => SHARED,
        Some(_) => LOCAL,
        None => 0,
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Area {
    Stack,
    Shared,
    DynamicShared,
    Statics,
    Allocation(usize),
}

/// An offset in an area.
type Place = (Area, usize);

fn gather(bytes: impl DoubleEndedIterator<Item = Option<u8>>) -> Value {
    bytes.rev().try_fold(0, |value, byte| Some(value << 8 | u64::from(byte?)))
}

impl Thread<'_> {
    /// Finds the `count` elements at `address`.
    fn locate(
        &self,
        opcode: &Opcode,
        address: &Operand,
        count: usize,
        machine: &mut Machine<'_>,
    ) -> Result<Place, String> {
        let bytes = count as u64 * u64::from(opcode.ty.bits / 8);
        let named = self.read(address, opcode.ty).ok_or("the address is undefined")?;
        let address = named.wrapping_add(window(opcode));
        if !address.is_multiple_of(bytes) {
            return Err(format!("{bytes} bytes at {named:#x} are misaligned"));
        }
        let within = |area, start: u64, length: usize| {
            let offset = address.checked_sub(start)?;
            (offset.checked_add(bytes)? <= length as u64).then_some((area, offset as usize))
        };
        let global = || {
            let mut all = machine.launch.memory.iter().enumerate();
            all.find_map(|(at, it)| within(Area::Allocation(at), it.address, it.bytes.len()))
                .or_else(|| within(Area::Statics, STATICS, machine.module.statics.len()))
        };
        let shared = || {
            within(Area::Shared, SHARED, machine.shared.len()).or_else(|| {
                within(Area::DynamicShared, SHARED + DYNAMIC_SHARED, machine.dynamic_shared.len())
            })
        };
        let local = || within(Area::Stack, LOCAL, self.stack.len());
        let place = match window(opcode) {
            SHARED => shared(),
            LOCAL => local(),
            _ if opcode.has(Flag::Global) || opcode.has(Flag::Const) => global(),
            _ => global().or_else(shared).or_else(local),
        };
        let place =
            place.ok_or_else(|| format!("{bytes} bytes at {named:#x} are out of bounds"))?;
        if let (Area::Allocation(at), offset) = place {
            let extent = &mut machine.outcome.extents[at];
            *extent = (*extent).max(offset + bytes as usize);
            if let (Some(contract), false, Op::Ld) = (machine.contract, self.has_waited, opcode.op)
            {
                let is_constant = |byte| contract.constant.iter().any(|it| it.contains(&byte));
                if !(address..address + bytes).all(is_constant) {
                    return Err(format!(
                        "a load before the wait reads byte {offset} of allocation {at}, \
                         which a predecessor may write"
                    ));
                }
                machine.outcome.early_loads += 1;
            }
        }
        Ok(place)
    }

    fn get(&self, (area, offset): Place, size: usize, machine: &Machine<'_>) -> Value {
        let range = offset..offset + size;
        match area {
            Area::Stack => gather(self.stack[range].iter().copied()),
            Area::Shared => gather(machine.shared[range].iter().copied()),
            Area::DynamicShared => gather(machine.dynamic_shared[range].iter().copied()),
            Area::Statics => gather(machine.module.statics[range].iter().copied().map(Some)),
            Area::Allocation(at) => {
                let drift = if machine.launch.memory[at].restless { self.epoch as u8 } else { 0 };
                gather(machine.outcome.memory[at][range].iter().map(|byte| Some(byte ^ drift)))
            }
        }
    }

    fn put(
        &mut self,
        (area, offset): Place,
        size: usize,
        value: Value,
        machine: &mut Machine<'_>,
    ) -> Result<(), String> {
        // Compilers copy a struct's undefined padding through the stack, which nobody else sees.
        if area != Area::Stack {
            self.require_wait(machine, "a store")?;
            self.record(value.ok_or("the stored value is undefined")? & mask(8 * size as u32));
        }
        for at in 0..size {
            let byte = value.map(|value| (value >> (8 * at)) as u8);
            match area {
                Area::Stack => self.stack[offset + at] = byte,
                Area::Shared => machine.shared[offset + at] = byte,
                Area::DynamicShared => machine.dynamic_shared[offset + at] = byte,
                Area::Statics => return Err("a store to a variable of the module".into()),
                Area::Allocation(index) => {
                    machine.outcome.memory[index][offset + at] = byte.unwrap_or_default();
                    machine.outcome.written[index][offset + at] = true;
                }
            }
        }
        Ok(())
    }

    pub fn load(
        &mut self,
        opcode: &Opcode,
        to: &Operand,
        address: &Operand,
        machine: &mut Machine<'_>,
    ) -> Result<(), String> {
        let (size, to) = (opcode.ty.bits as usize / 8, to.elements());
        let (area, offset) = self.locate(opcode, address, to.len(), machine)?;
        if opcode.which(&[Flag::Volatile, Flag::Relaxed, Flag::Acquire]).is_some() {
            self.require_wait(machine, "a volatile or atomic load")?;
            self.record(Op::Ld as u64);
            self.epoch += 1;
        }
        for (at, register) in to.iter().enumerate() {
            let value = self.get((area, offset + at * size), size, machine);
            self.write(register, value.map(|raw| opcode.ty.number(raw) as u64));
        }
        Ok(())
    }

    pub fn store(
        &mut self,
        opcode: &Opcode,
        address: &Operand,
        from: &Operand,
        machine: &mut Machine<'_>,
    ) -> Result<(), String> {
        let (size, from) = (opcode.ty.bits as usize / 8, from.elements());
        let (area, offset) = self.locate(opcode, address, from.len(), machine)?;
        for (at, operand) in from.iter().enumerate() {
            self.put((area, offset + at * size), size, self.read(operand, opcode.ty), machine)?;
        }
        Ok(())
    }

    /// `operands` are the address and one or two values.
    pub fn atomic(
        &mut self,
        opcode: &Opcode,
        to: &Operand,
        operands: &[Operand],
        machine: &mut Machine<'_>,
    ) -> Result<(), String> {
        let (ty, size) = (opcode.ty, opcode.ty.bits as usize / 8);
        let place = self.locate(opcode, operands.first().ok_or("no address")?, 1, machine)?;
        let operand = |at: usize| {
            let value = operands.get(at).and_then(|operand| self.read(operand, ty));
            value.map(|value| value & mask(ty.bits)).ok_or("the atomic's operand is undefined")
        };
        let old = self.get(place, size, machine).ok_or("the atomic's memory is undefined")?;
        let b = operand(1)?;
        let operations = [
            (Flag::Add, Op::Add),
            (Flag::Min, Op::Min),
            (Flag::Max, Op::Max),
            (Flag::And, Op::And),
            (Flag::Or, Op::Or),
            (Flag::Xor, Op::Xor),
        ];
        let new = match opcode.which(&[Flag::Exch, Flag::Cas, Flag::Inc, Flag::Dec]) {
            Some(Flag::Exch) => Some(b),
            Some(Flag::Cas) => Some(if old == b { operand(2)? } else { old }),
            Some(Flag::Inc) => Some(if old >= b { 0 } else { old + 1 }),
            Some(_) => Some(if old == 0 || old > b { b } else { old - 1 }),
            None => operations.iter().find(|it| opcode.has(it.0)).and_then(|&(_, op)| {
                let mut plain = *opcode;
                plain.op = op;
                let compute = if ty.is_float() { float::compute } else { integer::compute };
                compute(&plain, [old, b, 0, 0])
            }),
        };
        self.put(place, size, Some(new.ok_or("the interpreter lacks this atomic")?), machine)?;
        self.epoch += 1;
        self.write(to, Some(old));
        Ok(())
    }
}
