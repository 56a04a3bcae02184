//! `timestamp`, in UTC and with Go's layouts.

use jiff::Timestamp;

use crate::value::{Result, Value};

/// Each part of Go's reference time, the longer ones first, as `strftime` spells it.
const PARTS: [(&str, &str); 29] = [
    ("January", "%B"),
    ("Monday", "%A"),
    ("Jan", "%b"),
    ("Mon", "%a"),
    ("MST", "UTC"),
    ("Z07:00", "Z"),
    ("Z0700", "Z"),
    ("Z07", "Z"),
    ("-07:00", "+00:00"),
    ("-0700", "+0000"),
    ("-07", "+00"),
    (".000000000", ".%9f"),
    (".000000", ".%6f"),
    (".000", ".%3f"),
    ("2006", "%Y"),
    ("002", "%j"),
    ("01", "%m"),
    ("02", "%d"),
    ("03", "%I"),
    ("04", "%M"),
    ("05", "%S"),
    ("06", "%y"),
    ("15", "%H"),
    ("_2", "%e"),
    ("PM", "%p"),
    ("pm", "%P"),
    ("1", "%-m"),
    ("2", "%-d"),
    ("3", "%-I"),
];

pub fn now(layout: Option<&str>) -> Result {
    Ok(Value::string(format(Timestamp::now(), layout.unwrap_or("2006-01-02T15:04:05Z07:00"))))
}

fn format(time: Timestamp, layout: &str) -> String {
    if layout == "unix" {
        return time.as_second().to_string();
    }
    let (mut written, mut rest) = (String::new(), layout);
    while let Some(first) = rest.chars().next() {
        match PARTS.iter().find(|(part, _)| rest.starts_with(part) && !rest.starts_with("_2006")) {
            Some((part, spelling)) => {
                written += &time.strftime(spelling).to_string();
                rest = &rest[part.len()..];
            }
            None => {
                written.push(first);
                rest = &rest[first.len_utf8()..];
            }
        }
    }
    written
}

#[cfg(test)]
mod tests {
    #[test]
    fn go_layouts_are_followed() {
        let time = "2031-03-09T17:08:07.25Z".parse().unwrap();
        for (layout, written) in [
            ("2006-01-02T15:04:05Z07:00", "2031-03-09T17:08:07Z"),
            ("Mon Jan _2 3:04PM MST", "Sun Mar  9 5:08PM UTC"),
            ("backup_20060102.000%", "backup_20310309.250%"),
            ("unix", "1930842487"),
        ] {
            assert_eq!(super::format(time, layout), written);
        }
    }
}
