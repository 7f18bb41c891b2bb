//! Finds devices, and decides how each will be used: its memory model, its quirks and its command
//! buffers.
//!
//! Discovery runs once, on the first thread that asks, so a device keeps its index for the life of
//! the process. A broken platform or device does not hide the others.

use std::ptr::null_mut;
use std::sync::OnceLock;

use cmdgraph_adapter::{
    Backend, Capabilities, DeviceInfo, DeviceType, DriverError, Forms, Limits, Result, unavailable,
    unsupported,
};

use crate::api::{Api, InfoValue, Raw, call, query, sys, text};
use crate::command_buffer::{self, Commands, Fields};
use crate::memory::Model;
use crate::quirks::{Driver, Identity, Quirks, Revision};
use crate::usm::{self, Usm};

/// All that is known of a device before it is opened.
#[derive(Clone)]
pub(crate) struct Profile {
    pub api: Api,
    pub platform: usize,
    pub device: usize,
    /// The OpenCL version, as major and minor.
    pub version: (u32, u32),
    pub info: DeviceInfo,
    pub quirks: Quirks,
    pub model: Model,
    /// Whether a queue can be given a priority.
    pub has_priorities: bool,
    /// Present exactly if the device has [`Capabilities::GRAPHS`].
    pub commands: Option<Commands>,
}

/// Every usable device. Found once: drivers do not all initialise safely on several threads.
pub(crate) fn all() -> Result<&'static [Profile]> {
    static ALL: OnceLock<Result<Vec<Profile>>> = OnceLock::new();
    ALL.get_or_init(discover).as_deref().map_err(Clone::clone)
}

fn discover() -> Result<Vec<Profile>> {
    let api = Api::load()?;
    // SAFETY: `list` passes room for `room` handles.
    let platforms =
        list(|room, out, count| unsafe { call!(api, clGetPlatformIDs(room, out, count)) })
            .map_err(|error| unavailable("no OpenCL platform is installed").with_detail(error))?;

    let (mut found, mut problems) = (Vec::new(), Vec::new());
    for platform in platforms {
        // SAFETY: the loader gave the platform, and `list` passes room for `room` handles.
        let devices = list(|room, out, count| unsafe {
            call!(api, clGetDeviceIDs(platform, sys::CL_DEVICE_TYPE_ALL, room, out, count))
        });
        for device in devices.map_err(|error| problems.push(error.message)).unwrap_or_default() {
            // SAFETY: the platform gave the device.
            match unsafe { Profile::of(device) } {
                Ok(profile) => found.push(profile),
                Err(error) => problems.push(error.message),
            }
        }
    }
    if found.is_empty() {
        let error = unavailable("no OpenCL platform has a usable device");
        return Err(problems.iter().fold(error, DriverError::with_detail));
    }
    found.sort_by_key(|profile| match profile.info.device_type {
        DeviceType::Gpu => 0,
        DeviceType::Cpu => 1,
        DeviceType::Other => 2,
    });
    for (index, profile) in found.iter_mut().enumerate() {
        profile.info.index = index;
    }
    Ok(found)
}

fn list(get: impl Fn(u32, *mut Raw, *mut u32) -> Result<()>) -> Result<Vec<Raw>> {
    let mut count = 0;
    get(0, null_mut(), &raw mut count)?;
    let mut handles = vec![null_mut(); count as usize];
    if count > 0 {
        get(count, handles.as_mut_ptr(), null_mut())?;
    }
    Ok(handles)
}

