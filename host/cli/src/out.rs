//! Writes to stdout and stderr, so that no foreign text can steer a terminal.

use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write};

use serde::Serialize;

use crate::failure::{Failure, Outcome};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    pub fn is_terminal(self) -> bool {
        match self {
            Self::Stdout => io::stdout().is_terminal(),
            Self::Stderr => io::stderr().is_terminal(),
        }
    }

    pub fn has_colour(self) -> bool {
        self.is_terminal()
            && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
    }

    /// Writes the bytes as they are.
    pub fn write(self, bytes: &[u8]) -> Outcome {
        let written = match self {
            Self::Stdout => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
            Self::Stderr => io::stderr().write_all(bytes),
        };
        written.map_err(Failure::from_output)
    }

    /// Reports progress. Work goes on even if nobody reads it.
    pub fn note(self, text: &str) {
        let _ = self.write(format!("{}\n", lines(text)).as_bytes());
    }
}

pub fn warn(warnings: &[String]) {
    for warning in warnings {
        Stream::Stderr.note(&format!("Warning: {warning}"));
    }
}

/// Prints one JSON value, on one line unless it is `pretty`.
pub fn print_json(value: &impl Serialize, pretty: bool) -> Outcome {
    let text =
        if pretty { serde_json::to_string_pretty(value) } else { serde_json::to_string(value) };
    Stream::Stdout.write((json(&text.map_err(Failure::other)?) + "\n").as_bytes())
}

/// The same JSON, safe to show.
pub fn json(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        // JSON lets these stand unescaped, and only inside strings.
        if c != '\n' && steers(c) {
            let _ = write!(shown, "\\u{:04x}", u32::from(c));
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Control characters, and those that reorder the text around them.
fn steers(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, keep: &[char]) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if steers(c) && !keep.contains(&c) {
            shown.extend(c.escape_default())
        } else {
            shown.push(c)
        }
    }
    shown
}

/// Text that is safe to show, on one line.
pub fn line(text: &str) -> String {
    escape(text, &[])
}

/// Text that is safe to show, with its line breaks.
pub fn lines(text: &str) -> String {
    escape(&text.replace("\r\n", "\n"), &['\n', '\t'])
}

/// A task's output: byte for byte into a pipe or file, and as plain text onto a terminal.
pub struct TaskOutput {
    stream: Stream,
    terminal: bool,
    /// The start of a character whose rest has not arrived.
    partial: Vec<u8>,
}

impl TaskOutput {
    pub fn new(stream: Stream) -> Self {
        Self { stream, terminal: stream.is_terminal(), partial: Vec::new() }
    }

    pub fn write(&mut self, bytes: &[u8]) -> Outcome {
        if self.terminal {
            let text = plain_text(&mut self.partial, bytes);
            self.stream.write(text.as_bytes())
        } else {
            self.stream.write(bytes)
        }
    }
}

fn plain_text(partial: &mut Vec<u8>, bytes: &[u8]) -> String {
    partial.extend_from_slice(bytes);
    let tail = partial.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    let unfinished = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
    let rest = partial.split_off(partial.len() - if unfinished { tail.len() } else { 0 });
    let whole = std::mem::replace(partial, rest);
    lines(&without_colours(&String::from_utf8_lossy(&whole)))
}

/// Colours are common in logs, and would be noise if they were spelt out like other sequences.
fn without_colours(text: &str) -> String {
    let mut parts = text.split("\x1b[");
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let after_numbers = part.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';');
        match after_numbers.strip_prefix('m') {
            Some(rest) => plain.push_str(rest),
            None => plain.extend(["\x1b[", part]),
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn sequences_are_spelt_out_and_colours_dropped() {
        let shown =
            plain_text(&mut Vec::new(), b"\x1b[1;31mred\x1b[0m \x1b[2J\x1b]0;title\x07\r\n");
        assert_eq!(shown, "red \\u{1b}[2J\\u{1b}]0;title\\u{7}\n");
        assert_eq!(line("a\nb\u{9b}\u{202e}"), "a\\nb\\u{9b}\\u{202e}");
    }

    #[test]
    fn a_character_split_between_chunks_stays_whole() {
        let mut partial = Vec::new();
        let shown: String = "é日".bytes().map(|byte| plain_text(&mut partial, &[byte])).collect();
        assert_eq!(shown, "é日");
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn no_bytes_steer_a_terminal(chunks: Vec<Vec<u8>>) {
            let mut partial = Vec::new();
            for chunk in chunks {
                let shown = plain_text(&mut partial, &chunk);
                prop_assert!(!shown.chars().any(|c| c.is_control() && c != '\n' && c != '\t'));
                prop_assert!(partial.len() < 4);
            }
        }
    }
}
