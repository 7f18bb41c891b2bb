//! Interprets the parameter types that an OpenCL driver reports for a kernel.
//!
//! Drivers report a type as the source spells it, so a typedef or a struct is unknown here. An
//! unknown type gets the cautious answer: it has no known size, and it may hold addresses.

use cmdgraph_adapter::ArgInfo;

/// The address space that a parameter points into.
#[derive(Clone, Copy)]
pub enum AddressSpace {
    /// Global or constant memory.
    Global,
    /// Local memory.
    Local,
    /// None: the parameter is passed by value.
    Private,
}

/// One parameter, as the driver describes it.
pub struct Parameter {
    /// Its address qualifier.
    pub address_space: AddressSpace,
    /// Its type as the source spells it, such as `float4*`.
    pub type_name: String,
}

impl Parameter {
    /// The kind of argument that it takes.
    pub fn info(&self) -> ArgInfo {
        match self.address_space {
            AddressSpace::Local => ArgInfo::Local,
            AddressSpace::Private => ArgInfo::Value(size_of_type(&self.type_name)),
            AddressSpace::Global => ArgInfo::Memory,
        }
    }

    /// Whether it takes an OpenCL object that no argument can stand for.
    pub fn takes_object(&self) -> bool {
        let name = self.type_name.as_str();
        let is_image = ["image1d", "image2d", "image3d"].iter().any(|kind| name.starts_with(kind));
        (is_image && name.ends_with("_t")) || matches!(name, "sampler_t" | "queue_t")
    }

    /// Whether it can bring the kernel an address as data, without a reinterpreting cast.
    pub fn may_hold_addresses(&self) -> bool {
        let pointee = self.type_name.strip_suffix('*');
        match split(pointee.unwrap_or(&self.type_name)).0 {
            "short" | "int" | "half" | "float" | "double" => false,
            "char" => pointee.is_some(),
            _ => true,
        }
    }
}

/// A type's scalar, without its sign, and the digits after it.
fn split(name: &str) -> (&str, &str) {
    let name = name.trim();
    let name = name.strip_prefix("unsigned ").unwrap_or(name);
    let (scalar, lanes) = name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
    match scalar {
        "uchar" | "ushort" | "uint" | "ulong" => (&scalar[1..], lanes),
        _ => (scalar, lanes),
    }
}

/// The size of a built-in scalar or vector type.
fn size_of_type(name: &str) -> Option<usize> {
    let (scalar, lanes) = split(name);
    let bytes = match scalar {
        "char" => 1,
        "short" | "half" => 2,
        "int" | "float" => 4,
        "long" | "double" => 8,
        _ => return None,
    };
    let lanes = match lanes {
        "" => 1,
        "2" => 2,
        "3" | "4" => 4,
        "8" => 8,
        "16" => 16,
        _ => return None,
    };
    Some(bytes * lanes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parameter(type_name: &str) -> Parameter {
        Parameter { address_space: AddressSpace::Global, type_name: type_name.into() }
    }

    #[test]
    fn only_built_in_types_have_sizes() {
        let sizes =
            ["uchar", "unsigned int", "float3", "ulong16", "int32", "real"].map(size_of_type);
        assert_eq!(sizes, [Some(1), Some(4), Some(16), Some(128), None, None]);
    }

    #[test]
    fn images_and_samplers_are_objects() {
        let found = ["image2d_array_t", "sampler_t", "image_t", "float*"];
        assert_eq!(found.map(|name| parameter(name).takes_object()), [true, true, false, false]);
    }

    #[test]
    fn tables_structs_and_bytes_may_hold_addresses() {
        for name in ["ulong*", "ulong", "float**", "struct node*", "void*", "uchar*"] {
            assert!(parameter(name).may_hold_addresses(), "{name}");
        }
        for name in ["uint*", "float4*", "double", "uchar"] {
            assert!(!parameter(name).may_hold_addresses(), "{name}");
        }
    }
}
