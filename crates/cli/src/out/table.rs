//! Aligned columns. Every cell is neutralised, so any text may go in one.

use std::fmt;

use clap::builder::styling::Style;
use unicode_width::UnicodeWidthStr;

use super::style::{self, BOLD, DIM, PLAIN, paint};
use super::text::neutral;

pub struct Cell {
    text: String,
    style: Style,
}

impl Cell {
    pub fn styled(style: Style, text: impl ToString) -> Cell {
        Cell { text: neutral(&text.to_string()), style }
    }

    /// A state or the like, in its colour.
    pub fn word(word: impl AsRef<str>) -> Cell {
        Cell::styled(style::of_word(word.as_ref()), word.as_ref())
    }
}

impl<T: ToString> From<T> for Cell {
    fn from(text: T) -> Cell {
        Cell::styled(PLAIN, text)
    }
}

/// An array of cells, from values of any printable types.
macro_rules! cells {
    ($($cell:expr),* $(,)?) => { [$($crate::out::table::Cell::from($cell)),*] };
}
pub(crate) use cells;

pub struct Table<const N: usize> {
    headings: Option<[Cell; N]>,
    rows: Vec<[Cell; N]>,
}

impl<const N: usize> Table<N> {
    pub fn new(headings: [&str; N], rows: impl IntoIterator<Item = [Cell; N]>) -> Self {
        let headings = Some(headings.map(|heading| Cell::styled(BOLD, heading)));
        Table { headings, rows: rows.into_iter().collect() }
    }

    /// Columns with no headings.
    pub fn bare(rows: impl IntoIterator<Item = [Cell; N]>) -> Self {
        Table { headings: None, rows: rows.into_iter().collect() }
    }
}

/// Labels and their values, less the empty ones.
pub fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, Cell)>) -> Table<2> {
    let filled = fields.into_iter().filter(|(_, value)| !value.text.is_empty());
    Table::bare(filled.map(|(label, value)| [Cell::styled(DIM, label), value]))
}

impl<const N: usize> fmt::Display for Table<N> {
    /// An empty cell shows as `-`, so that every row has the same columns. Empty ones at a row's
    /// end are left out.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = || self.headings.iter().chain(&self.rows);
        let width = |column: usize| rows().map(|row| row[column].text.width()).max();
        let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0).max(1));
        for row in rows() {
            let last = row.iter().rposition(|cell| !cell.text.is_empty()).unwrap_or(0);
            for (column, cell) in row[..=last].iter().enumerate() {
                let text = if cell.text.is_empty() { "-" } else { &cell.text };
                let gap = if column == last { 0 } else { widths[column] - text.width() + 2 };
                write!(f, "{}{}", paint(cell.style, text), " ".repeat(gap))?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_by_display_width() {
        let table = Table::bare([cells!["结算", "", "a\nb"], cells!["abc", 12, ""]]);
        assert_eq!(table.to_string(), "结算  -   a\\nb\nabc   12\n");
    }
}
