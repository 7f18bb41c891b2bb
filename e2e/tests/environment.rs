//! The environment's variables. This is the only test of its process, since it sets them.

use cmdgraph::{
    Backend, Command, Device, ErrorKind, FinalizeOptions, Graph, Lowering, Param, UpdateMethod,
};

fn set(variable: &str, value: &str) {
    // SAFETY: the only other threads are the host device's, which call no C code that reads it.
    unsafe { std::env::set_var(variable, value) };
}

fn switched_off(graph: &Graph) -> cmdgraph::Result<Vec<String>> {
    let plan = graph.finalize()?.explain();
    Ok(plan.lines().filter_map(|line| Some(line.trim().strip_suffix(": off")?.into())).collect())
}

#[track_caller]
fn assert_refused(graph: &Graph, words: [&str; 2]) {
    let error = graph.finalize().expect_err("the value is unknown");
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{error}");
}

// Rules: DEV-1, DEV-3, DEV-7, FAL-4, OPT-2, SPEC-1
#[test]
fn variables_steer_the_library() -> cmdgraph::Result<()> {
    steer_finalize()?;
    // Last, because it loads drivers, whose threads may read the environment.
    steer_the_choice_of_device()
}

fn steer_the_choice_of_device() -> cmdgraph::Result<()> {
    set("CMDGRAPH_DEVICE", " HOST ");
    assert_eq!(Device::best()?.name(), "host");
    set("CMDGRAPH_DEVICE", "host:1");
    let error = Device::best().expect_err("there is one host device");
    assert!(error.to_string().contains("CMDGRAPH_DEVICE"), "{error}");

    set("CMDGRAPH_DEVICE", "");
    let mut has_gpu = false;
    for backend in Backend::all() {
        match backend.devices() {
            Ok(devices) => has_gpu |= devices.iter().any(|info| info.is_gpu()),
            Err(why) => {
                let error = Device::open(&backend.to_string()).expect_err("it has no device");
                assert_eq!(error.kind(), ErrorKind::Unavailable);
                assert!(error.to_string().ends_with(&why.to_string()), "{error}");
            }
        }
    }
    assert_eq!(Device::best()?.info().is_gpu(), has_gpu);
    Ok(())
}

fn steer_finalize() -> cmdgraph::Result<()> {
    let device = Device::open("host")?;
    let (graph, value) = (Graph::new(&device), Param::new(1u32));
    graph.add(Command::fill(device.zeros::<u32>(1)?, &value))?;

    set("CMDGRAPH_LOWERING", "");
    set("CMDGRAPH_DISABLE", "Cheap-Swaps, true_dependencies");
    assert_eq!(switched_off(&graph)?, ["true-dependencies", "cheap-swaps"]);
    set("CMDGRAPH_DISABLE", "all");
    assert_eq!(switched_off(&graph)?.len(), cmdgraph::Optimizations::all().iter().count());
    set("CMDGRAPH_DISABLE", "inlining");
    assert_refused(&graph, ["inlining", "redundant-edges"]);
    set("CMDGRAPH_DISABLE", "");
    assert!(switched_off(&graph)?.is_empty());

    let (unsaid, on) = (FinalizeOptions::new(), "specialize: no launch in a native graph");
    for (value, disabled, options, ending) in [
        ("", "", unsaid.clone(), "specialize: not asked for"),
        ("1", "", unsaid.clone(), on),
        ("1", "", unsaid.clone().specialize(false), "specialize: refused"),
        ("1", "specialize", unsaid.clone().specialize(true), "specialize: off"),
        ("0", "", unsaid.clone(), "specialize: refused"),
        ("0", "", unsaid.specialize(true), on),
    ] {
        set("CMDGRAPH_SPECIALIZE", value);
        set("CMDGRAPH_DISABLE", disabled);
        let plan = graph.finalize_with(options)?.explain();
        assert!(plan.ends_with(ending), "{plan}");
    }
    set("CMDGRAPH_SPECIALIZE", "yes");
    assert_refused(&graph, ["CMDGRAPH_SPECIALIZE", "1 or 0"]);
    set("CMDGRAPH_SPECIALIZE", "");

    for (name, lowering, method) in [
        ("auto", Lowering::Auto, UpdateMethod::Patched),
        ("native", Lowering::Auto, UpdateMethod::Patched),
        ("Rerecord", Lowering::Auto, UpdateMethod::Rebuilt),
        ("replay", Lowering::Auto, UpdateMethod::Replayed),
        ("replay", Lowering::Native, UpdateMethod::Patched),
    ] {
        set("CMDGRAPH_LOWERING", name);
        let exec = graph.finalize_with(FinalizeOptions::new().lowering(lowering))?;
        assert_eq!(exec.update().set(&value, 2).commit()?.method(), method, "{name}");
    }
    set("CMDGRAPH_LOWERING", "fast");
    assert_refused(&graph, ["fast", "rerecord"]);
    Ok(())
}
