//! What the rules catch and what they let pass, in small crates.

use duely_structure::{Crate, file_circles, folder_circles};
use tempfile::TempDir;

fn write(files: &[(&str, &str)]) -> (TempDir, Crate) {
    let folder = TempDir::new().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    let read = Crate::read(&folder.path().join("lib.rs"));
    (folder, read)
}

/// The circles between files, and those between folders.
fn circles(files: &[(&str, &str)]) -> (Vec<String>, Vec<String>) {
    let (folder, read) = write(files);
    (file_circles(&read.uses(), folder.path()), folder_circles(&read.uses(), folder.path()))
}

/// The circles between files when `a.rs` uses `b.rs`, and `b.rs` has this text.
fn with_b(text: &str) -> Vec<String> {
    circles(&[
        ("lib.rs", "mod a; mod b; pub use a::A as Renamed; pub use a::*; pub use b::B;"),
        ("a.rs", "use crate::b::B; pub struct A;"),
        ("b.rs", &format!("pub struct B; {text}")),
    ])
    .0
}

#[test]
fn a_circle_is_found_however_the_path_is_written() {
    for text in [
        "use crate::a::A;",
        "use super::{a::{self, A as Other}};",
        "use crate::a; fn f(_: a::A) {}",
        "use crate::a::*; fn f(_: Vec<A>) {}",
        "use crate::Renamed;",
        "use crate::A;",
        "pub use crate::a::A; fn f(_: A) {}",
        "fn f() { use crate::a::A; }",
        "fn f() { super::a::A::new(); }",
        "fn f() { println!(\"{}\", [crate::a::A::new()]); }",
        "fn f() { vec![S { x: 1, ..crate::a::A::new() }]; }",
        "macro_rules! m { () => { $crate::a::A }; }",
        "#[arg(value_parser = crate::a::A::parse)] struct S;",
        "mod inner { use super::super::a::A; }",
    ] {
        assert_eq!(with_b(text), ["a.rs uses B of b.rs; b.rs uses A of a.rs"], "{text}");
    }
}

#[test]
fn tests_comments_and_other_things_of_the_same_name_are_no_use() {
    for text in [
        "#[cfg(test)] mod tests { use crate::a::A; }",
        "/// See [`crate::a::A`].\nfn f() -> &'static str { \"crate::a::A\" }",
        "use crate::a::*; struct A; fn f(_: A) {}",
        "use crate::a::*; use other::A; fn f(_: A) {}",
        "use crate::a::*; fn f() { println!(\"{}\", x.A); }",
    ] {
        assert_eq!(with_b(text), [""; 0], "{text}");
    }
}

#[test]
fn a_long_circle_is_told_once_and_in_order() {
    let (files, _) = circles(&[
        ("lib.rs", "mod a; mod b; mod c;"),
        ("a.rs", "pub struct A(crate::c::C);"),
        ("b.rs", "pub struct B(crate::a::A);"),
        ("c.rs", "pub struct C(crate::b::B);"),
    ]);
    assert_eq!(files, ["a.rs uses C of c.rs; c.rs uses B of b.rs; b.rs uses A of a.rs"]);
}

#[test]
fn a_parent_may_re_export_a_child_that_uses_it_but_not_use_that_child() {
    let with = |parent, child| circles(&[("lib.rs", parent), ("child.rs", child)]).0;
    let child = "use super::Parent; pub fn run() {}";
    assert_eq!(with("mod child; pub use child::run; struct Parent;", child), [""; 0]);
    assert_eq!(
        with("mod child; struct Parent; fn f() { child::run() }", child),
        ["child.rs uses Parent of lib.rs; lib.rs uses run of child.rs"]
    );
    assert_eq!(
        with("macro_rules! m { () => {} } mod child; use child::run;", "pub fn run() { m!() }"),
        ["child.rs uses m of lib.rs; lib.rs uses run of child.rs"]
    );
}

#[test]
fn folders_can_form_a_circle_though_their_files_do_not() {
    let (files, folders) = circles(&[
        ("lib.rs", "mod a; mod b;"),
        ("a/mod.rs", "mod high; mod low; pub use low::Low;"),
        ("a/high.rs", "use crate::b::inner::B;"),
        ("a/low.rs", "pub struct Low;"),
        ("b.rs", "pub mod inner; use crate::a::Low;"),
        ("b/inner.rs", "pub struct B;"),
    ]);
    assert_eq!(files, [""; 0]);
    assert_eq!(folders, ["a/high.rs uses B of b/inner.rs; b.rs uses Low of a/low.rs"]);
}

#[test]
fn a_type_is_counted_in_each_file_that_gives_it_methods() {
    let (_folder, read) = write(&[
        ("lib.rs", "mod a; mod b; mod c; mod d; mod e; mod f; pub use a::Wide;"),
        ("a.rs", "pub struct Wide<T>(T); impl<T> Wide<T> {} impl Wide<u8> {}"),
        ("b.rs", "use crate::Wide; impl<T> Wide<T> {}"),
        ("c.rs", "impl<T> super::a::Wide<T> {}"),
        ("d.rs", "use crate::a::Wide as Other; impl<T> Other<T> {}"),
        ("e.rs", "struct Wide; impl Wide {}"),
        ("f.rs", "impl<T> Drop for crate::Wide<T> {} #[cfg(test)] impl<T> crate::Wide<T> {}"),
    ]);
    let types = read.method_files();
    let counts: Vec<_> = types.iter().map(|(name, files)| (name.as_str(), files.len())).collect();
    assert_eq!(counts, [("a::Wide", 4), ("e::Wide", 1)]);
}