impl Profile {
    /// # Safety
    ///
    /// `device` is valid.
    pub unsafe fn of(device: Raw) -> Result<Self> {
        let api = Api::load()?;
        let probe = Probe { api, device };
        let product: String = probe.get(sys::CL_DEVICE_NAME)?;
        let version = parse_version(&probe.get::<String>(sys::CL_DEVICE_VERSION)?);
        let Some(version) = version.filter(|&version| version >= (1, 2)) else {
            return Err(unsupported(format!("{product} predates OpenCL 1.2")));
        };
        if probe.get::<u32>(sys::CL_DEVICE_AVAILABLE)? == 0 {
            return Err(unavailable(format!("{product} is unavailable")));
        }
        let platform: Raw = probe.get(sys::CL_DEVICE_PLATFORM)?;
        // SAFETY: the device gave the platform.
        let name: String =
            unsafe { query!(api, clGetPlatformInfo(platform, sys::CL_PLATFORM_NAME)) }?;
        let identity = Identity {
            driver: Driver::of(&name),
            device_type: match probe.get::<u64>(sys::CL_DEVICE_TYPE)? & !sys::CL_DEVICE_TYPE_DEFAULT
            {
                sys::CL_DEVICE_TYPE_GPU => DeviceType::Gpu,
                sys::CL_DEVICE_TYPE_CPU => DeviceType::Cpu,
                _ => DeviceType::Other,
            },
            command_buffer: probe.revision("cl_khr_command_buffer"),
            mutable_dispatch: probe.revision("cl_khr_command_buffer_mutable_dispatch"),
        };
        let quirks = Quirks::of(&identity);
        let model = probe.model(platform, version, identity.device_type)?;
        let commands = probe.commands(platform, &identity, quirks, model);

        let info = DeviceInfo {
            backend: Backend::OpenCl,
            index: 0,
            product,
            driver: format!("{name} {}", probe.get::<String>(sys::CL_DRIVER_VERSION)?),
            device_type: identity.device_type,
            capabilities: commands.as_ref().map_or(Capabilities::empty(), Commands::capabilities),
            forms: probe.forms()?,
            limits: probe.limits()?,
            fails_late: false,
            waits_spin: quirks.contains(Quirks::SPINNING_WAITS),
            defers_signals: false,
            pool_host_memory: false,
            replay_reason: match &commands {
                Ok(_) => quirks.replay_reason(),
                Err(error) => Some(error.message.clone()),
            },
        };
        Ok(Self {
            api: api.serial(quirks.contains(Quirks::NOT_THREAD_SAFE)),
            platform: platform as usize,
            device: device as usize,
            version,
            info,
            quirks,
            model,
            has_priorities: version >= (2, 0) && probe.has("cl_khr_priority_hints"),
            commands: commands.ok(),
        })
    }
}

/// Queries one valid device.
struct Probe {
    api: Api,
    device: Raw,
}

impl Probe {
    fn get<T: InfoValue>(&self, name: u32) -> Result<T> {
        // SAFETY: the device is valid, and the driver writes no more than it is given room for.
        unsafe { query!(self.api, clGetDeviceInfo(self.device, name)) }
    }

    /// A bit field that older devices do not know.
    fn bits(&self, name: u32) -> u64 {
        self.get(name).unwrap_or(0)
    }

    fn has(&self, extension: &str) -> bool {
        let all = self.get::<String>(sys::CL_DEVICE_EXTENSIONS).unwrap_or_default();
        all.split_whitespace().any(|name| name == extension)
    }

    fn revision(&self, extension: &str) -> Option<Revision> {
        find_revision(&self.get::<Vec<u8>>(sys::CL_DEVICE_EXTENSIONS_WITH_VERSION).ok()?, extension)
    }

    fn model(&self, platform: Raw, version: (u32, u32), device_type: DeviceType) -> Result<Model> {
        let is_cpu = device_type == DeviceType::Cpu;
        let has_usm = self.has("cl_intel_unified_shared_memory")
            && usm::CAPABILITY_QUERIES.iter().all(|&kind| self.bits(kind) & usm::ACCESS != 0);
        // SAFETY: it is called only if the platform, which is valid, has the extension.
        let load = || unsafe { Usm::load(self.api, platform, self.bits(usm::SHARED_CAPABILITIES)) };
        let usm = has_usm.then(load).and_then(Result::ok).map(Model::Usm);

        let bits = if version >= (2, 0) { self.bits(sys::CL_DEVICE_SVM_CAPABILITIES) } else { 0 };
        let fine = bits & sys::CL_DEVICE_SVM_FINE_GRAIN_BUFFER != 0;
        let has_svm = bits & sys::CL_DEVICE_SVM_COARSE_GRAIN_BUFFER != 0;
        let svm = has_svm.then_some(Model::Svm { fine, in_host_memory: fine && is_cpu });

        // Only USM can place memory on a GPU by choice; only SVM is defined in command buffers.
        let best = if is_cpu { svm.or(usm) } else { usm.or(svm) }.unwrap_or(Model::Buffers);
        let wish = std::env::var("CMDGRAPH_OPENCL_MEMORY").unwrap_or_default();
        let wished = match wish.to_ascii_lowercase().as_str() {
            "" => None,
            "usm" => usm,
            "svm" => svm,
            "coarse-svm" => has_svm.then_some(Model::Svm { fine: false, in_host_memory: false }),
            "buffers" => Some(Model::Buffers),
            _ => {
                return Err(unsupported(format!(
                    "CMDGRAPH_OPENCL_MEMORY is `{wish}`, not usm, svm, coarse-svm or buffers"
                )));
            }
        };
        Ok(wished.unwrap_or(best))
    }

