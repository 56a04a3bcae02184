//! Lays out headings, fields and aligned tables.

use unicode_width::UnicodeWidthStr;

use crate::failure::Outcome;
use crate::out::{self, Stream};

/// The SGR parameters of the few styles in use.
#[derive(Debug, Clone, Copy)]
pub enum Style {
    Bold = 1,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

/// Text that is safe to show, and its style.
pub struct Cell(String, Option<Style>);

impl<T: ToString> From<T> for Cell {
    fn from(text: T) -> Self {
        Self(out::line(&text.to_string()), None)
    }
}

impl Cell {
    pub fn styled(text: &str, style: Style) -> Self {
        Self(out::line(text), Some(style))
    }

    /// A status word, in the colour of its meaning.
    pub fn status(word: &str) -> Self {
        match word {
            "running" | "healthy" | "successful" | "ok" => Self::styled(word, Style::Green),
            "pending" | "starting" | "uncertain" => Self::styled(word, Style::Yellow),
            "failed" | "failing" | "unhealthy" => Self::styled(word, Style::Red),
            _ => word.into(),
        }
    }
}

/// A table's row, from values of any type that can be shown.
macro_rules! row {
    ($($cell:expr),* $(,)?) => { [$($crate::page::Cell::from($cell)),*] };
}
pub(super) use row;

/// A command's output. It is written at once, when it is complete.
pub struct Page {
    stream: Stream,
    colour: bool,
    text: String,
}

impl Page {
    pub fn new(stream: Stream) -> Self {
        Self { stream, colour: stream.has_colour(), text: String::new() }
    }

    pub fn print(self) -> Outcome {
        self.stream.write(self.text.as_bytes())
    }

    pub fn line(&mut self, text: &str) {
        self.align(vec![row![text]]);
    }

    pub fn cell(&mut self, cell: Cell) {
        self.align(vec![[cell]]);
    }

    pub fn heading(&mut self, text: &str) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
        self.align(vec![[Cell::styled(text, Style::Bold)]]);
    }

    /// Names beside their values. Those with an empty value are left out.
    pub fn fields(&mut self, fields: impl IntoIterator<Item = [Cell; 2]>) {
        let fields = fields.into_iter().filter(|[_, value]| !value.0.is_empty());
        self.align(fields.collect());
    }

    /// A table, or the sentence `if_empty`.
    pub fn table<const N: usize>(
        &mut self,
        header: [&str; N],
        rows: impl IntoIterator<Item = [Cell; N]>,
        if_empty: &str,
    ) {
        let mut all = vec![header.map(|title| Cell::styled(title, Style::Bold))];
        all.extend(rows);
        if all.len() == 1 { self.line(if_empty) } else { self.align(all) }
    }

    fn align<const N: usize>(&mut self, rows: Vec<[Cell; N]>) {
        let widths: [usize; N] = std::array::from_fn(|column| {
            rows.iter().map(|row| row[column].0.width()).max().unwrap_or(0)
        });
        for row in rows {
            let mut line = String::new();
            for (Cell(text, style), width) in row.iter().zip(widths) {
                match style.filter(|_| self.colour && !text.is_empty()) {
                    Some(style) => line += &format!("\x1b[{}m{text}\x1b[0m", style as u8),
                    None => line += text,
                }
                line += &" ".repeat(width - text.width() + 2);
            }
            self.text += line.trim_end_matches(' ');
            self.text.push('\n');
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(colour: bool) -> String {
        let mut page = Page { stream: Stream::Stdout, colour, text: String::new() };
        let rows = [row!["日本語", Cell::status("failed")], row!["e\u{301}\x1b", "x"]];
        page.table(["ID", "Status"], rows, "None");
        page.text
    }

    #[test]
    fn columns_align_by_display_width() {
        assert_eq!(table(false), "ID       Status\n日本語   failed\ne\u{301}\\u{1b}  x\n");
    }

    #[test]
    fn colour_does_not_move_columns() {
        assert!(table(true).contains("\n日本語   \x1b[31mfailed\x1b[0m\n"));
    }
}
