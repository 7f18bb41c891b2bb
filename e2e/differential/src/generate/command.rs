//! Strategies for commands and their operands.

use proptest::array::uniform;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;

use crate::program::*;

/// More nodes than an update needs to count as large, and so to look for a cached variant.
const MANY: usize = 40;

pub fn value() -> BoxedStrategy<u32> {
    prop_oneof![3 => 0..3u32, 1 => any::<u32>()].boxed()
}

pub fn window() -> impl Strategy<Value = Window> {
    // The shortest is too short for some of its users.
    let len = prop_oneof![12 => Just(8), 3 => Just(CELLS), 1 => Just(6)];
    (0..BUFFERS, 0..=CELLS - 8, len).prop_map(|(buffer, start, len)| Window {
        buffer,
        start,
        len: len.min(CELLS - start),
    })
}

fn place() -> BoxedStrategy<Place> {
    let (near, far) = (0..SPAN, 0..=CELLS - SPAN);
    prop_oneof![
        3 => (0..BUFFERS, far.clone()).prop_map(|(index, at)| Place(Base::Buffer(index), at)),
        3 => (0..WINDOWS, near).prop_map(|(index, at)| Place(Base::Window(index), at)),
        2 => (0..2usize, far).prop_map(|(up, at)| Place(Base::Temporary(up), at)),
    ]
    .boxed()
}

fn number() -> BoxedStrategy<Number> {
    let parameter = (0..NUMBERS).prop_map(|index| Number::Of(Key::Number(index)));
    prop_oneof![value().prop_map(Number::Fixed), parameter].boxed()
}

fn at_most(most: u32, key: Key) -> impl Strategy<Value = Number> + Clone {
    prop_oneof![(0..=most).prop_map(Number::Fixed), Just(Number::Of(key))]
}

pub fn set() -> BoxedStrategy<Set> {
    prop_oneof![
        3 => (0..NUMBERS, value()).prop_map(|(index, to)| Set::Number(Key::Number(index), to)),
        6 => (0..WINDOWS, window()).prop_map(|(index, to)| Set::Window(index, to)),
        4 => (0..GROUPS, 0..3u32).prop_map(|(index, to)| Set::Number(Key::Group(index), to)),
        1 => (0..=3u32).prop_map(|to| Set::Number(Key::Turns, to)),
        1 => (0..RANGES).prop_map(|to| Set::Number(Key::Range, to)),
        1 => (0..64u32).prop_map(|to| Set::Number(Key::Room, to)),
        1 => (0..Signal::ALL.len() as u32).prop_map(|to| Set::Number(Key::Signal, to)),
        1 => value().prop_map(|to| Set::Number(Key::Payload, to)),
    ]
    .boxed()
}

pub fn target() -> impl Strategy<Value = Target> {
    prop_oneof![
        3 => (0..GRAPHS).prop_map(Target::Graph),
        1 => (0..EXECUTABLES).prop_map(Target::Executable),
    ]
}

fn child() -> impl Strategy<Value = Command> {
    let bind = prop_oneof![
        3 => set().prop_map(Bind::Value),
        1 => (0..NUMBERS, 0..NUMBERS).prop_map(|(index, outer)| Bind::Number(index, outer)),
        3 => (0..WINDOWS, place()).prop_map(|(index, Place(base, at))| {
            Bind::Window(index, Place(base, at / 3))
        }),
    ];
    (target(), vec(bind, 0..4)).prop_map(|(target, binds)| Command::Child(target, binds))
}

fn tile() -> impl Strategy<Value = Tile> {
    let side = || uniform(0..2usize);
    (uniform(1..=2usize), side(), side(), any::<bool>()).prop_map(|(size, from, to, is_deep)| {
        let inside = |origin: [usize; 2]| [0, 1].map(|axis| origin[axis].min(2 - size[axis]));
        Tile { size, from: inside(from), to: inside(to), is_deep }
    })
}

fn shard() -> impl Strategy<Value = Command> {
    (place(), 0..SPAN, number()).prop_map(|(cells, cell, by)| Command::Shard {
        cells,
        cell,
        by,
        disjoint: true,
    })
}

/// A graph of `disjoint` launches. Their promise covers one use of it, so it is often used again.
fn disjoint_graph() -> impl Strategy<Value = Command> {
    use Link::*;
    let links = select(
        &[
            AddAfter,
            AfterLeaves,
            BackwardEdge,
            ThroughEmptyNode,
            RecordedEvent,
            RecordedBarrier,
            JoiningQueue,
        ][..],
    );
    let graph = prop_oneof![
        vec(shard(), 1..=SPAN).prop_map(|shards| Command::Block(0, shards)),
        (place(), number(), links).prop_map(|(cells, by, link)| Command::Pair { cells, by, link }),
    ];
    (graph, any::<bool>())
        .prop_map(|(it, twice)| if twice { Command::Twice(it.into()) } else { it })
}

