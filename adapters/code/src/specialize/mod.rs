//! Specialises a PTX kernel for one kind of launch.

use cmdgraph_adapter::{Changes, Facts, Recipe};

/// A module whose kernel was specialised.
pub struct Output {
    /// The new PTX. The kernel keeps its symbol and its parameters.
    pub text: String,
    /// What it relies on, which the given facts imply.
    pub assumed: Facts,
    /// How it differs from the original.
    pub changes: Changes,
}

/// Specialises the kernel `symbol` of `module`, which is as the user wrote it.
///
/// `facts` has one argument for each of the kernel's PTX parameters. With `programmatic`, the result
/// triggers its successors and waits for its predecessors itself. The result is a module of its
/// own, so the kernel must use no variable whose identity matters.
///
/// # Errors
///
/// The reason that the kernel is left alone, such as an instruction that is not known.
pub fn specialize(
    _module: &str,
    _symbol: &str,
    _facts: &Facts,
    _recipe: Recipe,
    _programmatic: bool,
) -> Result<Output, String> {
    Err("the compiler has no passes yet".to_owned())
}
