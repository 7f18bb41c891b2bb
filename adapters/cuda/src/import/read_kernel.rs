//! Reads a kernel node: its function, its argument bytes and its launch attributes.
//!
//! An attribute counts as set if a new node of the same function has another value, and is carried
//! only if such a node accepts it. So no default is assumed. It runs on the importing thread, with
//! the context current.

use std::collections::HashMap;
use std::ffi::{CStr, c_void};
use std::mem::MaybeUninit;
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;

use cmdgraph_adapter::{Result, unsupported};
use cudarc::driver::sys::{CUDA_KERNEL_NODE_PARAMS, CUfunction, CUgraphNode};

use super::described::{KernelNode, Work};
use crate::abi::Attribute;
use crate::context::{Context, Owned};
use crate::driver::{cu, stable, too_old};

/// The keys of a launch's `extra` list.
const END: usize = 0;
const BUFFER: usize = 1;
const BUFFER_SIZE: usize = 2;

/// The attributes that a kernel node can have, each with the bytes of its value.
const ATTRIBUTES: [(u32, usize); 11] = [
    (Attribute::ACCESS_WINDOW, 28),
    (Attribute::COOPERATIVE, 4),
    (Attribute::CLUSTER, 12),
    // The clusters' scheduling policy, the priority, the map of memory domains and the domain.
    (5, 4),
    (8, 4),
    (9, 2),
    (10, 4),
    // The preferred cluster, the shared memory carve-out and the NVLink scheduling hint.
    (11, 12),
    (14, 4),
    (16, 4),
    (Attribute::DEVICE_UPDATABLE, 4),
];

struct Signature {
    function: CUfunction,
    symbol: Arc<str>,
    /// The offset and the size of each parameter.
    parameters: Vec<(usize, usize)>,
}

/// The nodes that its methods take are live kernel nodes.
pub(super) struct KernelReader<'a> {
    context: &'a Arc<Context>,
    /// By the `CUfunction` and the `CUkernel` that a node names.
    signatures: HashMap<[usize; 2], Rc<Signature>>,
    /// By function and the values of all attributes, those that are set.
    set: HashMap<(CUfunction, Vec<Attribute>), Vec<Attribute>>,
}

impl<'a> KernelReader<'a> {
    pub fn new(context: &'a Arc<Context>) -> Self {
        Self { context, signatures: HashMap::new(), set: HashMap::new() }
    }

    pub fn read(&mut self, node: CUgraphNode) -> Result<Work> {
        let mut params = MaybeUninit::<CUDA_KERNEL_NODE_PARAMS>::zeroed();
        // SAFETY: the call only writes the parameters, for which zeros are valid too.
        let params = unsafe {
            cu!(cuGraphKernelNodeGetParams_v2(node, params.as_mut_ptr()))?;
            params.assume_init()
        };
        if !params.ctx.is_null() && params.ctx != self.context.raw() {
            return Ok(Work::Other("a kernel of another context".to_owned()));
        }
        let signature = self.signature(&params)?;
        let about = |error| unsupported(format!("kernel `{}`: {error}", signature.symbol));
        // SAFETY: the node owns what its parameters point to, and the sizes are its function's.
        let mut arguments = unsafe { arguments(&params, &signature.parameters) }.map_err(about)?;

        let all = self.attributes(node);
        let value = |id| all.iter().find(|it| it.id == id).map_or([0; 3], Attribute::numbers);
        if value(Attribute::DEVICE_UPDATABLE)[0] != 0 {
            let symbol = &signature.symbol;
            return Ok(Work::Other(format!("kernel `{symbol}`, which the device may update")));
        }
        let (cluster, cooperative) = (value(Attribute::CLUSTER), value(Attribute::COOPERATIVE));
        let key = (signature.function, all);
        let attributes = match self.set.get(&key) {
            Some(set) => set.clone(),
            None => {
                let set = self.those_set(&key, &params, &mut arguments).map_err(about)?;
                self.set.entry(key).or_insert(set).clone()
            }
        };
        Ok(Work::Kernel(KernelNode {
            function: signature.function as usize,
            symbol: signature.symbol.clone(),
            grid: [params.gridDimX, params.gridDimY, params.gridDimZ],
            block: [params.blockDimX, params.blockDimY, params.blockDimZ],
            shared_bytes: params.sharedMemBytes,
            cluster: (cluster != [0; 3]).then(|| cluster.map(|size| size.max(1) as usize)),
            cooperative: cooperative[0] != 0,
            attributes,
            arguments,
        }))
    }

