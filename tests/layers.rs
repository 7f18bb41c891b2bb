//! Checks that each layer of src/ imports only from the layers below it (docs/architecture.md).

use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The modules of the crate's root, lowest first. Those of one row may use each other.
const LAYERS: [&[&str]; 7] = [
    &["error", "extent", "range_map", "shared_vec", "sync", "user_code"],
    &["engine"],
    &["ir"],
    &["plan"],
    &["lower"],
    &["exec"],
    &["api"],
];

fn height(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

fn is_word(token: &TokenTree, word: &str) -> bool {
    matches!(token, TokenTree::Ident(ident) if ident == word)
}

/// Appends the root items that `code` names, through `crate::` or through enough `super::`.
/// `depth` is how many modules lie between the code and the root. Test modules are passed over.
fn root_items(code: TokenStream, depth: usize, found: &mut Vec<String>) {
    let is_colon = |token: &TokenTree| matches!(token, TokenTree::Punct(it) if it.as_char() == ':');
    let tokens: Vec<_> = code.into_iter().filter(|token| !is_colon(token)).collect();
    for (at, token) in tokens.iter().enumerate() {
        let before = || tokens[..at].iter().rev();
        let is_in_root = before().next().is_some_and(|it| is_word(it, "crate"))
            || before().take_while(|it| is_word(it, "super")).count() >= depth;
        match token {
            TokenTree::Ident(name) if is_in_root => found.push(name.to_string()),
            TokenTree::Group(list) if is_in_root && list.delimiter() == Delimiter::Brace => {
                let list: Vec<_> = list.stream().into_iter().collect();
                let paths =
                    list.split(|it| matches!(it, TokenTree::Punct(it) if it.as_char() == ','));
                found.extend(paths.filter_map(|path| Some(path.first()?.to_string())));
            }
            TokenTree::Group(body) => {
                let is_module = before().nth(1).is_some_and(|it| is_word(it, "mod"));
                if !(is_module && is_word(&tokens[at - 1], "tests")) {
                    root_items(body.stream(), depth + usize::from(is_module), found);
                }
            }
            _ => {}
        }
    }
}

/// The root items that the file at `path`, under src/, names and may not.
fn forbidden(path: &Path, code: &str) -> Vec<String> {
    let path = path.with_extension("");
    let modules: Vec<_> = path.iter().filter(|name| *name != "mod").collect();
    let module = modules[0].to_str().unwrap();
    let own = height(module).unwrap_or_else(|| panic!("`{module}` is in no layer"));
    let mut found = Vec::new();
    root_items(code.parse().unwrap(), modules.len(), &mut found);
    // Whatever else the root holds is a public re-export, which counts as the top layer. Planning is
    // pure data, so it also stays clear of the engine.
    found.retain(|item| {
        height(item).unwrap_or(LAYERS.len() - 1) > own || (module == "plan" && item == "engine")
    });
    found
}

#[test]
fn no_import_points_upward() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut files, mut faults) = (0, Vec::new());
    for entry in walkdir::WalkDir::new(&source) {
        let path = entry.unwrap().into_path();
        let relative = path.strip_prefix(&source).unwrap();
        if path.extension().is_some_and(|it| it == "rs") && relative != "lib.rs" {
            files += 1;
            let items = forbidden(relative, &std::fs::read_to_string(&path).unwrap());
            faults.extend(items.iter().map(|item| format!("{} uses `{item}`", relative.display())));
        }
    }
    assert!(files > LAYERS.len(), "the source was not found");
    assert!(faults.is_empty(), "these imports point upward:\n{}", faults.join("\n"));
}

#[test]
fn each_way_to_import_upward_is_noticed() {
    let cases: [(&str, &str, &[&str]); 9] = [
        ("exec/run.rs", "use crate::api::queue::Queue;", &["api"]),
        ("exec/run.rs", "use crate::{engine::Job, Device, lower};", &["Device"]),
        ("ir/mod.rs", "fn f() { ensure!(crate::plan::NONE > 0) }", &["plan"]),
        ("ir/mod.rs", "use super::lower::Resolver;", &["lower"]),
        ("ir/value.rs", "use super::super::exec::Trace; use super::Key;", &["exec"]),
        ("error.rs", "mod inner { use super::Error; use super::super::ir::Key; }", &["ir"]),
        ("plan/order.rs", "use crate::engine::Engine;", &["engine"]),
        ("plan/order.rs", "/// [`Graph`](crate::Graph)\npub(crate) fn f() {}", &[]),
        ("plan/order.rs", "mod tests { use crate::Device; }", &[]),
    ];
    for (path, code, expected) in cases {
        assert_eq!(forbidden(Path::new(path), code), expected, "{code}");
    }
}
