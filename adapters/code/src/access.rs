//! Infers from a kernel's PTX which of its parameters it reads and writes memory through.

/// Eight bytes of a kernel's parameters that it uses as a global address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pointer {
    /// The parameter's index.
    pub parameter: usize,
    /// Where the address is in the parameter, which is not zero only in a struct.
    pub offset: usize,
    /// Whether the kernel may write through it, or orders itself against another kernel by it.
    pub is_written: bool,
}

/// Every pointer through which the kernel `symbol` of `module` reaches global memory, in order.
///
/// Each access is at one of these plus an offset. A word that is not listed is never the base of an
/// address, and is never stored as one. A listed word may still be a number that is added to another
/// pointer, so one that points into no allocation is a number.
///
/// # Errors
///
/// The reason that the kernel may reach other memory too, such as a pointer that it loads.
pub fn pointers(_module: &str, _symbol: &str) -> Result<Vec<Pointer>, String> {
    Err("its accesses are not known".to_owned())
}
