//! Lists each backend's devices, parses device names, and opens or chooses a device.
//!
//! A name has at most one usable engine in the process: a global lock is held while a device is
//! opened, so threads that race get the same one. A lost device is replaced at the next open.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use cmdgraph_adapter::{self as adapter, DeviceType, Forms};

use super::{Backend, DeviceInfo};
use crate::engine::Engine;
use crate::error::{Result, driver, ensure, error, refuse_after_fork};

/// The entry points of one backend's adapter crate.
struct Adapter {
    devices: fn() -> adapter::Result<Vec<adapter::DeviceInfo>>,
    open: fn(usize) -> adapter::Result<Arc<dyn adapter::Device>>,
}

impl Backend {
    /// Its devices; the error says why there are none.
    ///
    /// # Errors
    ///
    /// [`Unavailable`](crate::ErrorKind::Unavailable) if this build lacks the backend's feature, or
    /// the driver is missing, does not start or has no usable device.
    pub fn devices(self) -> Result<Vec<DeviceInfo>> {
        refuse_after_fork()?;
        // Listing devices starts the driver's threads, which the child of a `fork` would lack, so
        // forks have to be detected from here on.
        if self != Self::Host {
            crate::sync::watch_for_forks();
        }
        let found = (self.adapter()?.devices)().map_err(driver)?;
        ensure!(!found.is_empty(), Unavailable, "the {self} driver has no device");
        Ok(found.into_iter().map(DeviceInfo).collect())
    }

    /// Every backend, whether or not this machine or this build has it.
    pub fn all() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter()
    }

    fn adapter(self) -> Result<Adapter> {
        match self {
            #[cfg(feature = "cuda-unpinned")]
            Self::Cuda => {
                Ok(Adapter { devices: cmdgraph_cuda::devices, open: cmdgraph_cuda::open })
            }
            #[cfg(feature = "level-zero")]
            Self::LevelZero => Ok(Adapter {
                devices: cmdgraph_level_zero::devices,
                open: cmdgraph_level_zero::open,
            }),
            #[cfg(feature = "opencl")]
            Self::OpenCl => {
                Ok(Adapter { devices: cmdgraph_opencl::devices, open: cmdgraph_opencl::open })
            }
            #[cfg(feature = "host")]
            Self::Host => {
                Ok(Adapter { devices: cmdgraph_host::devices, open: cmdgraph_host::open })
            }
            #[allow(unreachable_patterns, reason = "reached only when a feature is off")]
            _ => Err(error!(Unavailable, "cmdgraph was built without the `{self}` feature")),
        }
    }
}

fn parse(name: &str) -> Result<(Backend, usize)> {
    let (backend, index) = name.split_once(':').unwrap_or((name, "0"));
    let bare = |text: &str| text.trim().to_lowercase().replace(['-', '_', ' '], "");
    let backend = Backend::all().find(|known| bare(&known.to_string()) == bare(backend));
    let parsed = backend.zip(index.trim().parse().ok());
    parsed.ok_or_else(|| {
        error!(
            InvalidArgument,
            "`{name}` names no device; names look like cuda:0, level-zero:0, opencl:0 and host"
        )
    })
}

/// Opens a device, or returns its engine if it is open already and not lost.
pub(super) fn open(name: &str) -> Result<Arc<Engine>> {
    // This lock is taken only here, so it is a plain mutex with no rank in the lock order.
    static OPEN: Mutex<Vec<(String, Weak<Engine>)>> = Mutex::new(Vec::new());

    let (backend, index) = parse(name)?;
    let name = backend.device_name(index);
    let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
    let known =
        open.iter().filter(|(known, _)| *known == name).find_map(|(_, engine)| engine.upgrade());
    if let Some(engine) = known.filter(|engine| engine.alive().is_ok()) {
        return Ok(engine);
    }
    let count = backend.devices()?.len();
    ensure!(
        index < count,
        Unavailable,
        "there is no {backend}:{index}; {backend} has {count} device(s)"
    );
    let engine = Engine::new((backend.adapter()?.open)(index).map_err(driver)?, name.clone())?;
    open.retain(|(known, _)| *known != name);
    open.push((name, Arc::downgrade(&engine)));
    Ok(engine)
}

/// Whether it is a Level Zero device that cannot compile OpenCL C. Most programs would not load
/// there, and the same GPU usually has an OpenCL driver that takes both source and SPIR-V.
fn is_last_resort(info: &DeviceInfo) -> bool {
    info.backend() == Backend::LevelZero && !info.0.forms.contains(Forms::OPENCL_C)
}

pub(super) fn best() -> Result<Arc<Engine>> {
    let named = std::env::var_os("CMDGRAPH_DEVICE").map(|name| name.to_string_lossy().into_owned());
    if let Some(name) = named.filter(|name| !name.trim().is_empty()) {
        return open(&name).map_err(|error| error.about("CMDGRAPH_DEVICE"));
    }
    let (mut others, mut reasons) = (Vec::new(), Vec::new());
    let mut attempt = |found: Result<String>| {
        found.and_then(|name| open(&name)).map_err(|error| reasons.push(error.to_string())).ok()
    };
    // The first GPU that opens is returned, so the drivers of later backends are not loaded.
    for backend in Backend::all() {
        let devices = backend.devices().unwrap_or_else(|error| {
            attempt(Err(error));
            Vec::new()
        });
        let (gpus, rest): (Vec<_>, Vec<_>) =
            devices.into_iter().partition(|info| info.is_gpu() && !is_last_resort(info));
        if let Some(engine) = gpus.iter().find_map(|gpu| attempt(Ok(gpu.name()))) {
            return Ok(engine);
        }
        others.extend(rest);
    }
    others.sort_by_key(|info| (is_last_resort(info), info.0.device_type != DeviceType::Cpu));
    let engine = others.iter().find_map(|info| attempt(Ok(info.name())));
    engine.ok_or_else(|| error!(Unavailable, "no device can be opened: {}", reasons.join("; ")))
}
