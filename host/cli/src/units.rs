//! Times, durations, sizes and ids, as people read them.

use jiff::Timestamp;

/// The first eight characters of an allocation's id.
pub fn short(id: &str) -> &str {
    id.get(..8).unwrap_or(id)
}

pub fn now_ns() -> i64 {
    i64::try_from(Timestamp::now().as_nanosecond()).unwrap_or(i64::MAX)
}

fn utc(unix_ns: i64, pattern: &str) -> String {
    match Timestamp::from_nanosecond(unix_ns.into()) {
        Ok(time) if unix_ns != 0 => time.strftime(pattern).to_string(),
        _ => String::new(),
    }
}

/// Such as `2026-01-02T03:04:05.678Z`, or nothing for "not yet".
pub fn time(unix_ns: i64) -> String {
    utc(unix_ns, "%Y-%m-%dT%H:%M:%S%.3fZ")
}

/// Such as `3m ago` or `in 20s`, or nothing for "not yet".
pub fn relative(unix_ns: i64) -> String {
    if unix_ns == 0 {
        return String::new();
    }
    let seconds = now_ns().saturating_sub(unix_ns) / 1_000_000_000;
    let span = match seconds.abs() {
        s @ ..120 => format!("{s}s"),
        s @ ..7200 => format!("{}m", s / 60),
        s @ ..172_800 => format!("{}h", s / 3600),
        s => format!("{}d", s / 86_400),
    };
    if seconds < 0 { format!("in {span}") } else { format!("{span} ago") }
}

pub fn duration(ns: i64) -> String {
    match ns {
        ..1_000_000 => format!("{}µs", ns / 1000),
        1_000_000..1_000_000_000 => format!("{:.1}ms", ns as f64 / 1e6),
        _ => format!("{:.2}s", ns as f64 / 1e9),
    }
}

/// Such as `1.0 GiB`, or nothing for "unknown".
pub fn size(bytes: u64) -> String {
    if bytes == 0 { String::new() } else { bytesize::ByteSize(bytes).to_string() }
}

/// Such as `a=1, b=2`.
pub fn pairs<V: std::fmt::Display>(map: &std::collections::BTreeMap<String, V>) -> String {
    map.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(", ")
}

pub fn healthy(healthy: u32, expected: u32) -> String {
    format!("{healthy}/{expected} healthy")
}
