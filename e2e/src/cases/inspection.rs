//! Pictures, profiles and spans.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use cmdgraph::{
    Address, Child, Command, DynamicGroup, ErrorKind, Event, FinalizeOptions, Graph, InOut,
    Lowering, Param, Profiling, TaskThread,
};
use serde_json::Value;
use tracing::span;

use super::trail::{LEN, Trail, assert_says, chain_of, is_native};
use crate::harness::{Ctx, Outcome, assert_error, cases};
use crate::held::AGES;

cases! {
    both a_picture_shows_kernels_and_arguments ["INSP-1"];
    both a_picture_shows_what_nodes_hold ["INSP-1"];
    once a_picture_gives_the_reason_for_each_edge ["INSP-2"];
    both labels_are_escaped ["INSP-3"];
    both a_picture_opens_bodies_to_any_depth ["INSP-8"];
    both each_use_of_a_child_is_drawn_with_its_bindings ["INSP-8", "INSP-2"];
    once many_to_many_edges_in_a_child_go_through_points ["INSP-8"];
    once labels_inside_clusters_are_escaped ["INSP-3", "INSP-8"];
    once a_picture_of_multiplying_children_is_bounded ["INSP-9"];
    both explain_folds_the_steps_of_a_solver ["INSP-10"];
    both explain_folds_bodies ["INSP-10"];
    once explain_folds_nothing_that_differs ["INSP-10"];
    both profiling_is_off_unless_asked_for ["INSP-4"];
    both a_run_is_timed_as_it_would_run ["INSP-4"];
    both each_node_is_timed ["INSP-5"];
    both a_profile_follows_loops_and_swaps ["INSP-5"];
    both a_trace_is_json_with_a_span_for_each_node ["INSP-6"];
    once calls_have_tracing_spans ["INSP-7"];
}

/// The line of a DOT text that starts with `start`.
#[track_caller]
fn line<'a>(dot: &'a str, start: &str) -> &'a str {
    let found = dot.lines().find(|line| line.trim_start().starts_with(start));
    found.unwrap_or_else(|| panic!("no line starts with `{start}` in:\n{dot}"))
}

fn a_picture_shows_kernels_and_arguments(ctx: &Ctx) -> Outcome {
    let (trail, out, a) = (Trail::new(ctx)?, ctx.device.zeros::<u32>(LEN)?, Param::new(1u32));
    let mirror = ctx.kernels()?.mirror.launch([4, 1], (out.slice(..4)?, &trail.data, &a));
    let graph =
        ctx.graph_of([trail.step(0xbeef), mirror.into(), Command::copy(&trail.data, &out)])?;
    graph.set_label(graph.nodes()[0], "smooth")?;
    graph.update().set(&a, 0x2a).commit()?;

    let dot = graph.to_dot();
    assert!(dot.starts_with("digraph ") && dot.trim_end().ends_with('}'), "{dot}");
    assert_says(line(&dot, "n0 ["), &["node 0", "smooth", "`advance`", "writes", "0x0000beef"]);
    assert_says(line(&dot, "n1 ["), &["`mirror`", "[4, 1]", "reads", "0x0000002a (parameter)"]);
    assert_says(line(&dot, "n2 ["), &["(copy)", "reads", "writes"]);
    assert!(!Graph::new(&ctx.device).to_dot().contains("n0"));
    Ok(())
}

fn a_picture_shows_what_nodes_hold(ctx: &Ctx) -> Outcome {
    let trail = Trail::on_host(ctx)?;
    let group = DynamicGroup::new([trail.step(1), trail.task(2)])?;
    let child = ctx.graph_of([trail.step(3), trail.step(4)])?;
    let graph = ctx.graph_of([(&group).into(), child.into(), Command::repeat(5, trail.step(6))])?;
    graph.update().select(&group, 1).commit()?;
    let dot = graph.to_dot();
    assert_says(line(&dot, "n0 ["), &["0: kernel `advance`", "1 (selected): host task"]);
    assert_says(line(&dot, "n1 ["), &["child graph", "2 nodes"]);
    assert_says(line(&dot, "n2 ["), &["repeat", "body 0: kernel `advance`"]);
    Ok(())
}

