//! Fetches a URL, through its redirects. The agent judges each address on the way.

use std::fs::File;
use std::io::{Read, Write};
use std::time::Duration;

use iri_string::types::{UriAbsoluteStr, UriReferenceStr};
use piton_hook::http::{Body, Request};
use piton_hook::{Error, Result, connections};

use crate::block::{Artifact, escape};
use crate::checksum::{self, Expected};

const MAX_REDIRECTS: usize = 10;
/// For each wait, and not for the whole download.
const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_LIST_BYTES: u64 = 1 << 20;

/// Fails unless all of it has arrived, and fits its checksum.
pub fn to_file(artifact: &Artifact, file: &mut File, max_bytes: u64) -> Result {
    connections::skip_verification(artifact.insecure)?;
    let expected = match &artifact.checksum {
        Some(Expected::Sum(sum)) => Some(sum.clone()),
        Some(Expected::InFile(url)) => {
            let mut list = String::new();
            open(artifact, &escape(url))?.take(MAX_LIST_BYTES).read_to_string(&mut list)?;
            Some(
                checksum::in_list(&list, &artifact.served_as)
                    .ok_or("the list of checksums does not name it")?,
            )
        }
        Some(Expected::Unresolved) => {
            return Err("its checksum names an unknown variable; correct the name".into());
        }
        None => None,
    };
    let mut hasher = expected.as_deref().map(checksum::hasher);
    let (mut body, mut chunk, mut total) =
        (open(artifact, &artifact.url)?, vec![0; 256 << 10], 0_u64);
    while let length @ 1.. = body.read(&mut chunk)? {
        total += length as u64;
        if total > max_bytes {
            return Err(crate::too_large(max_bytes));
        }
        hasher.iter_mut().for_each(|hasher| hasher.update(&chunk[..length]));
        file.write_all(&chunk[..length])?;
    }
    let mut found = vec![0; expected.as_ref().map_or(0, Vec::len)];
    hasher.iter_mut().for_each(|hasher| _ = hasher.finalize_into_reset(&mut found));
    match expected {
        Some(expected) if found != expected => Err(Error::recoverable(format!(
            "its checksum is {}, and not {}; check the source and the checksum",
            hex::encode(found),
            hex::encode(expected)
        ))),
        _ => Ok(()),
    }
}

fn origin(url: &str) -> Vec<&str> {
    url.split(['/', '?']).take(3).collect()
}

fn open(artifact: &Artifact, url: &str) -> Result<Body> {
    let mut url = url.to_owned();
    for _ in 0..=MAX_REDIRECTS {
        // Headers may hold credentials, which are for the source's server alone.
        let headers = artifact.headers.iter().filter(|_| origin(&url) == origin(&artifact.url));
        let (hosts, headers): (Vec<_>, Vec<_>) =
            headers.partition(|(name, _)| name.eq_ignore_ascii_case("host"));
        connections::set_host_header(hosts.first().map(|(_, host)| host.as_str()));
        let mut request = Request::get(&url).timeout(TIMEOUT);
        if !headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("user-agent")) {
            request = request.header("user-agent", "piton");
        }
        let response = headers
            .iter()
            .fold(request, |request, (name, value)| request.header(name, value))
            .stream()?;
        let next = match (response.status, response.header("location")) {
            (200, _) => return Ok(response.body),
            (301..=303 | 307 | 308, Some(location)) => {
                escape(location.split('#').next().unwrap_or_default())
            }
            (status, _) => {
                return Err(Error::recoverable(format!(
                    "{} answered {status}",
                    origin(&url).concat().replacen(':', "://", 1)
                )));
            }
        };
        let next = resolve(&url, &next).ok_or("a redirect leads to a malformed URL")?;
        if url.starts_with("https:") && !next.starts_with("https:") && artifact.checksum.is_none() {
            return Err("a redirect leaves HTTPS; add a checksum to allow that".into());
        }
        url = next;
    }
    Err(format!("it is redirected more than {MAX_REDIRECTS} times").into())
}

fn resolve(base: &str, location: &str) -> Option<String> {
    let (path, query) = location.split_at(location.find('?').unwrap_or(location.len()));
    if path.is_empty() && query.is_empty() {
        return None;
    }
    let base = UriAbsoluteStr::new(base.split('?').next()?).ok()?;
    Some(format!("{}{query}", UriReferenceStr::new(path).ok()?.resolve_against(base)))
}
