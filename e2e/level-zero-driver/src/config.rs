//! What the environment asks of the driver.

use std::env::var;
use std::sync::LazyLock;

use cmdgraph_level_zero_sys::*;

use crate::report::violation;

pub struct Config {
    pub seed: u64,
    pub allow_leaks: bool,
    pub new_api: bool,
    /// Whether it poses as release 24.39 of Intel's driver.
    pub old_intel: bool,
    pub append_lists: bool,
    pub global_offset: bool,
    pub cooperative: bool,
    /// The parts of a launch that can be changed; zero hides the extension.
    pub mutable: u32,
}

const MUTABLE: [(&str, u32); 5] = [
    ("mutable-arguments", ZE_MUTABLE_COMMAND_EXP_FLAG_KERNEL_ARGUMENTS),
    ("mutable-group-count", ZE_MUTABLE_COMMAND_EXP_FLAG_GROUP_COUNT),
    ("mutable-group-size", ZE_MUTABLE_COMMAND_EXP_FLAG_GROUP_SIZE),
    ("mutable-offset", ZE_MUTABLE_COMMAND_EXP_FLAG_GLOBAL_OFFSET),
    ("mutable-kernel", ZE_MUTABLE_COMMAND_EXP_FLAG_KERNEL_INSTRUCTION),
];

pub static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    let hidden = var("CMDGRAPH_ZE_HIDE").unwrap_or_default();
    let mut hidden: Vec<_> = hidden.split(',').filter(|name| !name.is_empty()).collect();
    let mut shown = |name| hidden.extract_if(.., |hidden| *hidden == name).count() == 0;

    let old_intel = match var("CMDGRAPH_ZE_RELEASE").unwrap_or_default().as_str() {
        "" => false,
        "24.39" => true,
        other => violation("setup", format_args!("CMDGRAPH_ZE_RELEASE cannot be {other}")),
    };
    let new_api = shown("new-api") && !old_intel;
    let parts = MUTABLE.iter().filter(|(name, _)| shown(name)).map(|(_, flag)| flag).sum();
    let config = Config {
        seed: var("CMDGRAPH_ZE_SEED").map_or(1, |seed| {
            seed.parse().unwrap_or_else(|_| violation("setup", "CMDGRAPH_ZE_SEED is not a number"))
        }),
        allow_leaks: var("CMDGRAPH_ZE_LEAKS").is_ok_and(|value| value == "allow"),
        new_api,
        old_intel,
        append_lists: shown("append-lists") && new_api,
        global_offset: shown("global-offset"),
        cooperative: shown("cooperative"),
        mutable: if shown("mutable") && new_api { parts } else { 0 },
    };
    if !hidden.is_empty() {
        violation("setup", format_args!("CMDGRAPH_ZE_HIDE has unknown features: {hidden:?}"));
    }
    config
});
