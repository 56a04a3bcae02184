//! An `artifact` block. No message repeats its URL, which may hold a secret.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use piton_hook_common::block::{Fields, has_reference};
use piton_hook_common::paths;
use piton_hook_common::text::percent_encode;

use crate::checksum::Expected;
use crate::format::Format;

/// What a user may type into a URL, and a server would not take.
const UNSAFE: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'`')
    .add(b'{')
    .add(b'}')
    .add(b'|')
    .add(b'^');

pub struct Artifact {
    /// Without a user, a password or the options that are for this hook.
    pub url: String,
    /// The last part of its path.
    pub served_as: String,
    /// The same, or its `filename` option.
    pub name: String,
    /// As this hook sees it.
    pub destination: String,
    pub mode: Mode,
    pub format: Format,
    pub checksum: Option<Expected>,
    pub headers: BTreeMap<String, String>,
    pub insecure: bool,
    pub chown: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mode {
    /// The destination is a directory.
    Any,
    /// The destination is the file.
    File,
}

/// `expand` is for the destination, whose directories are not the task's paths for them.
pub fn read(block: &mut Fields, expand: &dyn Fn(&str) -> String) -> Artifact {
    let mut options = block.map("options");
    let mut headers = block.map("headers");
    let source = block.text("source");
    let url = match source.as_deref().map(|source| split(source, &mut options, &mut headers)) {
        Some(Ok(url)) => url,
        Some(Err(why)) => {
            if !source.as_deref().is_some_and(|it| it.starts_with("${")) {
                block.refuse("source", why);
            }
            String::new()
        }
        None => {
            block.missing("source", "add a URL");
            String::new()
        }
    };
    let path = url.split('?').next().unwrap_or_default();
    let last =
        path.splitn(4, '/').nth(3).and_then(|it| it.trim_end_matches('/').rsplit('/').next());
    let last = percent_decode_str(last.unwrap_or_default()).decode_utf8_lossy().into_owned();
    let format = match options.remove("archive").as_deref() {
        None | Some("" | "true") => Format::of_name(&last),
        Some("false" | "0") => Format::default(),
        Some(ending) => Format::of_ending(ending).unwrap_or_else(|| {
            block.refuse(
                "options",
                format_args!(
                    "the archive type {ending:?} is not supported; use zip, tar, gz, bz2, xz or zst"
                ),
            );
            Format::default()
        }),
    };
    let parse = |text: String| match has_reference(&text) {
        true => Some(Expected::Unresolved),
        false => Expected::parse(&text).map_err(|why| block.refuse("options", why)).ok(),
    };
    let checksum = options.remove("checksum").filter(|it| !it.is_empty()).and_then(parse);
    let name = options.remove("filename").unwrap_or_else(|| last.clone());

    let mode = block.choice("mode", &["any", "file", "dir"]);
    let is_known = !url.is_empty() && source.is_some_and(|it| !has_reference(&it));
    if is_known && mode == Some("dir") && !format.has_many() {
        block.refuse(
            "mode",
            "fetching a directory over HTTP is not supported; serve an archive, or remove `mode`",
        );
    } else if is_known
        && mode != Some("file")
        && !format.has_many()
        && (name.contains('/') || ["", ".", ".."].contains(&&*name))
    {
        block.refuse(
            "source",
            "a URL that names no file is not supported; set `mode = \"file\"` and a `destination`",
        );
    }
    let mode = if mode == Some("file") { Mode::File } else { Mode::Any };
    let written = block.text("destination").unwrap_or_else(|| "local/".into());
    let destination = paths::resolve(&written, expand)
        .map_err(|why| block.refuse("destination", why))
        .unwrap_or_default();
    if mode == Mode::File && destination.rfind('/') == Some(0) {
        block.refuse(
            "destination",
            "a directory as the destination of `mode = \"file\"` is not supported; name the file",
        );
    }

    let query = options
        .iter()
        .map(|(key, value)| format!("{}={}", percent_encode(key), percent_encode(value)));
    let url = query
        .fold(url, |url, pair| format!("{url}{}{pair}", if url.contains('?') { '&' } else { '?' }));
    let [insecure, chown] = ["insecure", "chown"].map(|name| block.flag(name).unwrap_or(false));
    Artifact {
        url,
        served_as: last,
        name,
        destination,
        mode,
        format,
        checksum,
        headers,
        insecure,
        chown,
    }
}

/// Moves a source's login and this hook's options out of it.
fn split(
    source: &str,
    options: &mut BTreeMap<String, String>,
    headers: &mut BTreeMap<String, String>,
) -> Result<String, &'static str> {
    let source = source.trim();
    let source = source.strip_prefix("http::").or(source.strip_prefix("https::")).unwrap_or(source);
    let source = source.split('#').next().unwrap_or_default();
    let Some((scheme @ ("http" | "https"), rest)) = source.split_once("://") else {
        return Err("this kind of source is not supported; use an http:// or https:// URL");
    };
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    if path.contains("//") {
        return Err("choosing a directory with `//` is not supported; unpack the whole archive");
    }
    let (login, host) = authority.rsplit_once('@').unwrap_or(("", authority));
    if !login.is_empty() {
        let login: Vec<_> =
            percent_decode_str(login).chain((!login.contains(':')).then_some(b':')).collect();
        headers
            .entry("Authorization".into())
            .or_insert(format!("Basic {}", BASE64_STANDARD.encode(login)));
    }
    let mut kept = Vec::new();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        match pair.split_once('=') {
            Some((key @ ("archive" | "checksum" | "filename"), value)) => {
                options
                    .entry(key.into())
                    .or_insert(percent_decode_str(value).decode_utf8_lossy().into());
            }
            _ => kept.push(pair),
        }
    }
    let query = if kept.is_empty() { String::new() } else { format!("?{}", kept.join("&")) };
    Ok(escape(&format!("{scheme}://{host}/{path}{query}")))
}

