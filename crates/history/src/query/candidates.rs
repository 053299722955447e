//! The runs of one span that a search by label has not ruled out yet.

use rusqlite::Connection;

use crate::error::Fault;
use crate::journal::schema::{SPAN_BITS, WORD_BITS};

const WORDS: usize = 1 << (SPAN_BITS - WORD_BITS);

pub(super) struct Candidates {
    span: i64,
    /// A bit for each id.
    words: [u64; WORDS],
}

impl Candidates {
    /// The ids of its span up to this one.
    pub fn up_to(high: i64) -> Candidates {
        let (mut words, last) = ([0; WORDS], (high >> WORD_BITS) as usize % WORDS);
        words[..last].fill(u64::MAX);
        words[last] = u64::MAX >> (63 - (high & 63));
        Candidates { span: high >> SPAN_BITS, words }
    }

    pub fn is_empty(&self) -> bool {
        self.words == [0; WORDS]
    }

    /// Keeps those that have one of these labels.
    pub fn keep_labelled(&mut self, db: &Connection, labels: &[i64]) -> Result<(), Fault> {
        let mut rows_of = db.prepare_cached(
            "SELECT word, runs FROM labels WHERE span = ? AND label = ? AND word BETWEEN ? AND ?",
        )?;
        let low = self.words.iter().position(|word| *word != 0).unwrap_or(0);
        let high = self.words.iter().rposition(|word| *word != 0).unwrap_or(0);
        let mut kept = [0; WORDS];
        for label in labels {
            let mut rows = rows_of.query((self.span, label, self.word(low), self.word(high)))?;
            while let Some(row) = rows.next()? {
                let at = row.get::<_, i64>(0)? as usize % WORDS;
                kept[at] |= self.words[at] & row.get::<_, i64>(1)? as u64;
            }
        }
        self.words = kept;
        Ok(())
    }

    pub fn newest_first(&self) -> Vec<i64> {
        let words = self.words.iter().enumerate().rev().filter(|(_, word)| **word != 0);
        let ids = words.flat_map(|(at, word)| {
            let bits = (0..64).rev().filter(move |bit| word >> bit & 1 == 1);
            bits.map(move |bit: i64| self.word(at) << WORD_BITS | bit)
        });
        ids.collect()
    }

    /// The number that the table has for one of its words.
    fn word(&self, at: usize) -> i64 {
        self.span * WORDS as i64 + at as i64
    }
}