fn rarer_device_command() -> impl Strategy<Value = Command> {
    prop_oneof![
        2 => (place(), place(), tile())
            .prop_map(|(dst, src, tile)| Command::CopyTile { dst, src, tile }),
        1 => (place(), 1..=SPAN).prop_map(|(dst, period)| Command::FillPattern { dst, period }),
        1 => (window(), 0..3u8).prop_map(|(window, byte)| Command::FillBytes(window, byte)),
        1 => (place(), 0..HINTS).prop_map(|(cells, hint)| Command::Hint(cells, hint)),
        2 => (window(), number()).prop_map(|(window, by)| Command::Indirect(window, by)),
        2 => (place(), option::of(place()), at_most(63, Key::Room))
            .prop_map(|(dst, src, room)| Command::Staged { dst, src, room }),
    ]
}

/// Commands that a driver's graph holds as one node.
pub fn device_command() -> BoxedStrategy<Command> {
    let (place, number, len) = (place(), number(), 1..=SPAN);
    let (one, two) = ((place.clone(), len.clone()), (place.clone(), place.clone(), len));
    prop_oneof![
        1 => Just(Command::Empty),
        3 => shard(),
        4 => rarer_device_command(),
        4 => (place, at_most(RANGES - 1, Key::Range), number.clone())
            .prop_map(|(cells, range, by)| Command::Advance { cells, range, by }),
        1 => one.clone().prop_map(|(cells, len)| Command::Narrow { cells, len }),
        8 => (two.clone(), number.clone())
            .prop_map(|((dst, src, len), by)| Command::Mix { dst, src, len, by }),
        2 => two.prop_map(|(dst, src, len)| Command::Copy { dst, src, len }),
        1 => (one, number.clone())
            .prop_map(|((dst, len), value)| Command::Fill { dst, len, value }),
        1 => (0..WINDOWS, number).prop_map(|(window, value)| Command::FillWindow { window, value }),
    ]
    .boxed()
}

pub fn command() -> BoxedStrategy<Command> {
    let leaf = prop_oneof![
        24 => device_command(),
        5 => (0..GROUPS).prop_map(Command::Group),
        3 => child(),
        2 => (place(), at_most(9, Key::Payload))
            .prop_map(|(dst, first)| Command::Write { dst, first }),
        2 => (place(), 1..=SPAN).prop_map(|(src, len)| Command::Read { src, len, id: 0 }),
        2 => (place(), 1..=SPAN, number())
            .prop_map(|(cells, len, by)| Command::Task { cells, len, by }),
        1 => Just(Command::Marker),
        4 => disjoint_graph(),
        1 => at_most(Signal::ALL.len() as u32 - 1, Key::Signal).prop_map(Command::Wait),
        1 => (place(), at_most(9, Key::Payload), tile())
            .prop_map(|(dst, first, tile)| Command::WriteTile { dst, first, tile }),
        1 => (place(), tile()).prop_map(|(src, tile)| Command::ReadTile { src, tile, id: 0 }),
        1 => (place(), 1..=SPAN, number())
            .prop_map(|(cells, len, by)| Command::Native { cells, len, by }),
    ]
    .boxed();
    (0..3).fold(leaf.clone(), |inner, _| {
        prop_oneof![5 => leaf.clone(), 1 => composite(inner)].boxed()
    })
}

fn composite(inner: BoxedStrategy<Command>) -> impl Strategy<Value = Command> {
    let block = (value(), vec(inner.clone(), 0..5));
    let block = block.prop_map(|(first, body)| Command::Block(first, body)).boxed();
    let body = prop_oneof![inner, block.clone()];
    let (boxed, turns) = (body.clone().prop_map(Box::new), at_most(3, Key::Turns));
    prop_oneof![
        3 => block,
        1 => boxed.clone().prop_map(Command::Twice),
        1 => (0..GROUPS, vec(body.clone(), 1..4))
            .prop_map(|(group, alternatives)| Command::Linked(group, alternatives)),
        2 => (turns.clone(), boxed.clone())
            .prop_map(|(turns, body)| Command::Repeat { turns, body }),
        1 => (place(), turns, boxed.clone())
            .prop_map(|(flag, cap, body)| Command::While { flag, cap, body }),
        1 => (place(), boxed.clone(), option::of(boxed))
            .prop_map(|(flag, then, otherwise)| Command::If { flag, then, otherwise }),
        1 => (place(), vec(body, 0..4)).prop_map(|(index, cases)| Command::Switch { index, cases }),
    ]
}

/// Lists without host work matter too: only they become one native graph.
pub fn commands() -> BoxedStrategy<Vec<Command>> {
    let on_device = prop_oneof![
        10 => device_command(),
        2 => (0..GROUPS).prop_map(Command::Group),
        1 => disjoint_graph(),
    ]
    .boxed();
    let many = |few: Vec<Command>| few.iter().cycle().take(MANY).cloned().collect();
    prop_oneof![
        12 => vec(command(), 0..7),
        5 => vec(on_device.clone(), 0..9),
        2 => vec(on_device, 1..3).prop_map(many),
    ]
    .boxed()
}
