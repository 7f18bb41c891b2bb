//! Makes doc tests of the Rust code in the README and under `docs/`.

macro_rules! pages {
    ($($name:ident $path:literal;)+) => {
        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../../", $path))]
            mod $name {}
        )+

        #[cfg(test)]
        const PAGES: &[&str] = &[$($path),+];
    };
}

pages! {
    readme "README.md";
    composition "docs/composition.md";
    devices "docs/devices.md";
    from_cuda "docs/from-cuda.md";
    from_sycl_graph "docs/from-sycl-graph.md";
    graphs "docs/graphs.md";
    guide "docs/guide.md";
    inspection "docs/inspection.md";
    kernels "docs/kernels.md";
    scopes "docs/scopes.md";
    updates "docs/updates.md";
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::PAGES;

    /// Each page's path from the checkout's root, and its text.
    fn pages() -> Vec<(String, String)> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let docs = root.join("docs").read_dir().unwrap();
        let docs = docs.map(|file| format!("docs/{}", file.unwrap().file_name().display()));
        let paths = docs.chain(["README.md".into()]).filter(|path| path.ends_with(".md"));
        paths
            .map(|path| (path.clone(), std::fs::read_to_string(root.join(path)).unwrap()))
            .collect()
    }

    #[test]
    fn all_rust_code_is_compiled() {
        for (path, text) in pages() {
            let fences = text.lines().filter_map(|line| line.trim_start().strip_prefix("```"));
            for language in fences.step_by(2) {
                assert!(!language.is_empty(), "{path} has a code block that names no language");
                if language.starts_with("rust") {
                    assert!(PAGES.contains(&&*path), "add {path} to `pages!` in {}", file!());
                    assert!(!language.contains("ignore"), "{path} has code that is not compiled");
                }
            }
        }
    }
}
