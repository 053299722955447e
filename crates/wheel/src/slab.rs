//! Entry storage, and the doubly linked lists that are threaded through it.

use std::ops::{Index, IndexMut};

/// The end of a list.
pub(crate) const NIL: u32 = u32::MAX;

/// Entries a page. Pages never move, so growing to millions of entries copies nothing.
const PAGE: usize = 1024;

pub(crate) struct Entry<T> {
    pub at: i64,
    /// The insertion number: it orders equal times, and tells a reused entry from its predecessor.
    pub serial: u64,
    pub prev: u32,
    pub next: u32,
    /// `None` while the entry is on the free list.
    pub value: Option<T>,
}

pub(crate) struct Slab<T> {
    pages: Vec<Vec<Entry<T>>>,
    allocated: u32,
    free: u32,
    len: usize,
}

impl<T> Slab<T> {
    pub fn new() -> Self {
        Slab { pages: Vec::new(), allocated: 0, free: NIL, len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn get(&self, index: u32) -> Option<&Entry<T>> {
        self.pages.get(index as usize / PAGE)?.get(index as usize % PAGE)
    }

    pub fn add(&mut self, at: i64, serial: u64, value: T) -> u32 {
        let entry = Entry { at, serial, prev: NIL, next: NIL, value: Some(value) };
        self.len += 1;
        if self.free != NIL {
            let index = self.free;
            self.free = std::mem::replace(&mut self[index], entry).next;
            return index;
        }
        let index = self.allocated;
        assert!(index < NIL, "a wheel holds fewer than 2^32 entries");
        self.allocated += 1;
        if index as usize / PAGE == self.pages.len() {
            self.pages.push(Vec::with_capacity(PAGE));
        }
        self.pages[index as usize / PAGE].push(entry);
        index
    }

    /// Frees a live entry that is on no list.
    pub fn remove(&mut self, index: u32) -> Option<T> {
        let value = self[index].value.take()?;
        self[index].next = self.free;
        self.free = index;
        self.len -= 1;
        Some(value)
    }

    /// Puts an entry in front of `head`. The caller stores `index` as the list's new head.
    pub fn link(&mut self, index: u32, head: u32) {
        let entry = &mut self[index];
        (entry.prev, entry.next) = (NIL, head);
        if head != NIL {
            self[head].prev = index;
        }
    }

    /// Joins an entry's neighbours. If it was a head, the caller stores its `next` as the new one.
    pub fn unlink(&mut self, index: u32) {
        let Entry { prev, next, .. } = self[index];
        if prev != NIL {
            self[prev].next = next;
        }
        if next != NIL {
            self[next].prev = prev;
        }
    }
}

impl<T> Index<u32> for Slab<T> {
    type Output = Entry<T>;

    fn index(&self, index: u32) -> &Entry<T> {
        &self.pages[index as usize / PAGE][index as usize % PAGE]
    }
}

impl<T> IndexMut<u32> for Slab<T> {
    fn index_mut(&mut self, index: u32) -> &mut Entry<T> {
        &mut self.pages[index as usize / PAGE][index as usize % PAGE]
    }
}
