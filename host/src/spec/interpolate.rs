//! Runtime `${…}` references, which are filled in when a task starts.

/// Replaces each `${name}` that `lookup` knows, and leaves the others as they are.
///
/// `${env["name"]}` looks up `name`, and `$${` gives a literal `${`. Values are not searched again.
pub fn interpolate(text: &str, lookup: impl Fn(&str) -> Option<String>) -> String {
    let mut done = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        done.push_str(before);
        rest = after;
        if before.ends_with('$') {
            done.push('{');
            continue;
        }
        // Stopping at `{` finds the inner reference of a shell's `${A:-${B}}`.
        let (name, tail) = after.split_at(after.find(['{', '}']).unwrap_or(after.len()));
        match tail.strip_prefix('}').and_then(|tail| Some((lookup(plain(name))?, tail))) {
            Some((value, tail)) => {
                done.push_str(&value);
                rest = tail;
            }
            None => done.push_str("${"),
        }
    }
    done + rest
}

fn plain(name: &str) -> &str {
    let name = name.trim();
    name.strip_prefix("env[\"").and_then(|inner| inner.strip_suffix("\"]")).unwrap_or(name)
}

/// Whether the text can be judged only once it has been through [`interpolate`].
pub(super) fn has_reference(text: &str) -> bool {
    text.contains("${")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(text: &str) -> String {
        interpolate(text, |name| match name {
            "A" | "a.b" => Some("1".into()),
            "LOOP" => Some("${A}".into()),
            _ => None,
        })
    }

    #[test]
    fn known_names_are_replaced_once_and_others_stay() {
        for (text, filled) in [
            ("x${A}y${a.b}", "x1y1"),
            ("${ A }", "1"),
            ("${env[\"a.b\"]}", "1"),
            ("${B} $A ${A", "${B} $A ${A"),
            ("${B:-${A}}", "${B:-1}"),
            ("${LOOP}", "${A}"),
            ("$${A} $$ ${A}", "${A} $$ 1"),
        ] {
            assert_eq!(fill(text), filled);
        }
    }

    #[test]
    fn escaping_protects_any_text() {
        let mut rng = fastrand::Rng::with_seed(2);
        let pieces = ["$", "{", "}", "${", "${A}", "é", "A"];
        for _ in 0..2000 {
            let text: String = (0..8).map(|_| pieces[rng.usize(..pieces.len())]).collect();
            assert_eq!(fill(&text.replace("${", "$${")), text);
        }
    }
}
