//! Finishes the instructions at which threads meet: barriers, shuffles and votes.
//!
//! A thread that has ended is not waited for, as on the hardware.

use super::Value;
use super::thread::{State, Thread};
use crate::code::Operand;
use crate::code::opcode::{Flag, Op};

fn is_at_block_barrier(thread: &Thread<'_>) -> bool {
    let opcode = &thread.current().opcode;
    matches!(opcode.op, Op::Bar | Op::Barrier) && !opcode.has(Flag::Warp)
}

/// The value of the thread's current operand `at`.
fn operand(thread: &Thread<'_>, at: usize) -> Value {
    let instruction = thread.current();
    thread.read(instruction.operands.get(at)?, instruction.opcode.ty)
}

fn last_operand(thread: &Thread<'_>) -> Value {
    operand(thread, thread.current().operands.len().checked_sub(1)?)
}

/// Lets threads go on. None is running when it is called.
pub fn release(threads: &mut [Thread<'_>]) -> Result<(), String> {
    for warp in threads.chunks_mut(32) {
        for lane in 0..warp.len() {
            if warp[lane].state == State::Meeting && !is_at_block_barrier(&warp[lane]) {
                meet_in_warp(warp, lane).map_err(|reason| warp[lane].describe(reason))?;
            }
        }
    }
    if threads.iter().any(|thread| thread.state == State::Running) {
        return Ok(());
    }
    for warp in threads.chunks(32) {
        let waiting = || warp.iter().filter(|thread| thread.state == State::Meeting);
        if let Some(stuck) = waiting().find(|thread| !is_at_block_barrier(thread)) {
            return Err(stuck.describe("a deadlock"));
        }
        for (one, next) in waiting().zip(waiting().skip(1)) {
            let opcode = &one.current().opcode;
            let is_aligned = opcode.op == Op::Bar || opcode.has(Flag::Aligned);
            if is_aligned && !std::ptr::eq(one.current(), next.current()) {
                return Err(next.describe("a warp is split between two aligned barriers"));
            }
        }
    }
    let mut waiting: Vec<_> = threads.iter_mut().filter(|it| it.state == State::Meeting).collect();
    let count: Value = waiting.iter().map(|thread| last_operand(thread)).sum();
    let all = waiting.len() as u64;
    for thread in &mut waiting {
        let instruction = thread.current();
        let result = match instruction.opcode.which(&[Flag::Popc, Flag::And, Flag::Or]) {
            None if instruction.operands.len() == 1 => None,
            None => return Err(thread.describe("the interpreter lacks barriers for some threads")),
            Some(Flag::Popc) => Some(count),
            Some(Flag::And) => Some(count.map(|count| (count == all).into())),
            Some(_) => Some(count.map(|count| (count > 0).into())),
        };
        if let Some(result) = result {
            thread.write(&instruction.operands[0], result);
        }
        thread.state = State::Running;
    }
    Ok(())
}

/// Finishes the warp instruction of `lane`, if all that it names have reached one like it.
fn meet_in_warp(warp: &mut [Thread<'_>], lane: usize) -> Result<(), &'static str> {
    let named = last_operand(&warp[lane]).ok_or("the mask of lanes is undefined")? as u32;
    if named >> lane & 1 == 0 {
        return Err("the mask of lanes lacks the thread itself");
    }
    let is_member = |&at: &usize| named >> at & 1 == 1 && warp[at].state != State::Ended;
    let members: Vec<_> = (0..warp.len()).filter(is_member).collect();
    let opcode = warp[lane].current().opcode;
    let has_arrived = |&at: &usize| {
        let other = &warp[at].current().opcode;
        warp[at].state == State::Meeting && (other.op, other.first) == (opcode.op, opcode.first)
    };
    if !members.iter().all(has_arrived) {
        return Ok(());
    }
    let inputs: Vec<_> = (0..32)
        // A lane that takes no part gives some value. Zero keeps the two kernels comparable.
        .map(|at| if members.contains(&at) { operand(&warp[at], 1) } else { Some(0) })
        .collect();
    for &at in &members {
        let thread = &mut warp[at];
        let results = match opcode.op {
            Op::Shfl => {
                let (from, is_valid) = shuffled_lane(thread, at).ok_or("the lane is undefined")?;
                [inputs[from], Some(is_valid.into())]
            }
            Op::Vote => {
                let ballot: Value = members.iter().map(|&at| Some(inputs[at]? << at)).sum();
                let result = ballot.map(|ballot| {
                    let is_all = ballot.count_ones() as usize == members.len();
                    match opcode.which(&[Flag::All, Flag::Any, Flag::Uni]) {
                        Some(Flag::All) => is_all.into(),
                        Some(Flag::Any) => (ballot != 0).into(),
                        Some(_) => (is_all || ballot == 0).into(),
                        None => ballot,
                    }
                });
                [result, None]
            }
            _ => [None; 2],
        };
        let to =
            if opcode.has(Flag::Warp) { &Operand::Sink } else { &thread.current().operands[0] };
        to.elements().iter().zip(results).for_each(|(to, result)| thread.write(to, result));
        thread.state = State::Running;
    }
    Ok(())
}

/// The lane that a shuffle reads, and whether the one that it asked for was in range.
fn shuffled_lane(thread: &Thread<'_>, lane: usize) -> Option<(usize, bool)> {
    let (lane, b, c) = (lane as i64, operand(thread, 2)? as i64 & 31, operand(thread, 3)? as i64);
    let segment = c >> 8 & 31;
    let limit = lane & segment | c & 31 & !segment;
    let mode = thread.current().opcode.which(&[Flag::Up, Flag::Down, Flag::Bfly]);
    let from = match mode {
        Some(Flag::Up) => lane - b,
        Some(Flag::Down) => lane + b,
        Some(_) => lane ^ b,
        None => lane & segment | b & !segment,
    };
    let is_valid = if mode == Some(Flag::Up) { from >= limit } else { from <= limit };
    Some((if is_valid { from } else { lane } as usize, is_valid))
}
