//! One launch of a kernel, as plain data.

/// A range of global memory.
#[derive(Clone, Debug)]
pub struct Allocation {
    /// The address of its first byte.
    pub address: u64,
    /// Its contents before the launch.
    pub bytes: Vec<u8>,
    /// Whether another device keeps writing it. A load then gives a different value after each
    /// barrier, fence, atomic or volatile access, which shows a load that moved across one.
    pub restless: bool,
}

/// The value of one parameter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Arg {
    /// A scalar, a struct or a null pointer.
    Bytes(Vec<u8>),
    /// An address in global memory.
    Pointer {
        /// An index into [`Launch::memory`].
        allocation: usize,
        /// Bytes from the allocation's start.
        offset: usize,
    },
}

/// Sizes, arguments and memory.
#[derive(Clone, Debug)]
pub struct Launch {
    /// Blocks in each dimension.
    pub grid: [u32; 3],
    /// Threads of a block in each dimension.
    pub block: [u32; 3],
    /// Bytes of dynamic shared memory.
    pub shared_bytes: u32,
    /// One for each parameter.
    pub args: Vec<Arg>,
    /// All the global memory that the kernel may touch.
    pub memory: Vec<Allocation>,
}

impl Launch {
    /// A launch with no arguments yet.
    pub fn new(grid: [u32; 3], block: [u32; 3]) -> Self {
        Self { grid, block, shared_bytes: 0, args: Vec::new(), memory: Vec::new() }
    }

    /// Appends an argument that is passed by value.
    pub fn value(&mut self, bytes: &[u8]) {
        self.args.push(Arg::Bytes(bytes.to_vec()));
    }

    /// Appends a pointer to a new allocation, at a random multiple of 16.
    pub fn buffer(&mut self, rng: &mut fastrand::Rng, bytes: Vec<u8>) {
        let allocation = self.memory.len();
        // Some allocations cross a multiple of 4 GiB, where 32-bit address arithmetic goes wrong.
        let boundary = (rng.u64(1..64) * 64 + allocation as u64 * 2) << 32;
        let address = boundary - 16 * if rng.bool() { rng.u64(..16) } else { rng.u64(..1 << 27) };
        self.memory.push(Allocation { address, bytes, restless: false });
        self.args.push(Arg::Pointer { allocation, offset: 0 });
    }

    pub(crate) fn bytes_of(&self, arg: &Arg) -> Vec<u8> {
        match *arg {
            Arg::Bytes(ref bytes) => bytes.clone(),
            Arg::Pointer { allocation, offset } => {
                (self.memory[allocation].address + offset as u64).to_le_bytes().to_vec()
            }
        }
    }
}
