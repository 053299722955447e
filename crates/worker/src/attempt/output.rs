//! An attempt's log: its head goes out as it comes, and its tail at the end.
//!
//! When the tail begins, one empty chunk tells readers that the rest is being kept back.

use std::collections::VecDeque;

use super::mask::{Mask, MaskedStream};

const CHUNK: usize = 64 << 10;

pub(super) struct Output {
    masked: MaskedStream,
    kept: Kept,
    sequence: u32,
    in_line: bool,
    /// The empty chunk has been sent.
    announced_tail: bool,
    /// Some of the output is not in the log.
    pub cut: bool,
}

struct Kept {
    unsent: Vec<u8>,
    head_room: usize,
    tail: VecDeque<u8>,
    tail_size: usize,
    left_out: u64,
}

impl Kept {
    fn push(&mut self, bytes: &[u8]) {
        let (head, rest) = bytes.split_at(bytes.len().min(self.head_room));
        self.head_room -= head.len();
        self.unsent.extend_from_slice(head);
        let excess = (self.tail.len() + rest.len()).saturating_sub(self.tail_size);
        let from_tail = excess.min(self.tail.len());
        self.tail.drain(..from_tail);
        self.tail.extend(&rest[excess - from_tail..]);
        self.left_out += excess as u64;
    }

    /// Joins the tail to the head, with a mark between them if anything is missing.
    fn close(&mut self) {
        if self.left_out > 0 {
            let whole = whole_characters(&self.unsent);
            let torn = self.tail.iter().take(3).take_while(|byte| **byte & 0xc0 == 0x80).count();
            self.left_out += (self.unsent.len() - whole + torn) as u64;
            self.unsent.truncate(whole);
            self.tail.drain(..torn);
            let mark = format!("\n[duely: log cut, {} bytes left out]\n", self.left_out);
            self.unsent.extend(mark.as_bytes());
        }
        self.unsent.extend(self.tail.drain(..));
    }
}

/// The length of `bytes` without a UTF-8 character that has only begun.
fn whole_characters(bytes: &[u8]) -> usize {
    let lead = bytes.iter().rev().take(3).position(|byte| byte & 0xc0 != 0x80);
    match lead.map(|back| (back + 1, bytes[bytes.len() - 1 - back].leading_ones() as usize)) {
        Some((present, needed @ 2..=4)) if present < needed => bytes.len() - present,
        _ => bytes.len(),
    }
}

impl Output {
    pub fn new(cap: u64, mask: &Mask) -> Output {
        let (head_room, tail_size) = ((cap - cap / 4) as usize, (cap / 4) as usize);
        let (unsent, tail) = (Vec::new(), VecDeque::new());
        Output {
            masked: MaskedStream::new(mask.clone()),
            kept: Kept { unsent, head_room, tail, tail_size, left_out: 0 },
            sequence: 0,
            in_line: false,
            announced_tail: false,
            cut: false,
        }
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.in_line = bytes.last().map_or(self.in_line, |last| *last != b'\n');
        self.masked.push(bytes, false, |part| self.kept.push(part));
    }

    pub fn is_in_line(&self) -> bool {
        self.in_line
    }

    pub fn has_full_chunk(&self) -> bool {
        self.kept.unsent.len() >= CHUNK
    }

    pub fn has_news(&self) -> bool {
        whole_characters(&self.kept.unsent) > 0 || self.must_announce_tail()
    }

    fn must_announce_tail(&self) -> bool {
        !self.announced_tail && !self.kept.tail.is_empty()
    }

    /// Offers each chunk to `send`, with its number and whether it is the last. What `send`
    /// refuses is kept for the next time, which the cap bounds.
    pub fn drain(&mut self, end: bool, mut send: impl FnMut(u32, Vec<u8>, bool) -> bool) {
        if end {
            self.masked.push(&[], true, |part| self.kept.push(part));
            self.kept.close();
            self.cut |= self.kept.left_out > 0;
        }
        let mut rest = &self.kept.unsent[..];
        loop {
            let last = end && rest.len() <= CHUNK;
            let size =
                if last { rest.len() } else { whole_characters(&rest[..rest.len().min(CHUNK)]) };
            if size == 0 && !(last && self.sequence > 0) {
                break;
            }
            if !send(self.sequence, rest[..size].to_vec(), last) {
                self.cut |= end;
                break;
            }
            (self.sequence, rest) = (self.sequence + 1, &rest[size..]);
            if last {
                break;
            }
        }
        self.kept.unsent.drain(..self.kept.unsent.len() - rest.len());
        let head_is_out = whole_characters(&self.kept.unsent) == 0;
        if head_is_out && self.must_announce_tail() && send(self.sequence, Vec::new(), false) {
            (self.sequence, self.announced_tail) = (self.sequence + 1, true);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The chunks of a log that is drained after every write.
    fn chunks(cap: u64, writes: &[&[u8]]) -> (Vec<String>, bool) {
        let (mut output, mut chunks) = (Output::new(cap, &Mask::NONE), Vec::new());
        for (index, bytes) in writes.iter().chain([&&b""[..]]).enumerate() {
            output.write(bytes);
            output.drain(index == writes.len(), |sequence, data, last| {
                assert_eq!(sequence as usize, chunks.len());
                chunks.push(String::from_utf8(data).unwrap() + if last { "$" } else { "" });
                true
            });
        }
        (chunks, output.cut)
    }

    #[test]
    fn chunks_end_between_characters() {
        let (chunks, cut) = chunks(100, &[b"a\xe2\x82", b"\xac", b"b"]);
        assert_eq!((chunks.join("|").as_str(), cut), ("a|€|b|$", false));
    }

    #[test]
    fn a_log_over_its_cap_keeps_both_ends_and_says_so() {
        let (chunks, cut) = chunks(8, &[b"0123", b"456789", b"abcdef"]);
        assert_eq!(chunks.concat(), "012345\n[duely: log cut, 8 bytes left out]\nef$");
        assert!(cut);
    }

    #[test]
    fn a_log_that_just_fits_is_whole_and_an_empty_one_sends_nothing() {
        assert_eq!(
            chunks(8, &["12345é8".as_bytes()]),
            (["12345", "", "é8$"].map(String::from).into(), false)
        );
        assert_eq!(chunks(8, &[b""]), (vec![], false));
    }

    #[test]
    fn a_cut_tears_no_character() {
        let (chunks, _) = chunks(8, &["12345€€€z".as_bytes()]);
        assert_eq!(chunks.concat(), "12345\n[duely: log cut, 9 bytes left out]\nz$");
    }
}