    fn signature(&mut self, params: &CUDA_KERNEL_NODE_PARAMS) -> Result<Rc<Signature>> {
        let key = [params.func as usize, params.kern as usize];
        if let Some(known) = self.signatures.get(&key) {
            return Ok(known.clone());
        }
        let driver = self.context.driver;
        let query = driver.cuFuncGetParamInfo.ok_or_else(|| too_old("cuFuncGetParamInfo"))?;
        let (mut function, mut name) = (params.func, ptr::null());
        // SAFETY: the node keeps its function or kernel, and the calls only write their results.
        unsafe {
            // A launch may be given a `CUkernel` in place of its function.
            if function.is_null() || cu!(driver => cuFuncGetName(&mut name, function)).is_err() {
                let kernel = if params.kern.is_null() { function.cast() } else { params.kern };
                cu!(cuKernelGetFunction(&mut function, kernel))?;
                cu!(driver => cuFuncGetName(&mut name, function))?;
            }
        }
        if name.is_null() {
            return Err(unsupported("a kernel has no name"));
        }
        // SAFETY: the name is a C string that lives as long as the function.
        let symbol = unsafe { CStr::from_ptr(name) }.to_string_lossy().into();
        let parameter = |index| {
            let (mut offset, mut size) = (0, 0);
            // SAFETY: the function is alive, and an index past the end is only an error.
            (unsafe { query(function, index, &mut offset, &mut size) } == 0)
                .then_some((offset, size))
        };
        let signature =
            Signature { function, symbol, parameters: (0..).map_while(parameter).collect() };
        Ok(self.signatures.entry(key).or_insert(Rc::new(signature)).clone())
    }

    /// The value of each attribute that this driver knows.
    fn attributes(&self, node: CUgraphNode) -> Vec<Attribute> {
        let driver = self.context.driver;
        let get = |&(id, bytes): &(u32, usize)| {
            let mut attribute = Attribute::new(id, []);
            let value = &mut attribute.value;
            // SAFETY: the value has the size of the driver's union.
            unsafe { cu!(driver => cuGraphKernelNodeGetAttribute(node, id, value)) }.ok()?;
            value.0[bytes..].fill(0);
            Some(attribute)
        };
        ATTRIBUTES.iter().filter_map(get).collect()
    }