fn a_picture_gives_the_reason_for_each_edge(ctx: &Ctx) -> Outcome {
    let (a, b) = (ctx.device.zeros::<u32>(4)?, ctx.device.zeros::<u32>(4)?);
    let data = [Command::fill(&a, 1), Command::copy(&b, &a), Command::fill(&a, 2)];
    let (graph, any_order) = (ctx.graph_of(&data)?, ctx.out_of_order_queue()?);
    let last = graph.add(Command::fill(b.slice(1..2)?, 3))?;
    graph.add_after(Command::empty(), &[last])?;
    ctx.queue.record(&graph, |queue| {
        queue.submit(Command::empty())?;
        any_order.submit_after(Command::empty(), &[&queue.submit(Command::empty())?])?;
        any_order.barrier(&[])
    })?;

    let dot = graph.to_dot();
    let reasons: [(&str, &[&str]); 7] = [
        ("n0 -> n1", &["read after write"]),
        ("n1 -> n2", &["write after read"]),
        ("n1 -> n3", &["write after write", "bytes"]),
        ("n3 -> n4", &["explicit"]),
        ("n5 -> n6", &["queue order"]),
        ("n6 -> n7", &["event"]),
        ("n7 -> n8", &["barrier"]),
    ];
    reasons.into_iter().for_each(|(edge, words)| assert_says(line(&dot, edge), words));
    let edges = graph.nodes().into_iter().map(|node| graph.predecessors(node).map(|it| it.len()));
    assert_eq!(dot.matches(" -> ").count(), edges.sum::<Result<usize, _>>()?);
    Ok(())
}

const AWKWARD: &str = "a \"b\" \\N &lt;\n\"]; n9 [x=\"\u{7} é\\";

fn labels_are_escaped(ctx: &Ctx) -> Outcome {
    let graph = ctx.graph_of([Command::empty()])?;
    let plain = graph.to_dot();
    graph.set_label(graph.nodes()[0], AWKWARD)?;
    let dot = graph.to_dot();
    assert_eq!(dot.lines().count(), plain.lines().count(), "{dot}");

    // Reads the quoted string as Graphviz does: it must end where the line does.
    let (_, quoted) = line(&dot, "n0 [").split_once('"').expect("the label is quoted");
    let (mut letters, mut shown) = (quoted.chars(), String::new());
    while let Some(letter) = letters.next().filter(|letter| *letter != '"') {
        match (letter == '\\').then(|| letters.next()).flatten() {
            None => shown.push(letter),
            Some('l') => shown.push('\n'),
            Some(escaped @ ('"' | '\\')) => shown.push(escaped),
            Some(other) => panic!("Graphviz would expand `\\{other}` in {dot}"),
        }
    }
    assert_eq!(letters.as_str(), "];");
    assert_says(&shown, &["N &amp;lt;", "n9 [x=", "é"]);
    assert!(!shown.contains('\u{7}'));
    Ok(())
}

/// The labels of the clusters around the box `id`, outermost first, without the empty ones.
#[track_caller]
fn frames<'a>(dot: &'a str, id: &str) -> Vec<&'a str> {
    let (wanted, mut open) = (format!("{id} ["), Vec::new());
    let mut lines = dot.lines().map(str::trim_start);
    while let Some(line) = lines.next() {
        if line.starts_with("subgraph cluster_") {
            let label = lines.next().and_then(|line| line.strip_prefix("graph [label=\""));
            open.push(label.expect("a cluster has a label").rsplit_once("\\l\"").map(|it| it.0));
        } else if line == "}" {
            open.pop();
        } else if line.starts_with(&wanted) {
            assert!(!open.is_empty(), "{id} is in no cluster:\n{dot}");
            return open.into_iter().flatten().collect();
        }
    }
    panic!("{id} is not in:\n{dot}")
}