pub fn escape(url: &str) -> String {
    utf8_percent_encode(url, UNSAFE).to_string()
}

#[cfg(test)]
mod tests {
    use piton_hook_common::block::{self, Read};
    use serde_json::json;

    use super::*;

    fn parse(body: serde_json::Value) -> Read<Artifact> {
        block::read(body, |it| read(it, &|text| text.to_owned()))
    }

    #[test]
    fn a_login_and_the_options_leave_the_url() {
        let source = "https://me:p%40ss@h.test/my file.bin?archive=tgz&sig=a%2Fb#top";
        let artifact =
            parse(json!({ "source": source, "options": { "v": "1 2" } })).or_fail().unwrap();
        assert_eq!(artifact.url, "https://h.test/my%20file.bin?sig=a%2Fb&v=1%202");
        assert_eq!(artifact.headers["Authorization"], "Basic bWU6cEBzcw==");
        assert_eq!((&*artifact.name, &*artifact.destination), ("my file.bin", "/local"));
        assert!(artifact.format.has_many());
    }

    #[test]
    fn what_cannot_be_fetched_or_placed_is_not_supported() {
        for body in [
            json!({ "source": "git::https://h.test/r" }),
            json!({ "source": "s3://bucket/key" }),
            json!({ "source": "https://h.test/" }),
            json!({ "source": "https://h.test/..%2Fa" }),
            json!({ "source": "https://h.test/a.zip//inner" }),
            json!({ "source": "https://h.test/a", "mode": "dir" }),
            json!({ "source": "https://h.test/a", "mode": "file" }),
            json!({ "source": "https://h.test/a", "destination": "../other" }),
            json!({ "source": "https://h.test/a", "options": { "checksum": "crc:1" } }),
        ] {
            let Read(_, remarks) = parse(body.clone());
            assert!(
                matches!(&remarks[..], [only] if only.text.contains("not supported")),
                "{body}: {remarks:?}"
            );
        }
    }
}