    /// Those of `all` that a new node of `function` lacks, apart from the cluster and the
    /// cooperative flag. It fails if the new node does not take them.
    fn those_set(
        &self,
        (function, all): &(CUfunction, Vec<Attribute>),
        params: &CUDA_KERNEL_NODE_PARAMS,
        arguments: &mut [Vec<u8>],
    ) -> Result<Vec<Attribute>> {
        let mut pointers: Vec<*mut c_void> =
            arguments.iter_mut().map(|bytes| bytes.as_mut_ptr().cast()).collect();
        pointers.push(ptr::null_mut());
        let params = CUDA_KERNEL_NODE_PARAMS {
            func: *function,
            kernelParams: pointers.as_mut_ptr(),
            extra: ptr::null_mut(),
            kern: ptr::null_mut(),
            ctx: ptr::null_mut(),
            ..*params
        };
        let (mut graph, mut node) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the graph is new and never runs, and the arguments are borrowed for the call.
        let _graph = unsafe {
            cu!(cuGraphCreate(&mut graph, 0))?;
            let owned = Owned::new(self.context, graph, stable::cuGraphDestroy);
            cu!(cuGraphAddKernelNode_v2(&mut node, graph, ptr::null(), 0, &params))?;
            owned
        };
        let defaults = self.attributes(node);
        let mut set: Vec<_> = all.iter().filter(|it| !defaults.contains(it)).copied().collect();
        // A window of no bytes is no window, whatever its other fields hold.
        set.retain(|it| it.id != Attribute::ACCESS_WINDOW || it.window().is_some());
        set.retain(|it| it.id != Attribute::CLUSTER || it.numbers() != [0; 3]);
        for attribute in &set {
            // SAFETY: the node is a kernel node, and the driver gave this value for this id.
            unsafe { attribute.set(self.context.driver, node) }.map_err(|error| {
                error.with_detail(format_args!("launch attribute {} is refused", attribute.id))
            })?;
        }
        set.retain(|it| ![Attribute::CLUSTER, Attribute::COOPERATIVE].contains(&it.id));
        Ok(set)
    }
}

/// Copies the bytes of each parameter, which a node holds one by one or packed in its `extra` list.
///
/// # Safety
///
/// `params` are those of a live node, whose function has these `parameters`.
unsafe fn arguments(
    params: &CUDA_KERNEL_NODE_PARAMS,
    parameters: &[(usize, usize)],
) -> Result<Vec<Vec<u8>>> {
    if !params.kernelParams.is_null() {
        // SAFETY: there is a pointer for each parameter, to as many bytes as it has.
        let copy = |(index, &(_, size)): (usize, _)| unsafe {
            std::slice::from_raw_parts(params.kernelParams.add(index).read().cast(), size).to_vec()
        };
        return Ok(parameters.iter().enumerate().map(copy).collect());
    }
    let (mut entry, mut start, mut length) = (params.extra, ptr::null::<u8>(), 0);
    // SAFETY: the list holds pairs of a key and a value, up to the key that ends it.
    unsafe {
        while !entry.is_null() && entry.read() as usize != END {
            match entry.read() as usize {
                BUFFER => start = entry.add(1).read().cast(),
                BUFFER_SIZE => length = entry.add(1).read().cast::<usize>().read_unaligned(),
                key => return Err(unsupported(format!("its launch has the unknown option {key}"))),
            }
            entry = entry.add(2);
        }
    }
    if start.is_null() {
        return unpack(&[], parameters);
    }
    // SAFETY: the buffer is as long as the list says.
    unpack(unsafe { std::slice::from_raw_parts(start, length) }, parameters)
}

/// Cuts packed arguments apart. They may end with padding, which a struct of them all would have.
fn unpack(packed: &[u8], parameters: &[(usize, usize)]) -> Result<Vec<Vec<u8>>> {
    const MOST_PADDING: usize = 127;
    let end = parameters.last().map_or(0, |(offset, size)| offset + size);
    let fits = packed.len() <= end + MOST_PADDING.min(end);
    let cut = |&(offset, size): &(usize, usize)| Some(packed.get(offset..offset + size)?.to_vec());
    parameters.iter().map(cut).collect::<Option<_>>().filter(|_| fits).ok_or_else(|| {
        unsupported(format!("it takes {end} bytes of arguments, and is given {}", packed.len()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    // Rules: IMP-2
    #[test]
    fn packed_arguments_are_cut_at_the_functions_offsets() {
        let (packed, parameters) = (Vec::from_iter(0..16), [(0, 2), (8, 4)]);
        assert_eq!(unpack(&packed, &parameters).unwrap(), [vec![0, 1], vec![8, 9, 10, 11]]);
        assert!(unpack(&packed[..11], &parameters).is_err());
        assert!(unpack(&packed, &[]).is_err());
        assert_eq!(unpack(&[], &[]).unwrap().len(), 0);
    }
}
