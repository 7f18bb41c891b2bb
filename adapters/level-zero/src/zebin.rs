//! Reads kernels' parameters from a native binary of Intel's driver.
//!
//! Level Zero has no query for them. The binary is an ELF file whose `.ze_info` section is YAML,
//! and describes each parameter as OpenCL's `clGetKernelArgInfo` would. A binary in any other
//! layout gives no signature. It holds no state, so any thread may call it.

use std::collections::HashMap;

use cmdgraph_adapter::ArgInfo;
use cmdgraph_code::opencl_c::{AddressSpace, Parameter};

/// The compiler flag that puts the descriptions in the binary.
pub(crate) const DESCRIBE_PARAMETERS: &str = "-cl-kernel-arg-info";

const SECTION_TYPE_ZE_INFO: usize = 0xff00_0011;

/// The parameters of each kernel that `binary` describes in full, by name.
pub(crate) fn signatures(binary: &[u8]) -> HashMap<String, Vec<ArgInfo>> {
    ze_info(binary).map(|text| parse(&String::from_utf8_lossy(text))).unwrap_or_default()
}

fn ze_info(binary: &[u8]) -> Option<&[u8]> {
    let number = |bytes: &[u8], at: usize, width: usize| {
        let mut word = [0; 8];
        word[..width].copy_from_slice(bytes.get(at..)?.get(..width)?);
        usize::try_from(u64::from_le_bytes(word)).ok()
    };
    // 64 bits, little-endian.
    binary.strip_prefix(b"\x7fELF\x02\x01")?;
    let (headers, count) = (binary.get(number(binary, 0x28, 8)?..)?, number(binary, 0x3c, 2)?);
    let mut headers = headers.chunks_exact(64).take(count);
    let header = headers.find(|header| number(header, 4, 4) == Some(SECTION_TYPE_ZE_INFO))?;
    binary.get(number(header, 0x18, 8)?..)?.get(..number(header, 0x20, 8)?)
}

type Entry<'a> = HashMap<&'a str, &'a str>;

/// Reads `kernels_misc_info`: a list of kernels, each with a more indented list of parameters.
fn parse(yaml: &str) -> HashMap<String, Vec<ArgInfo>> {
    let lines = yaml.lines().skip_while(|line| line.trim_end() != "kernels_misc_info:").skip(1);
    let (mut kernels, mut kernel_indent) = (Vec::<(Entry, Vec<Entry>)>::new(), None);
    for line in lines.take_while(|line| line.starts_with(' ')) {
        let field = line.trim_start_matches([' ', '-']);
        let (indent, starts_entry) = (line.len() - field.len(), line.trim_start().starts_with('-'));
        let of_kernel = indent == *kernel_indent.get_or_insert(indent);
        if of_kernel && starts_entry {
            kernels.push(Default::default());
        }
        let Some((kernel, parameters)) = kernels.last_mut() else { break };
        if !of_kernel && starts_entry {
            parameters.push(Entry::new());
        }
        let entry = if of_kernel { Some(kernel) } else { parameters.last_mut() };
        if let (Some(entry), Some((key, value))) = (entry, field.split_once(':')) {
            entry.insert(key, value.trim().trim_matches(['\'', '"']));
        }
    }
    let signature = |(kernel, parameters): &(Entry, Vec<Entry>)| {
        let args = parameters.iter().enumerate().map(|(index, entry)| argument(index, entry));
        Some((kernel.get("name")?.to_string(), args.collect::<Option<_>>()?))
    };
    kernels.iter().filter_map(signature).collect()
}

fn argument(index: usize, entry: &Entry<'_>) -> Option<ArgInfo> {
    entry.get("index").filter(|given| given.parse() == Ok(index))?;
    let address_space = match *entry.get("address_qualifier")? {
        "__global" | "__constant" => AddressSpace::Global,
        "__local" => AddressSpace::Local,
        "__private" => AddressSpace::Private,
        _ => return None,
    };
    // A size follows the semicolon, but for a struct it can be that of a pointer.
    let type_name = entry.get("type_name")?.split(';').next()?.to_owned();
    Some(Parameter { address_space, type_name }.info())
}

#[cfg(test)]
mod tests {
    use super::*;

    const YAML: &str = "kernels:
  - name:            sum
kernels_misc_info:
  - name:            sum
    args_info:
      - index:           0
        name:            scratch
        address_qualifier: __local
        type_name:       'float*;8'
      - name:            scale
        index:           1
        type_name:       'float3;16'
        address_qualifier: __private
      - index:           2
        address_qualifier: __private
        type_name:       'struct Pair;8'
  - name:            gap
    args_info:
      - index:           1
        address_qualifier: __global
        type_name:       'int*;8'
...
";

    // Rules: KER-5
    #[test]
    fn only_kernels_that_are_described_in_full_have_signatures() {
        let sum = vec![ArgInfo::Local, ArgInfo::Value(Some(16)), ArgInfo::Value(None)];
        assert_eq!(parse(YAML), HashMap::from([("sum".into(), sum)]));
    }

    #[test]
    fn a_broken_binary_has_no_signatures() {
        let binary = [&b"\x7fELF\x02\x01"[..], &[0xff; 200]].concat();
        assert!((0..binary.len()).all(|length| signatures(&binary[..length]).is_empty()));
    }
}
