//! Runtime `${…}` references, which are filled in when a task starts.

pub type Vars = std::collections::BTreeMap<String, String>;

/// What references may add to one set of variables, or to one task's command. Linux gives a program
/// no more than this for both.
const MAX_ADDED_BYTES: usize = 2 << 20;

/// What the references of several texts have added so far.
#[derive(Default)]
pub struct Room {
    pub used_bytes: usize,
}

impl Room {
    fn take(&mut self, bytes: usize) -> Result<(), String> {
        self.used_bytes = self.used_bytes.saturating_add(bytes);
        match self.used_bytes > MAX_ADDED_BYTES {
            true => Err(format!(
                "its `${{…}}` references expand to more than {} MiB",
                MAX_ADDED_BYTES >> 20
            )),
            false => Ok(()),
        }
    }
}

/// Adds a `meta` block's variables, each of which can refer to those before it.
pub fn add_meta(
    vars: &mut Vars,
    meta: &Vars,
    mut expand: impl FnMut(&str, &Vars) -> Result<String, String>,
) -> Result<(), String> {
    for (key, value) in meta {
        let value = expand(value, vars)?;
        vars.insert(format!("NOMAD_META_{}", clean(key).to_uppercase()), value.clone());
        vars.insert(format!("NOMAD_META_{}", clean(key)), value);
    }
    Ok(())
}

/// As in Nomad, `my-key` becomes `my_key`, which a shell can name.
pub fn clean(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "_")
}

/// A task's variable. A port's label or a `meta` key may be spelt as the job has it.
pub fn variable<'a>(vars: &'a Vars, name: &str) -> Option<&'a str> {
    let cleaned =
        || vars.get(&clean(name)).filter(|_| name.starts_with("NOMAD_") && !name.contains(":-"));
    vars.get(name).or_else(cleaned).map(String::as_str)
}

/// Replaces each `${name}` that `lookup` knows, and leaves the others as they are.
///
/// `${env["name"]}` looks up `name`, and `$${` gives a literal `${`. Values are not searched again.
pub fn interpolate<'a>(
    text: &str,
    lookup: impl Fn(&str) -> Option<&'a str>,
    room: &mut Room,
) -> Result<String, String> {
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
                room.take(value.len())?;
                done.push_str(value);
                rest = tail;
            }
            None => done.push_str("${"),
        }
    }
    Ok(done + rest)
}

fn plain(name: &str) -> &str {
    let name = name.trim();
    name.strip_prefix("env[\"").and_then(|inner| inner.strip_suffix("\"]")).unwrap_or(name)
}

/// Whether the text can be judged only once it has been through [`interpolate`].
pub fn has_reference(text: &str) -> bool {
    text.contains("${")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(text: &str) -> String {
        let lookup = |name: &str| match name {
            "A" | "a.b" => Some("1"),
            "LOOP" => Some("${A}"),
            _ => None,
        };
        interpolate(text, lookup, &mut Room::default()).unwrap()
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
    fn fuzzed_text_grows_by_no_more_than_the_limit() {
        let value = "v".repeat(100_000);
        piton_testing::fuzz::run(&["${A}${A}", "é$${A} ${B:-${ A }} ${env[\"A\"]}"], |text| {
            let lookup = |name: &str| (name == "A").then_some(&*value);
            if let Ok(filled) = interpolate(text, lookup, &mut Room::default()) {
                assert!(filled.len() <= text.len() + MAX_ADDED_BYTES);
            }
        });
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
