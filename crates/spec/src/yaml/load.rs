//! Builds the tree, within limits on nesting and on what aliases expand to.

use std::collections::HashMap;
use std::rc::Rc;

use granit_parser::{ErrorKind, Event, Marker, Parser, ScalarStyle, ScanError, Tag};

use super::node::{Entry, Kind, Node};
use crate::error::{Fault, Faults, Location, clip};

const MAX_DEPTH: usize = 32;
/// What a file may weigh with its aliases expanded: its text, and `NODE_WEIGHT` for each node.
const MAX_WEIGHT: usize = 256 << 20;
const NODE_WEIGHT: usize = 32;

/// A finished node, with the weight and the depth of nesting that it expands to.
#[derive(Clone)]
struct Built {
    node: Node,
    weight: usize,
    depth: usize,
}

/// A list or a mapping whose end has not come.
struct Open {
    location: Location,
    anchor: usize,
    children: Vec<Node>,
    weight_before: usize,
    depth: usize,
}

#[derive(Default)]
struct Loader {
    documents: Vec<Node>,
    open: Vec<Open>,
    anchors: HashMap<usize, Built>,
    weight: usize,
    faults: Faults,
}

/// The documents of a text, without the empty ones, and its mistakes. Bad syntax ends the reading,
/// and leaves the documents before it.
pub(crate) fn load(text: &str) -> (Vec<Node>, Faults) {
    let mut loader = Loader::default();
    let outcome = Parser::new_from_str(text).try_for_each(|event| {
        let (event, span) = event.map_err(|error| syntax_fault(text, &error))?;
        loader.take(event, location_of(&span.start))
    });
    if let Err(fault) = outcome {
        loader.faults.push(fault);
    }
    (loader.documents, loader.faults)
}

impl Loader {
    fn take(&mut self, event: Event, location: Location) -> Result<(), Fault> {
        let is_text = check_tag(event.tag(), location)?;
        match event {
            Event::Scalar { value, style, anchor_id, .. } => {
                // The parser spells a missing value `~`.
                let is_missing = matches!(style, ScalarStyle::Plain { implicit: true, .. });
                let text = Rc::from(if is_missing { "" } else { &*value });
                let is_plain = matches!(style, ScalarStyle::Plain { .. }) && !is_text;
                let kind = if is_plain { Kind::Plain(text) } else { Kind::Quoted(text) };
                let weight = NODE_WEIGHT + value.len();
                self.weigh(weight, 0, location)?;
                self.add(Built { node: Node { location, kind }, weight, depth: 0 }, anchor_id);
            }
            Event::Alias { anchor_id, .. } => {
                let built = self.anchors.get(&anchor_id).cloned();
                let built =
                    built.ok_or_else(|| location.fault("this alias is inside its own anchor"))?;
                self.weigh(built.weight, built.depth, location)?;
                self.add(built, 0);
            }
            Event::SequenceStart { anchor_id: anchor, .. }
            | Event::MappingStart { anchor_id: anchor, .. } => {
                let weight_before = self.weight;
                self.weigh(NODE_WEIGHT, 1, location)?;
                self.open.push(Open {
                    location,
                    anchor,
                    children: Vec::new(),
                    weight_before,
                    depth: 1,
                });
            }
            Event::SequenceEnd { .. } => self.close(|items, _| Ok(Kind::List(items.into())))?,
            Event::MappingEnd { .. } => self.close(mapping)?,
            _ => {}
        }
        Ok(())
    }

    fn weigh(&mut self, weight: usize, depth: usize, location: Location) -> Result<(), Fault> {
        self.weight += weight;
        if self.weight > MAX_WEIGHT {
            let limit = MAX_WEIGHT >> 20;
            Err(location
                .fault(format!("with its aliases expanded, the file takes over {limit} MiB")))
        } else if self.open.len() + depth > MAX_DEPTH {
            Err(too_deep(location))
        } else {
            Ok(())
        }
    }