    /// The command-buffer functions, or why they are not to be used.
    fn commands(
        &self,
        platform: Raw,
        id: &Identity,
        quirks: Quirks,
        model: Model,
    ) -> Result<Commands> {
        let Some((major, minor, patch)) = id.command_buffer else {
            return Err(unsupported("the driver lacks cl_khr_command_buffer"));
        };
        if !quirks.contains(Quirks::TESTED_COMMAND_BUFFERS) {
            return Err(unsupported(format!(
                "cl_khr_command_buffer {major}.{minor}.{patch} is untested on this device: \
                 signatures and rules differ between revisions, so only tested ones are used"
            )));
        }
        if !matches!(model, Model::Buffers | Model::Svm { in_host_memory: true, .. }) {
            return Err(unsupported("command buffers are untested with this kind of memory"));
        }
        let simultaneous =
            self.bits(command_buffer::DEVICE_CAPABILITIES) & command_buffer::CAN_RELAUNCH != 0;
        let fields = match quirks.contains(Quirks::TESTED_MUTABLE_DISPATCH) {
            true => Fields::from_bits_truncate(self.bits(command_buffer::DEVICE_MUTABLE_FIELDS)),
            false => Fields::empty(),
        };
        // SAFETY: the platform is valid, and the quirks come from its revision of the extension.
        unsafe { Commands::load(self.api, platform, quirks, model, simultaneous, fields) }
    }

    fn forms(&self) -> Result<Forms> {
        let mut forms = Forms::BINARY;
        forms.set(Forms::OPENCL_C, self.get::<u32>(sys::CL_DEVICE_COMPILER_AVAILABLE)? != 0);
        let languages = self.get::<String>(sys::CL_DEVICE_IL_VERSION).unwrap_or_default();
        forms.set(Forms::SPIRV, languages.contains("SPIR-V"));
        Ok(forms)
    }

    fn limits(&self) -> Result<Limits> {
        let sizes: Vec<usize> = self.get(sys::CL_DEVICE_MAX_WORK_ITEM_SIZES)?;
        let local_memory: u64 = self.get(sys::CL_DEVICE_LOCAL_MEM_SIZE)?;
        let alignment_bits: u32 = self.get(sys::CL_DEVICE_MEM_BASE_ADDR_ALIGN)?;
        Ok(Limits {
            memory: self.get(sys::CL_DEVICE_GLOBAL_MEM_SIZE)?,
            allocation: self.get(sys::CL_DEVICE_MAX_MEM_ALLOC_SIZE)?,
            group_items: self.get(sys::CL_DEVICE_MAX_WORK_GROUP_SIZE)?,
            group_size: [0, 1, 2].map(|d| sizes.get(d).copied().unwrap_or(1)),
            // OpenCL has no query for this, and drivers count groups in 32 bits.
            groups: [u32::MAX as usize; 3],
            local_memory: usize::try_from(local_memory).unwrap_or(usize::MAX),
            argument_bytes: self.get(sys::CL_DEVICE_MAX_PARAMETER_SIZE)?,
            handle_alignment: (alignment_bits as usize / 8).max(1),
        })
    }
}

/// Reads `OpenCL <major>.<minor> <anything>`.
fn parse_version(text: &str) -> Option<(u32, u32)> {
    let (major, minor) = text.split_whitespace().nth(1)?.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

/// Searches an array of `cl_name_version`: a packed version, then 64 bytes of name.
fn find_revision(entries: &[u8], extension: &str) -> Option<Revision> {
    let entry = entries.chunks_exact(68).find(|entry| text(&entry[4..]) == extension)?;
    let packed = u32::from_ne_bytes(*entry.first_chunk()?);
    Some((packed >> 22, (packed >> 12) & 0x3ff, packed & 0xfff))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_read_whatever_follows_them() {
        assert_eq!(parse_version("OpenCL 3.0 CUDA"), Some((3, 0)));
        assert_eq!(parse_version("OpenCL 1.2"), Some((1, 2)));
        assert_eq!(parse_version("OpenCL"), None);
    }

    #[test]
    fn a_revision_belongs_to_the_whole_name() {
        let mut entries = Vec::new();
        for (packed, name) in [(0x9003u32, "cl_a_b"), (0x40_0000, "cl_a")] {
            entries.extend(packed.to_ne_bytes());
            entries.extend(name.bytes().chain(std::iter::repeat(0)).take(64));
        }
        assert_eq!(find_revision(&entries, "cl_a"), Some((1, 0, 0)));
        assert_eq!(find_revision(&entries, "cl_a_b"), Some((0, 9, 3)));
        assert_eq!(find_revision(&entries, "cl"), None);
    }
}
