//! What one module defines, imports and names.

use std::collections::BTreeSet;
use std::path::PathBuf;

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Item, ItemMod, Type, UseTree, Visibility};

/// The segments of a path, such as `["super", "jobs", "apply"]`.
pub(crate) type Segments = Vec<String>;

#[derive(Default)]
pub(crate) struct Module {
    /// An inline module has its parent's.
    pub file: PathBuf,
    pub defines: BTreeSet<String>,
    pub macros: BTreeSet<String>,
    /// Each name that a `use` brings in, and its path. One in a function counts for the module.
    pub imports: Vec<(String, Segments)>,
    pub globs: Vec<Segments>,
    /// Every path that it names, other than in a re-export.
    pub paths: BTreeSet<Segments>,
    /// The macros that it calls by a bare name.
    pub macro_calls: BTreeSet<String>,
    /// The type of each inherent `impl` block.
    pub impls: Vec<Segments>,
    pub children: Vec<ItemMod>,
}

impl Module {
    pub fn read(file: PathBuf, items: &[Item]) -> Module {
        let mut module = Module { file, ..Module::default() };
        for item in items {
            if let (attributes, Some(name)) = head(item)
                && !is_for_tests(attributes)
            {
                module.defines.insert(name.to_string());
            }
            module.visit_item(item);
        }
        module
    }

    fn import(&mut self, mut path: Segments, tree: &UseTree, is_reexport: bool) {
        let (last, name) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.import(path, &step.tree, is_reexport);
            }
            UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|it| self.import(path.clone(), it, is_reexport));
            }
            UseTree::Glob(_) => return self.globs.push(path),
            UseTree::Name(it) => (&it.ident, None),
            UseTree::Rename(it) => (&it.ident, Some(it.rename.to_string())),
        };
        if last != "self" {
            path.push(last.to_string());
        }
        if !is_reexport {
            self.paths.insert(path.clone());
        }
        self.imports.extend(name.or(path.last().cloned()).map(|name| (name, path)));
    }

    /// A macro's input has no fixed grammar, so any `a::b` in it is taken for a path.
    fn scan(&mut self, tokens: TokenStream) {
        let (mut path, mut colons, mut is_member) = (Segments::new(), 0, false);
        for token in tokens {
            match &token {
                TokenTree::Punct(mark) if mark.as_char() == ':' => colons += 1,
                TokenTree::Ident(name) if colons == 2 && !path.is_empty() => {
                    path.push(name.to_string());
                    colons = 0;
                }
                _ => {
                    self.paths.insert(std::mem::take(&mut path));
                    match &token {
                        TokenTree::Ident(name) if !is_member => path.push(name.to_string()),
                        TokenTree::Group(group) => self.scan(group.stream()),
                        _ => {}
                    }
                    // After one dot comes a member, and after two the end of a range.
                    let is_dot = matches!(&token, TokenTree::Punct(mark) if mark.as_char() == '.');
                    (colons, is_member) = (0, is_dot && !is_member);
                }
            }
        }
        self.paths.insert(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        match item {
            _ if is_for_tests(head(item).0) => return,
            Item::Mod(child) => return self.children.push(child.clone()),
            Item::Use(it) => {
                let is_reexport = !matches!(it.vis, Visibility::Inherited);
                return self.import(Segments::new(), &it.tree, is_reexport);
            }
            Item::Macro(it) => self.macros.extend(it.ident.iter().map(ToString::to_string)),
            Item::Impl(block) if block.trait_.is_none() => {
                if let Type::Path(of) = &*block.self_ty {
                    self.impls.push(segments(&of.path));
                }
            }
            _ => {}
        }
        visit::visit_item(self, item);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.leading_colon.is_none() {
            self.paths.insert(segments(path));
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.macro_calls.extend(call.path.get_ident().map(ToString::to_string));
        self.visit_path(&call.path);
        self.scan(call.tokens.clone());
    }

    fn visit_meta_list(&mut self, list: &syn::MetaList) {
        self.scan(list.tokens.clone());
    }
}

fn segments(path: &syn::Path) -> Segments {
    path.segments.iter().map(|segment| segment.ident.to_string()).collect()
}

/// An item's attributes, and the name that it defines unless it is a module.
fn head(item: &Item) -> (&[Attribute], Option<&syn::Ident>) {
    match item {
        Item::Const(it) => (&it.attrs, Some(&it.ident)),
        Item::Enum(it) => (&it.attrs, Some(&it.ident)),
        Item::Fn(it) => (&it.attrs, Some(&it.sig.ident)),
        Item::Macro(it) => (&it.attrs, it.ident.as_ref()),
        Item::Static(it) => (&it.attrs, Some(&it.ident)),
        Item::Struct(it) => (&it.attrs, Some(&it.ident)),
        Item::Trait(it) => (&it.attrs, Some(&it.ident)),
        Item::Type(it) => (&it.attrs, Some(&it.ident)),
        Item::Union(it) => (&it.attrs, Some(&it.ident)),
        Item::Impl(it) => (&it.attrs, None),
        Item::Mod(it) => (&it.attrs, None),
        Item::Use(it) => (&it.attrs, None),
        _ => (&[], None),
    }
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let mut lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists.any(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}
