//! The C and C++ headers that NVRTC lacks.
//!
//! They are written to a temporary folder, which goes last on the include path. NVRTC can take headers
//! from memory too, but prefers those to every file, so they would hide the user's and the toolkit's.
//! Each compilation has a folder of its own, on the thread that compiles.

use std::{fs, io};

use tempfile::TempDir;

/// Each C header. It serves under its C++ name too, such as `cstdint`.
const C: [(&str, &str); 13] = [
    // NVRTC itself defines all that these three have.
    ("assert", ""),
    ("stdarg", ""),
    ("stdbool", ""),
    ("float", include_str!("include/float.h")),
    ("inttypes", include_str!("include/inttypes.h")),
    ("limits", include_str!("include/limits.h")),
    ("math", include_str!("include/math.h")),
    ("stddef", include_str!("include/stddef.h")),
    ("stdint", include_str!("include/stdint.h")),
    ("stdio", include_str!("include/stdio.h")),
    ("stdlib", include_str!("include/stdlib.h")),
    ("string", include_str!("include/string.h")),
    ("time", include_str!("include/time.h")),
];

/// The C++ headers that stand for the toolkit's header of the same name in `cuda/std`.
const FROM_TOOLKIT: [&str; 5] = ["array", "limits", "tuple", "type_traits", "utility"];

/// Writes the headers to a new folder, which is removed on drop.
pub(super) fn write() -> io::Result<TempDir> {
    let folder = tempfile::Builder::new().prefix("cmdgraph-headers-").tempdir()?;
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text);
    for (name, text) in C {
        write(&format!("{name}.h"), text)?;
        // The quotes find our header, even if the user has one of that name.
        write(&format!("c{name}"), &format!("#include \"{name}.h\"\n"))?;
    }
    for name in FROM_TOOLKIT {
        let alias = "namespace std { using namespace ::cuda::std; }";
        write(name, &format!("#include <cuda/std/{name}>\n{alias}\n"))?;
    }
    fs::create_dir(folder.path().join("sys"))?;
    write("sys/types.h", include_str!("include/sys/types.h"))?;
    Ok(folder)
}
