//! Kernels on chunks, and how the CPU adapter shares work among threads.

mod rig;

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cmdgraph::{
    ArgKind, Command, Device, ErrorKind, Graph, In, InOut, Kernel, NdRange, Nullable, Out,
    Signature, Source,
};
use rig::{Outcome, eventually, own_host};

fn only<S: Signature>(device: &Device, source: Source) -> Outcome<Kernel<S>> {
    // SAFETY: each test names the kernel's own signature, and Rust kernels check their bounds.
    Ok(unsafe { device.program(source)?.kernel("it")? })
}

fn has_helpers() -> bool {
    std::thread::available_parallelism().is_ok_and(|threads| threads.get() > 1)
}

type Mirror = (Out<u32>, In<u32>, u32);

/// `out[i] = input[n - 1 - i] + a`
fn mirror(device: &Device) -> Outcome<Kernel<Mirror>> {
    let source = Source::new().with_rust_chunks::<Mirror>("it", |chunk, (out, input, a)| {
        out.iter_mut()
            .zip(chunk.items())
            .for_each(|(out, i)| *out = input[input.len() - 1 - i] + a);
    });
    only(device, source)
}

// Rules: KER-19
#[test]
fn chunks_cover_a_range_once_with_their_own_elements() -> Outcome {
    type Stamp = (InOut<[u32; 3]>, Out<u8>, Nullable<In<u32>>);
    let (device, calls) = (own_host()?, Arc::new(AtomicUsize::new(0)));
    let counter = calls.clone();
    let source =
        Source::new().with_rust_chunks::<Stamp>("it", move |chunk, (cells, marks, none)| {
            counter.fetch_add(1, SeqCst);
            let (rows, items) = (chunk.rows(), chunk.items());
            assert!(none.is_none() && marks.len() == cells.len() && cells.len() == items.len());
            for ((cell, mark), item) in cells.iter_mut().zip(marks).zip(items.clone()) {
                let row = rows.start + (item - items.start) / (items.len() / rows.len());
                (*cell, *mark) =
                    ([cell[0] + 1, item as u32, row as u32], chunk.global_size(1) as u8);
            }
        });
    let (stamp, queue) = (only::<Stamp>(&device, source)?, device.queue()?);
    let shapes = [
        (NdRange::items(1), 1, 1, 1),
        (NdRange::items(100_003), 100_003, 1, 1),
        (NdRange::groups(391, 256), 100_096, 1, 1),
        (NdRange::items([500, 201]), 100_500, 500, 201),
        (NdRange::items([50, 40, 51]), 102_000, 2000, 40),
    ];
    for (range, len, width, height) in shapes {
        let (cells, marks) = (device.zeros::<[u32; 3]>(len)?, device.zeros::<u8>(len)?);
        (0..2).try_for_each(|_| {
            queue.submit(stamp.launch(range, (&cells, &marks, None))).map(drop)
        })?;
        let expected = (0..len as u32).map(|item| [2, item, item / width]);
        assert!(queue.read(&cells)?.into_iter().eq(expected), "{range}");
        assert_eq!(queue.read(&marks)?, vec![height; len], "{range}");
    }
    assert_eq!(calls.load(SeqCst) > 2 * shapes.len(), has_helpers());
    Ok(())
}

// Rules: KER-19
#[test]
fn an_input_that_overlaps_an_output_keeps_its_old_values() -> Outcome {
    let (device, len) = (own_host()?, 100_000);
    let (mirror, queue, graph) = (mirror(&device)?, device.queue()?, Graph::new(&device));
    let (data, scratch) =
        (device.buffer_from(&Vec::from_iter(0..len as u32))?, graph.temporary(len)?);
    graph.add(Command::copy(&scratch, &data))?;
    graph.add(mirror.launch(len, (&scratch, &scratch, 1)))?;
    graph.add(mirror.launch(len, (&data, &scratch, 0)))?;
    queue.submit(&graph.finalize()?)?;
    queue.submit(mirror.launch(len - 1, (data.slice(1..)?, data.slice(..len - 1)?, 0)))?;
    assert!(queue.read(&data)?.into_iter().eq([1].into_iter().chain((1..len as u32).rev())));
    Ok(())
}

