//! The rules, held against this repository.

use std::path::{Path, PathBuf};

use duely_structure::{Crate, file_circles, folder_circles};

/// Where no files, and no top-level folders, may import each other in a circle.
const WITHOUT_CIRCLES: &[&str] =
    &["crates/cli/src", "crates/core/src", "crates/master/src/api", "crates/spec/src"];
/// How many files may hold one type's methods.
const MOST_FILES: usize = 3;

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// The `lib.rs` and `main.rs` of every package.
fn roots() -> Vec<PathBuf> {
    let folders = ["crates", "examples", "tests"].map(|it| repository().join(it).read_dir());
    let packages = folders.into_iter().flat_map(Result::unwrap).map(|it| it.unwrap().path());
    let roots = packages.flat_map(|it| [it.join("src/lib.rs"), it.join("src/main.rs")]);
    roots.filter(|root| root.exists()).collect()
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let mut found = Vec::new();
    for name in WITHOUT_CIRCLES {
        let within = repository().join(name);
        let own = roots().into_iter().filter(|root| within.starts_with(root.parent().unwrap()));
        let uses = own.flat_map(|root| Crate::read(&root).uses()).collect();
        let (files, folders) = (file_circles(&uses, &within), folder_circles(&uses, &within));
        assert!(uses.iter().any(|it| it.from.starts_with(&within)), "{name} was not read");
        found.extend(files.iter().map(|circle| format!("files in {name}: {circle}")));
        found.extend(folders.iter().map(|circle| format!("folders in {name}: {circle}")));
    }
    assert!(found.is_empty(), "move what both sides need below both:\n{}", found.join("\n"));
}

#[test]
fn no_type_has_its_methods_in_more_than_three_files() {
    let types: Vec<_> = roots().iter().flat_map(|root| Crate::read(root).method_files()).collect();
    assert!(!types.is_empty(), "no crate was read");
    let spread: Vec<_> = types.iter().filter(|(_, files)| files.len() > MOST_FILES).collect();
    assert!(spread.is_empty(), "split these types by subject: {spread:#?}");
}