fn a_picture_opens_bodies_to_any_depth(ctx: &Ctx) -> Outcome {
    let (trail, flag) = (Trail::on_host(ctx)?, ctx.device.zeros::<u32>(1)?);
    let pair = ctx.graph_of([trail.step(0xa), trail.step(0xb)])?;
    let group = DynamicGroup::new([trail.task(0xc), (&pair).into()])?;
    let cases = Command::switch(&flag, [trail.step(0xd), (&group).into()]);
    let body = ctx.graph_of([trail.step(1), Command::if_else(&flag, &pair, cases)])?;
    let graph =
        ctx.graph_of([trail.step(2), Command::while_nonzero(&flag, 9, body), trail.step(3)])?;
    graph.update().select(&group, 1).commit()?;

    let dot = graph.to_dot();
    let (turn, otherwise, case) = ("body 0: each turn", "body 1: if zero", "body 1: case 1");
    let boxes: [(&str, &str, &[&str]); 6] = [
        ("n1", "node 1 (while)", &[]),
        ("n1_b0_0", "node 1/0 (kernel `advance`)", &[turn]),
        ("n1_b0_1_b0_1", "0x0000000b", &[turn, "body 0: if not zero"]),
        ("n1_b0_1_b1_b0", "0x0000000d", &[turn, otherwise, "body 0: case 0"]),
        ("n1_b0_1_b1_b1_b0", "host task", &[turn, otherwise, case, "alternative 0"]),
        ("n1_b0_1_b1_b1_b1_0", "0x0000000a", &[turn, otherwise, case, "alternative 1 (selected)"]),
    ];
    for (id, words, around) in boxes {
        assert_says(line(&dot, &format!("{id} [")), &[words]);
        assert_eq!(frames(&dot, id), around, "{dot}");
    }
    assert_says(line(&dot, "n0 -> n1 "), &["after write", "lhead=cluster_n1]"]);
    // The longest way down is while, step, if, switch, group and the pair.
    assert_says(line(&dot, "n1 -> n2 "), &["after write", "ltail=cluster_n1,", "minlen=7"]);
    assert_says(line(&dot, "n1_b0_0 -> n1_b0_1 "), &["after write", "lhead=cluster_n1_b0_1,"]);
    assert_says(&dot, &["compound=true", "subgraph cluster_n1 {", "subgraph cluster_n1_b0_1 {"]);
    assert_eq!(dot.matches('{').count(), dot.matches('}').count());
    Ok(())
}

fn each_use_of_a_child_is_drawn_with_its_bindings(ctx: &Ctx) -> Outcome {
    let (a, b) = (ctx.device.zeros::<u32>(4)?, ctx.device.zeros::<u32>(4)?);
    let (target, value, child) = (Param::new(&b), Param::new(7u32), Graph::new(&ctx.device));
    child.add(Command::fill(&a, 1))?;
    child.add_after(Command::empty(), &[child.add(Command::fill(&target, &value))?])?;
    let bound = Child::new(&child).bind(&target, &a).bind(&value, 8);
    let dot = ctx.graph_of([Command::from(&child), bound.into()])?.to_dot();

    assert_says(line(&dot, "n0_1 ["), &["node 0/1 (fill)", "0x00000007"]);
    assert_says(line(&dot, "n1_1 ["), &["node 1/1 (fill)", "0x00000008"]);
    // Only the second use fills one buffer twice.
    assert!(!dot.contains("n0_0 -> n0_1"), "{dot}");
    assert_says(line(&dot, "n1_0 -> n1_1"), &["write after write"]);
    assert_says(line(&dot, "n0_1 -> n0_2"), &["explicit"]);
    Ok(())
}

fn many_to_many_edges_in_a_child_go_through_points(ctx: &Ctx) -> Outcome {
    let (cells, child) = (ctx.device.zeros::<u32>(200)?, Graph::new(&ctx.device));
    for cell in 0..200 {
        child.add(Command::fill(cells.slice(cell..cell + 1)?, 1))?;
    }
    (0..200).try_for_each(|_| child.add(Command::prefetch(&cells)).map(drop))?;
    let dot = ctx.graph_of([child])?.to_dot();
    assert_says(line(&dot, "n0_j0 ["), &["shape=point"]);
    assert_says(&dot, &["-> n0_j0 ", "-> n0_399 "]);
    assert!(dot.matches(" -> ").count() < 2000, "an edge for each pair would make 40,000");
    Ok(())
}