    fn close(
        &mut self,
        kind: fn(Vec<Node>, &mut Faults) -> Result<Kind, Fault>,
    ) -> Result<(), Fault> {
        if let Some(Open { location, anchor, children, weight_before, depth }) = self.open.pop() {
            let node = Node { location, kind: kind(children, &mut self.faults)? };
            self.add(Built { node, weight: self.weight - weight_before, depth }, anchor);
        }
        Ok(())
    }

    fn add(&mut self, built: Built, anchor: usize) {
        if anchor != 0 {
            self.anchors.insert(anchor, built.clone());
        }
        match self.open.last_mut() {
            Some(parent) => {
                parent.depth = parent.depth.max(built.depth + 1);
                parent.children.push(built.node);
            }
            None if built.node.is_null() => {}
            None => self.documents.push(built.node),
        }
    }
}

/// Whether the tag makes a scalar text. Any other tag would be dropped in silence, and so would the
/// `!` of `shell: ! grep -q x`.
fn check_tag(tag: Option<&Tag>, location: Location) -> Result<bool, Fault> {
    match tag.map(Tag::core_suffix) {
        None | Some(Some("int" | "float" | "bool" | "null" | "map" | "seq")) => Ok(false),
        Some(Some("str")) => Ok(true),
        Some(_) => {
            Err(location.fault("tags are not supported; put text that starts with `!` in quotes"))
        }
    }
}

/// Pairs keys with values, and applies the merge key `<<`.
fn mapping(children: Vec<Node>, faults: &mut Faults) -> Result<Kind, Fault> {
    let mut entries = Vec::with_capacity(children.len() / 2);
    let mut lines = HashMap::with_capacity(children.len() / 2);
    let mut merged: &[Node] = &[];
    for [key, value] in children.as_chunks().0 {
        let (Kind::Plain(text) | Kind::Quoted(text)) = &key.kind else {
            return Err(key.expected("a field's name (put text that starts with `{` in quotes)"));
        };
        if let Some(line) = lines.get(&**text) {
            let cause = format!("is given twice, first on line {line}");
            faults.push(key.location.fault(cause).within(text));
            continue;
        }
        lines.insert(&**text, key.location.line);
        if &**text == "<<" && matches!(key.kind, Kind::Plain(_)) {
            merged = value.list().unwrap_or(std::slice::from_ref(value));
        } else {
            // A missing value has no location of its own.
            let location = if value.is_null() { key.location } else { value.location };
            let value = Node { location, kind: value.kind.clone() };
            entries.push(Entry { key: text.clone(), location: key.location, value });
        }
    }
    for source in merged {
        let source = source.map().ok_or_else(|| source.expected("a mapping after `<<`"))?;
        let is_new = |entry: &&Entry| !lines.contains_key(&*entry.key);
        let new: Vec<&Entry> = source.iter().filter(is_new).collect();
        lines.extend(new.iter().map(|entry| (&*entry.key, entry.location.line)));
        entries.extend(new.into_iter().cloned());
    }
    Ok(Kind::Map(entries.into()))
}

fn location_of(marker: &Marker) -> Location {
    Location { line: marker.line() as u32, column: marker.col() as u32 + 1 }
}

fn too_deep(location: Location) -> Fault {
    location.fault(format!("lists and mappings nest more than {MAX_DEPTH} deep"))
}

fn syntax_fault(text: &str, error: &ScanError) -> Fault {
    let location = location_of(error.marker());
    if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) {
        return too_deep(location);
    }
    let line = location.line_in(text);
    let hint = if [": *", ": @"].iter().any(|start| line.contains(start)) {
        "; put a value that starts with `*` or `@` in quotes"
    } else if line.trim_start_matches(' ').starts_with('\t') {
        "; indent with spaces, not tabs"
    } else if line.starts_with("```") {
        "; remove the Markdown fence"
    } else if text.lines().take(location.line as usize).any(|line| line.trim().starts_with("//")) {
        "; a comment starts with `#`, not `//`"
    } else if error.info().contains("mapping values") {
        "; check the indentation, and put a value that holds `: ` in quotes"
    } else {
        ""
    };
    let cause: String = error.info().split(' ').map(clip).collect::<Vec<_>>().join(" ");
    location.fault(format!("not valid YAML: {cause}{hint}"))
}
