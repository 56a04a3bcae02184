//! Writes HCL in which text is only ever text.

use serde_json::{Map, Value};

/// A value up to this long stands on one line.
const LINE_BYTES: usize = 80;

#[derive(Default)]
pub struct Writer {
    pub text: String,
    depth: usize,
}

impl Writer {
    fn line(&mut self, line: &str) {
        self.text += &format!("{:1$}{line}\n", "", 2 * self.depth);
    }

    pub fn comment(&mut self, text: &str) {
        for line in text.split('\n') {
            self.line(format!("# {}", line.replace(char::is_control, " ")).trim_end());
        }
    }

    pub fn block(&mut self, name: &str, label: Option<&str>, fill: impl FnOnce(&mut Self)) {
        if self.depth == 0 {
            self.text.push('\n');
        }
        let label = label.map(|label| quoted(label) + " ");
        self.line(&format!("{name} {}{{", label.unwrap_or_default()));
        self.depth += 1;
        fill(self);
        self.depth -= 1;
        self.line("}");
    }

    pub fn setting(&mut self, name: &str, value: &Value) {
        self.line(&format!("{name} = {}", expression(value, self.depth)));
    }

    pub fn settings(&mut self, settings: &Map<String, Value>) {
        settings.iter().for_each(|(name, value)| self.setting(name, value));
    }
}

fn expression(value: &Value, depth: usize) -> String {
    let (open, parts, close): (_, Vec<_>, _) = match value {
        Value::String(text) => return quoted(text),
        Value::Array(items) => {
            ("[", items.iter().map(|it| expression(it, depth + 1)).collect(), "]")
        }
        Value::Object(fields) if !fields.is_empty() => {
            let field =
                |(name, it): (&String, _)| format!("{} = {}", key(name), expression(it, depth + 1));
            ("{ ", fields.iter().map(field).collect(), " }")
        }
        plain => return plain.to_string(),
    };
    if parts.iter().map(|part| part.len() + 2).sum::<usize>() <= LINE_BYTES {
        return format!("{open}{}{close}", parts.join(", "));
    }
    let indent = " ".repeat(2 * depth);
    let lines: String = parts.iter().map(|part| format!("{indent}  {part},\n")).collect();
    format!("{}\n{lines}{indent}{}", open.trim(), close.trim())
}

fn key(name: &str) -> String {
    let is_word = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
    if is_word && !["for", "true", "false", "null"].contains(&name) {
        name.into()
    } else {
        quoted(name)
    }
}

fn quoted(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        match c {
            '"' | '\\' | '\n' | '\r' | '\t' => escaped.extend(c.escape_default()),
            c if c.is_control() => escaped += &format!("\\u{:04x}", u32::from(c)),
            c => escaped.push(c),
        }
    }
    format!("\"{}\"", escaped.replace("${", "$${").replace("%{", "%%{"))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use piton_parser::cases::Syntax;
    use piton_parser::{SourceFile, parse_cases};
    use serde_json::json;

    use super::*;

    #[test]
    fn whatever_is_written_is_read_back_the_same() {
        let texts = [
            "${a}",
            "$${a}",
            "$$${a}",
            "%{if}",
            "%%{",
            "a\"\\\n\r\t\0\u{1b}\u{9b}é😀",
            "$",
            "\\${a}",
            "",
        ];
        let by_text: Map<_, _> =
            texts.iter().chain(&["for", "null"]).map(|it| (it.to_string(), json!(it))).collect();
        let config =
            json!({ "texts": texts, "keys": by_text, "others": [1, -2.5, true, null, [], {}] });
        let mut file = Writer::default();
        file.comment("a\rb\nc");
        file.block("hook", Some("a"), |file| file.setting("config", &config));
        file.block("case", Some("a"), |file| file.block("call", Some("stop"), |_| ()));

        let syntax = Syntax { points: &["stop"], grants: &[], stubs: &[] };
        let cases = parse_cases(&SourceFile::new("", file.text), Path::new("/"), &syntax).unwrap();
        assert_eq!(cases.value[0].hooks[0].config, config);
    }
}