fn labels_inside_clusters_are_escaped(ctx: &Ctx) -> Outcome {
    let picture = |label: &str| -> Outcome<String> {
        let body = Command::from(ctx.graph_of([Command::empty().label(label)])?).label(label);
        Ok(ctx.graph_of([Command::repeat(2, body).label(label)])?.to_dot())
    };
    // What is left of a picture without its quoted strings, which Graphviz only shows.
    let syntax = |dot: &str| -> String {
        let unescaped = dot.replace("\\\\", "").replace("\\\"", "");
        unescaped.split('"').step_by(2).collect()
    };
    let dot = picture(AWKWARD)?;
    assert_eq!(syntax(&dot), syntax(&picture("plain")?));
    // The loop, the body's cluster and the node inside each show the label.
    assert_eq!(dot.matches("\\\\\\\\N &amp;lt;").count(), 3, "{dot}");
    Ok(())
}

fn a_picture_of_multiplying_children_is_bounded(ctx: &Ctx) -> Outcome {
    let doubled = |leaf: Command| -> Outcome<String> {
        let double = |inner: Command, _| ctx.graph_of([&inner, &inner]).map(Command::from);
        Ok(ctx.graph_of([(0..15).try_fold(leaf, double)?, Command::empty()])?.to_dot())
    };
    let dot = doubled(Command::empty())?;
    assert_eq!(dot.matches("[label=\"node 0/").count(), 10_000);
    assert_says(line(&dot, "n0_1 ["), &["2 nodes", "not opened"]);
    assert_says(line(&dot, "n1 ["), &["node 1 (empty)"]);

    let dot = doubled(Command::empty().label(&"x".repeat(20_000)))?;
    assert!((16 << 20..17 << 20).contains(&dot.len()), "{} bytes", dot.len());
    assert_eq!(dot.matches('{').count(), dot.matches('}').count());
    Ok(())
}

/// The lines of `explain` about the partitions of `commands`, replayed one after the other.
fn replayed_plan(ctx: &Ctx, commands: &[Command]) -> Outcome<Vec<String>> {
    let options = FinalizeOptions::new().lowering(Lowering::Replay);
    let text = chain_of(ctx, commands)?.finalize_with(options)?.explain();
    Ok(text.lines().skip(1).take_while(|line| line.starts_with(' ')).map(String::from).collect())
}

fn explain_folds_the_steps_of_a_solver(ctx: &Ctx) -> Outcome {
    let trail = Trail::on_host(ctx)?;
    let step = |number| {
        let log = trail.task(3).label(&format!("log {number}"));
        [trail.step(1), Command::repeat(4, trail.step(2)), log]
    };
    let commands = Vec::from_iter((0..100).flat_map(step).chain([trail.task(4).label("save")]));
    let expected = [
        "  partition 0: replayed, 1 node, 0 edges (replay was asked for)",
        "  partition 1, after [0]: node 1 (repeat), driven by the host (replay was asked for)",
        "    body 0:",
        "      partition 0: replayed, 1 node, 0 edges (replay was asked for)",
        "  partition 2, after [1]: node 2 \"log 0\" (host task), on a worker thread",
        "  partitions 3 to 299, the first after [2]: like partitions 0 to 2, 99 more times, \
         up to node 299 \"log 99\" (host task)",
        "  partition 300, after [299]: node 300 \"save\" (host task), on a worker thread",
    ];
    assert_eq!(replayed_plan(ctx, &commands)?, expected);
    Ok(())
}

fn explain_folds_bodies(ctx: &Ctx) -> Outcome {
    let (trail, flag) = (Trail::on_host(ctx)?, ctx.device.zeros::<u32>(1)?);
    let body = chain_of(ctx, &[trail.step(1), trail.task(2), trail.step(3), trail.task(4)])?;
    let commands = [
        Command::repeat(2, &body),
        Command::switch(&flag, (0..50).map(|case| trail.step(case)).chain([trail.task(5)])),
        Command::while_nonzero(&flag, 2, &body),
    ];
    let plan = replayed_plan(ctx, &commands)?;
    assert_eq!(plan.len(), 14, "{plan:#?}");
    assert_eq!(plan[9], "    bodies 1 to 49: like body 0, 49 more times");
    assert_says(&plan[11], &["(host task)"]);
    assert_says(&plan[12], &["(while), driven by the host (replay was asked for)"]);
    assert_eq!(plan[13], "    body 0: 4 partitions, like body 0 of node 0 (repeat)");
    Ok(())
}

