//! Follows paths to the modules that define what they name.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use syn::Item;

use crate::circles::Use;
use crate::module::{Module, Segments};

/// A crate's modules, by their paths from its root.
pub struct Crate(BTreeMap<Segments, Module>);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Target {
    Module(Segments),
    /// A name that this module defines.
    Item(Segments, String),
}

/// The lookups that are under way. Imports can lead back to themselves, as `pub use name;` does.
type Pending = Vec<(Segments, String)>;

impl Crate {
    /// Reads a `lib.rs` or a `main.rs` and all its modules. Panics if one is missing or is not Rust.
    pub fn read(root: &Path) -> Crate {
        let mut all = Crate(BTreeMap::new());
        all.add(Segments::new(), root, &parse(root), root.parent().expect("a file has a folder"));
        all
    }

    fn add(&mut self, at: Segments, file: &Path, items: &[Item], folder: &Path) {
        let mut module = Module::read(file.into(), items);
        for child in std::mem::take(&mut module.children) {
            let name = child.ident.to_string();
            let folder = folder.join(name.trim_start_matches("r#"));
            let at = [&at[..], &[name]].concat();
            if let Some((_, items)) = &child.content {
                self.add(at, file, items, &folder);
            } else {
                let flat = folder.with_extension("rs");
                let file = if flat.exists() { flat } else { folder.join("mod.rs") };
                self.add(at, &file, &parse(&file), &folder);
            }
        }
        self.0.insert(at, module);
    }

    /// Each use that one file makes of another.
    pub fn uses(&self) -> BTreeSet<Use> {
        let mut uses = BTreeSet::new();
        for (at, module) in &self.0 {
            let named = module.paths.iter().flat_map(|path| self.resolve(at, path, &mut vec![]));
            let macros = module.macro_calls.iter().filter_map(|name| self.textual_macro(at, name));
            for target in named.chain(macros) {
                if let Target::Item(owner, name) = target
                    && self.0[&owner].file != module.file
                {
                    let (from, to) = (module.file.clone(), self.0[&owner].file.clone());
                    uses.insert(Use { from, to, name });
                }
            }
        }
        uses
    }

    /// The files that hold each type's inherent `impl` blocks, by the type's path.
    pub fn method_files(&self) -> BTreeMap<String, BTreeSet<PathBuf>> {
        let mut files: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (at, module) in &self.0 {
            for path in &module.impls {
                let name = match self.resolve(at, path, &mut vec![]).pop_last() {
                    Some(Target::Item(owner, name)) => [owner, vec![name]].concat().join("::"),
                    // A macro or a build script defines it.
                    _ => path.last().cloned().unwrap_or_default(),
                };
                files.entry(name).or_default().insert(module.file.clone());
            }
        }
        files
    }

    /// What `path` can mean in the module `at`: nothing if it leads out of the crate, and several
    /// things if, say, a module and a function share a name.
    fn resolve(&self, at: &[String], path: &[String], pending: &mut Pending) -> BTreeSet<Target> {
        let mut targets = BTreeSet::from([Target::Module(at.into())]);
        for segment in path {
            // With more to come, `jobs` in `jobs::apply` is the module and not the function.
            let has_module = targets.iter().any(|target| matches!(target, Target::Module(_)));
            let step = |target| match (target, segment.as_str()) {
                (Target::Item(..), _) if has_module => vec![],
                (item @ Target::Item(..), _) => vec![item],
                (Target::Module(_), "crate") => vec![Target::Module(Segments::new())],
                (module, "self") => vec![module],
                (Target::Module(mut at), "super") => {
                    at.pop();
                    vec![Target::Module(at)]
                }
                (Target::Module(at), name) => self.look_up(&at, name, pending),
            };
            targets = targets.into_iter().flat_map(step).collect();
        }
        targets
    }

    fn look_up(&self, at: &[String], name: &str, pending: &mut Pending) -> Vec<Target> {
        let (module, child) = (&self.0[at], [at, &[name.into()]].concat());
        let mut found = Vec::new();
        found.extend(self.0.contains_key(&child).then_some(Target::Module(child)));
        found.extend(module.defines.contains(name).then(|| Target::Item(at.into(), name.into())));
        let lookup = (at.to_vec(), name.to_owned());
        if pending.contains(&lookup) {
            return found;
        }
        pending.push(lookup);
        let imports: Vec<_> = module.imports.iter().filter(|(known, _)| known == name).collect();
        for (_, path) in &imports {
            found.extend(self.resolve(at, path, pending));
        }
        // A name of the module's own hides what a glob would bring.
        if found.is_empty() && imports.is_empty() {
            for glob in module.globs.iter().filter(|glob| glob[0] != name) {
                for target in self.resolve(at, glob, pending) {
                    if let Target::Module(source) = target {
                        found.extend(self.look_up(&source, name, pending));
                    }
                }
            }
        }
        pending.pop();
        found
    }

    /// A macro can be called with no import, from below its definition or through `#[macro_use]`.
    fn textual_macro(&self, at: &[String], name: &str) -> Option<Target> {
        let has_it = |(_, module): &(_, &Module)| module.macros.contains(name);
        let shared = |owner: &Segments| owner.iter().zip(at).take_while(|(a, b)| a == b).count();
        let is_imported = self.0[at].imports.iter().any(|(known, _)| known == name);
        let owners = self.0.iter().filter(has_it).map(|(owner, _)| owner);
        let nearest = owners.max_by_key(|owner| shared(owner)).filter(|_| !is_imported)?;
        Some(Target::Item(nearest.clone(), name.into()))
    }
}

fn parse(file: &Path) -> Vec<Item> {
    let name = file.display();
    let text = std::fs::read_to_string(file).unwrap_or_else(|cause| panic!("{name}: {cause}"));
    syn::parse_file(&text).unwrap_or_else(|cause| panic!("{name}: {cause}")).items
}