// Rules: KER-19, KER-12
#[test]
fn outputs_that_cannot_be_cut_are_refused() -> Outcome {
    let device = own_host()?;
    let (mirror, queue, x, y) =
        (mirror(&device)?, device.queue()?, device.zeros(64)?, device.zeros(64)?);
    let refusal = |command: Command| match queue.submit(command).and_then(|run| run.wait()) {
        Err(error) => (error.kind(), error.to_string()),
        Ok(()) => panic!("the launch ran"),
    };
    for range in
        [NdRange::items(63), NdRange::items(65), NdRange::groups(1, 128), NdRange::items([9, 8])]
    {
        let (kind, text) = refusal(mirror.launch(range, (&x, &y, 0)).into());
        assert!(kind == ErrorKind::InvalidArgument && text.contains("has 64 elements"), "{text}");
    }
    assert!(refusal(mirror.launch(64, (x.slice(..0)?, &y, 0)).into()).1.contains("has 0 elements"));
    let offset = mirror.launch(NdRange::items(64).offset(1), (&x, &y, 0));
    assert_eq!(refusal(offset.into()).0, ErrorKind::Unsupported);
    assert_eq!(refusal(mirror.launch(64, (&x, y.slice(..8)?, 0)).into()).0, ErrorKind::UserCode);

    type Pair = (Out<u32>, Out<u32>);
    let source = Source::new().with_rust_chunks::<Pair>("it", |_, (a, b)| a.swap_with_slice(b));
    let (pair, graph) = (only::<Pair>(&device, source.clone())?, Graph::new(&device));
    let scratch = graph.temporary::<u32>(64)?;
    graph.add(pair.launch(64, (&scratch, &scratch)))?;
    for command in [pair.launch(33, (x.slice(..33)?, x.slice(31..)?)).into(), graph.into()] {
        let (kind, text) = refusal(command);
        assert!(kind == ErrorKind::InvalidArgument && text.contains("0 and 1 overlap"), "{text}");
    }

    // SAFETY: the kernel takes two slices that it writes.
    let untyped = unsafe { device.program(source)?.untyped_kernel("it", &[ArgKind::Out; 2])? };
    let odd = device.zeros::<u8>(5)?.slice(1..)?;
    let args = [cmdgraph::Arg::new(&odd), cmdgraph::Arg::new(x.slice(..1)?)];
    assert!(refusal(untyped.launch(1, args).into()).1.contains("not aligned"));
    Ok(())
}

// Rules: KER-19
#[test]
fn launches_on_chunks_are_ordered_even_if_they_are_called_disjoint() -> Outcome {
    let device = own_host()?;
    let (mirror, graph) = (mirror(&device)?, Graph::new(&device));
    let (x, y) = (device.zeros(8)?, device.zeros(8)?);
    // SAFETY: the graph is never run.
    let add = || graph.add(unsafe { mirror.launch(8, (&x, &y, 0)).disjoint() });
    let (first, second) = (add()?, add()?);
    assert_eq!(graph.predecessors(second)?, [first]);
    Ok(())
}

// Rules: KER-20
#[test]
fn independent_nodes_run_at_the_same_time() -> Outcome {
    let (device, arrived) = (own_host()?, AtomicUsize::new(0));
    // The long node returns only once the whole chain beside it has run.
    let source = Source::new().with_rust::<(Out<u32>, u32)>("it", move |_, (met, awaited)| {
        arrived.fetch_add(1, SeqCst);
        let has_met = !has_helpers() || eventually(|| arrived.load(SeqCst) >= awaited as usize);
        met.set(0, has_met.into());
    });
    let (meet, graph) = (only::<(Out<u32>, u32)>(&device, source)?, Graph::new(&device));
    let met = device.zeros::<u32>(2)?;
    for (word, awaited) in [(0, 2), (0, 0), (0, 0), (1, 4)] {
        graph.add(meet.launch(1, (met.slice(word..=word)?, awaited)))?;
    }
    let queue = device.queue()?;
    queue.submit(&graph.finalize()?)?;
    assert_eq!(queue.read(&met)?, [1, 1]);
    Ok(())
}

// Rules: KER-20
#[test]
fn a_launch_of_few_items_is_shared_once_it_has_proved_long() -> Outcome {
    let (device, threads) = (own_host()?, Arc::new(Mutex::new(HashSet::new())));
    let seen = threads.clone();
    let source = Source::new().with_rust::<()>("it", move |_, ()| {
        seen.lock().unwrap().insert(std::thread::current().id());
        std::thread::sleep(Duration::from_millis(2));
    });
    let (slow, queue) = (only::<()>(&device, source)?, device.queue()?);
    let threads_used = || {
        queue.submit(slow.launch(NdRange::groups(8, 1), ())).unwrap().wait().unwrap();
        threads.lock().unwrap().drain().count()
    };
    assert_eq!(threads_used(), 1);
    assert!(!has_helpers() || eventually(|| threads_used() > 1));
    Ok(())
}
