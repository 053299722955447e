//! The tree.

use std::rc::Rc;

use crate::error::{Fault, Location};

/// Cloning a node shares its contents.
#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub location: Location,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    /// A scalar with no quotes, which may mean null, a number or a truth value.
    Plain(Rc<str>),
    Quoted(Rc<str>),
    List(Rc<[Node]>),
    /// The keys are distinct.
    Map(Rc<[Entry]>),
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub key: Rc<str>,
    pub location: Location,
    pub value: Node,
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(&self.kind, Kind::Plain(text) if matches!(&**text, "" | "~" | "null" | "Null" | "NULL"))
    }

    pub fn scalar(&self) -> Option<&str> {
        match &self.kind {
            Kind::Plain(text) | Kind::Quoted(text) => Some(text),
            Kind::List(_) | Kind::Map(_) => None,
        }
    }

    pub fn list(&self) -> Option<&[Node]> {
        if let Kind::List(items) = &self.kind { Some(items) } else { None }
    }

    pub fn map(&self) -> Option<&[Entry]> {
        if let Kind::Map(entries) = &self.kind { Some(entries) } else { None }
    }

    pub fn entry(&self, key: &str) -> Option<&Entry> {
        self.map()?.iter().find(|entry| &*entry.key == key)
    }

    /// The value of a key, unless it is null.
    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entry(key).map(|entry| &entry.value).filter(|value| !value.is_null())
    }

    /// The refusal of a node that has the wrong shape.
    pub fn expected(&self, what: &str) -> Fault {
        let found = match self.kind {
            _ if self.is_null() => "nothing",
            Kind::Plain(_) | Kind::Quoted(_) => "a single value",
            Kind::List(_) => "a list",
            Kind::Map(_) => "a mapping",
        };
        self.location.fault(format!("expected {what}, but found {found}"))
    }

    /// The location of a path such as `steps[1].run`, or of as much of it as is there.
    pub fn locate(&self, path: &str) -> Location {
        self.find(path).0
    }

    /// Like [`Node::locate`], and gives the value there too.
    pub fn find(&self, path: &str) -> (Location, &Node) {
        let element = || {
            let (index, rest) = path.strip_prefix('[')?.split_once(']')?;
            Some(self.list()?.get(index.parse::<usize>().ok()?)?.find(rest))
        };
        // A path has no index for the only one of a job's follow-ups.
        let only = || match self.list()? {
            [only] if path.starts_with('.') => Some(only.find(path)),
            _ => None,
        };
        // A key may itself hold dots, so the longest one that fits is meant.
        let member = || {
            let fits = self.map()?.iter().filter_map(|entry| {
                let rest = path.strip_prefix('.').unwrap_or(path).strip_prefix(&*entry.key)?;
                (rest.is_empty() || rest.starts_with(['.', '['])).then_some((entry, rest))
            });
            let (entry, rest) = fits.min_by_key(|(_, rest)| rest.len())?;
            Some(if rest.is_empty() {
                (entry.location, &entry.value)
            } else {
                entry.value.find(rest)
            })
        };
        element().or_else(only).or_else(member).unwrap_or((self.location, self))
    }
}
