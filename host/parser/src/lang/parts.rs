//! Cuts an object into parts before it is parsed, since `hcl-edit` compares each of an object's keys
//! with all the others, and refuses one that is repeated. The evaluator joins the parts again, and
//! the last value of a key wins. No line moves.

use std::collections::BTreeSet;

/// Begins the key under which a part is nested.
pub const PART_KEY: &str = "piton__part_";
const ITEMS_PER_PART: usize = 128;

enum Within {
    Text,
    /// Brackets, a block, a `for`, or an interpolation.
    Other,
    /// With the offsets of its items so far.
    Object(Vec<usize>),
}

pub fn split_long_objects(text: &str) -> String {
    let mut insertions = Vec::new();
    for (items, end) in objects(text) {
        let starts = part_starts(text, &items, end);
        if starts.len() < 2 {
            continue;
        }
        for (number, at) in starts.into_iter().enumerate() {
            let close = if number > 0 { "}," } else { "" };
            insertions.push((at, format!("{close}{PART_KEY}{number}={{")));
        }
        insertions.push((end, "}".into()));
    }
    insertions.sort_unstable();
    let (mut split, mut done) = (String::with_capacity(text.len()), 0);
    for (at, inserted) in &insertions {
        split.extend([&text[done..*at], inserted]);
        done = *at;
    }
    split + &text[done..]
}

/// A part ends when it is full, or before a key that it has already.
fn part_starts(text: &str, items: &[usize], end: usize) -> Vec<usize> {
    let (mut starts, mut keys) = (Vec::from_iter(items.first().copied()), BTreeSet::new());
    for (at, next) in items.iter().zip(items.iter().skip(1).chain([&end])) {
        let key =
            text[*at..*next].split(['=', ':']).next().unwrap_or_default().trim().trim_matches('"');
        if keys.len() == ITEMS_PER_PART || keys.contains(key) {
            starts.push(*at);
            keys.clear();
        }
        keys.insert(key);
    }
    starts
}

/// The offsets of each object's items and of its closing brace.
fn objects(text: &str) -> Vec<(Vec<usize>, usize)> {
    let (mut objects, mut stack) = (Vec::new(), Vec::new());
    // The last character of code, and whether an item may begin after it.
    let (mut at, mut last, mut may_begin) = (0, '\n', false);
    while let Some(letter) = text[at..].chars().next() {
        let rest = &text[at..];
        let mut length = letter.len_utf8();
        if matches!(stack.last(), Some(Within::Text)) {
            if ["\\\\", "\\\""].iter().any(|it| rest.starts_with(it)) {
                length = 2;
            } else if rest.starts_with("$${") || rest.starts_with("%%{") {
                length = 3;
            } else if rest.starts_with("${") || rest.starts_with("%{") {
                (length, last) = (2, '(');
                stack.push(Within::Other);
            } else if letter == '"' {
                (_, last) = (stack.pop(), '"');
            }
        } else if letter == '#' || rest.starts_with("//") {
            length = rest.find('\n').unwrap_or(rest.len());
        } else if let Some(comment) = rest.strip_prefix("/*") {
            length = comment.find("*/").map_or(rest.len(), |end| end + 4);
        } else if rest.starts_with("<<") {
            (length, last) = (heredoc_length(rest), '"');
        } else if letter.is_whitespace() {
            may_begin |= letter == '\n' && !"=:?+-*/%&|<>!.".contains(last);
        } else {
            if let Some(Within::Object(items)) = stack.last_mut()
                && may_begin
                && (letter.is_alphanumeric() || "_\"(".contains(letter))
            {
                items.push(at);
            }
            match letter {
                '"' => stack.push(Within::Text),
                '{' if "=([,:?>".contains(last) && !begins_for(&rest[1..]) => {
                    stack.push(Within::Object(Vec::new()));
                }
                '{' | '(' | '[' => stack.push(Within::Other),
                '}' | ')' | ']' => {
                    if let Some(Within::Object(items)) = stack.pop() {
                        objects.push((items, at));
                    }
                }
                _ => {}
            }
            (last, may_begin) = (letter, matches!(letter, '{' | ','));
        }
        at += length;
    }
    objects
}

fn begins_for(text: &str) -> bool {
    text.trim_start().strip_prefix("for").is_some_and(|it| it.starts_with(char::is_whitespace))
}

/// Up to the end of the line that holds its marker.
fn heredoc_length(text: &str) -> usize {
    let mut lines = text.split_inclusive('\n');
    let first = lines.next().unwrap_or_default();
    let (marker, mut length) = (first.trim_start_matches(['<', '-']).trim(), first.len());
    for line in lines {
        if line.trim() == marker {
            return length + line.trim_end().len();
        }
        length += line.len();
    }
    length
}