fn explain_folds_nothing_that_differs(ctx: &Ctx) -> Outcome {
    let trail = Trail::on_host(ctx)?;
    let named = ["a", "b", "c", "d", "e", "f"].map(|name| trail.task(1).label(name));
    assert_eq!(replayed_plan(ctx, &named)?.len(), 6);
    assert_eq!(replayed_plan(ctx, &vec![trail.task(1); 4])?.len(), 4, "too few to fold");

    // The loops read alike, and only their bodies differ.
    let mut loops = vec![Command::repeat(2, trail.step(1)); 21];
    loops[10] = Command::repeat(2, trail.task(1));
    let plan = replayed_plan(ctx, &loops)?.join("\n");
    assert_says(&plan, &["partitions 1 to 9,", "node 10 (host task)", "partitions 12 to 20,"]);
    Ok(())
}

fn profiled(ctx: &Ctx, graph: &Graph, profiling: Profiling) -> Outcome<Event> {
    Ok(ctx.queue.submit(graph.finalize_with(FinalizeOptions::new().profiling(profiling))?)?)
}

const NAP: Duration = Duration::from_millis(20);

/// A task that takes [`NAP`] at least, between the steps of `trail`.
fn nap(trail: &Trail) -> Command {
    Command::host_task::<(Address<InOut<u32>>,)>((&trail.data,), |_| {
        std::thread::sleep(NAP);
        Ok(())
    })
}

fn profiling_is_off_unless_asked_for(ctx: &Ctx) -> Outcome {
    let trail = Trail::new(ctx)?;
    let exec = ctx.graph_of([trail.step(1)])?.finalize()?;
    let recorded = ctx.queue.record(&Graph::new(&ctx.device), |queue| queue.submit(&exec))?;
    for event in [ctx.queue.submit(&exec)?, ctx.queue.submit(trail.step(2))?] {
        assert_error(event.profile(), ErrorKind::InvalidState, &["profiling"]);
    }
    assert_error(recorded.profile(), ErrorKind::InvalidState, &["recorded"]);
    trail.expect(&[1, 2])
}

fn a_run_is_timed_as_it_would_run(ctx: &Ctx) -> Outcome {
    let trail = Trail::new(ctx)?;
    let graph = ctx.graph_of([trail.step(1), nap(&trail), trail.step(2)])?;
    let exec = graph.finalize_with(FinalizeOptions::new().profiling(Profiling::Run))?;
    assert_eq!(is_native(&exec), is_native(&graph.finalize()?));
    for run in [ctx.queue.submit(&exec)?, ctx.out_of_order_queue()?.submit(&exec)?] {
        let profile = run.profile()?;
        // Half, since the device has a clock of its own.
        assert!((NAP / 2..AGES).contains(&profile.duration()), "{profile:?}");
        assert!(profile.nodes().is_empty());
    }
    let empty = profiled(ctx, &Graph::new(&ctx.device), Profiling::Run)?;
    assert!(empty.profile()?.duration() < AGES);
    trail.expect(&[1, 2, 1, 2])
}

fn each_node_is_timed(ctx: &Ctx) -> Outcome {
    let (trail, out) = (Trail::new(ctx)?, ctx.device.zeros::<u32>(LEN)?);
    let graph = ctx.graph_of([trail.step(1), nap(&trail), Command::copy(&out, &trail.data)])?;
    graph.set_label(graph.nodes()[2], "save")?;
    let profile = profiled(ctx, &graph, Profiling::Nodes)?.profile()?;

    let (tasks, device): (Vec<_>, Vec<_>) = profile.nodes().iter().partition(|node| node.on_host);
    let ([task], [kernel, copy]) = (&tasks[..], &device[..]) else { panic!("{profile:?}") };
    let names = [&kernel.name, &task.name, &copy.name];
    assert_eq!(
        names,
        ["node 0 (kernel `advance`)", "node 1 (host task)", "node 2 \"save\" (copy)"]
    );
    assert!(task.duration >= NAP, "{profile:?}");
    assert!(kernel.start + kernel.duration + NAP / 2 <= copy.start, "{profile:?}");
    assert!(copy.start + copy.duration <= profile.duration(), "{profile:?}");
    trail.expect(&[1])
}

fn a_profile_follows_loops_and_swaps(ctx: &Ctx) -> Outcome {
    let (trail, turns) = (Trail::new(ctx)?, Param::new(3u32));
    let pair = ctx.graph_of([trail.step(2), trail.step(3)])?;
    let group = DynamicGroup::new([trail.step(4), pair.into()])?;
    let graph = ctx.graph_of([Command::repeat(&turns, trail.step(1)), (&group).into()])?;
    let exec = graph.finalize_with(FinalizeOptions::new().profiling(Profiling::Nodes))?;
    let first = ctx.queue.submit(&exec)?;
    exec.update().set(&turns, 0).select(&group, 1).commit()?;
    let second = ctx.queue.submit(&exec)?;

    for (run, nodes) in [(second, &["1/0", "1/1"][..]), (first, &["0", "0", "0", "1"])] {
        let names = Vec::from_iter(run.profile()?.nodes().iter().map(|node| node.name.clone()));
        let expected = nodes.iter().map(|node| format!("node {node} (kernel `advance`)"));
        assert_eq!(names, Vec::from_iter(expected));
    }
    trail.expect(&[1, 1, 1, 4, 2, 3])
}

fn a_trace_is_json_with_a_span_for_each_node(ctx: &Ctx) -> Outcome {
    let trail = Trail::on_host(ctx)?;
    let graph = ctx.graph_of([trail.step(1), trail.task(2), trail.step(3)])?;
    graph.set_label(graph.nodes()[0], AWKWARD)?;
    let profile = profiled(ctx, &graph, Profiling::Nodes)?.profile()?;

    let trace: Value = serde_json::from_str(&profile.to_chrome_trace())?;
    let events = trace["traceEvents"].as_array().expect("the events are an array");
    let spans: Vec<_> = events.iter().filter(|event| event["ph"] == "X").collect();
    assert_eq!(spans.len(), 4, "the run and three nodes: {trace}");
    for node in profile.nodes() {
        let span = spans.iter().find(|span| span["name"] == node.name.as_str());
        let span = span.unwrap_or_else(|| panic!("{} is not in {trace}", node.name));
        for (field, time) in [("ts", node.start), ("dur", node.duration)] {
            let micros = span[field].as_f64().expect("a time is a number");
            assert!((micros - time.as_secs_f64() * 1e6).abs() < 0.01, "{span}");
        }
        let track = events.iter().find(|event| event["ph"] == "M" && event["tid"] == span["tid"]);
        let expected = if node.on_host { "host" } else { "device" };
        assert_eq!(track.map(|track| &track["args"]["name"]), Some(&Value::from(expected)));
    }
    trail.expect(&[1, 2, 3])
}

/// Keeps the names of the spans that are made.
#[derive(Default)]
struct SpanNames(Mutex<Vec<&'static str>>);

impl tracing::Subscriber for SpanNames {
    fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
        metadata.target().starts_with("cmdgraph")
    }

    fn new_span(&self, span: &span::Attributes<'_>) -> span::Id {
        let mut names = self.0.lock().expect("nothing panics under the lock");
        names.push(span.metadata().name());
        span::Id::from_u64(names.len() as u64)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn event(&self, _: &tracing::Event<'_>) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

fn calls_have_tracing_spans(ctx: &Ctx) -> Outcome {
    let (trail, a, own) = (Trail::on_host(ctx)?, Param::new(1u32), TaskThread::new());
    let (graph, names) = (ctx.graph_of([trail.task(&a)])?, Arc::new(SpanNames::default()));
    tracing::subscriber::with_default(names.clone(), || {
        // The subscriber is this thread's, so the task has to run here.
        let exec = graph.finalize_with(FinalizeOptions::new().host_tasks_on(&own))?;
        exec.update_from(&graph)?;
        exec.update().set(&a, 2).commit()?;
        own.run_until(&ctx.queue.submit(&exec)?)
    })?;
    let expected = ["finalize", "update_from", "commit", "submit", "host task"];
    let mut names = names.0.lock().expect("nothing panics under the lock").clone();
    names.retain(|name| expected.contains(name));
    assert_eq!(names, expected);
    trail.expect(&[2])
}
