//! An entry's PAX records.
//!
//! The `tar` crate splits records at every newline, which loses binary values such as a file's
//! capabilities. They are read here by their stated lengths.

use std::collections::BTreeMap;
use std::io;

use rustix::fs::Timespec;

pub const BLOCK_BYTES: usize = 512;

pub type Records<'a> = BTreeMap<&'a [u8], &'a [u8]>;

/// `headers` runs from the end of one entry's content to the start of the next one's.
pub fn records(headers: &[u8]) -> io::Result<Records<'_>> {
    let padding_bytes = headers.len() % BLOCK_BYTES;
    let mut rest = &headers[padding_bytes..];
    while let Some((block, after)) = rest.split_at_checked(BLOCK_BYTES) {
        let header = tar::Header::from_byte_slice(block);
        let kind = header.entry_type();
        if !(kind.is_pax_local_extensions() || kind.is_gnu_longname() || kind.is_gnu_longlink()) {
            break;
        }
        let length = usize::try_from(header.entry_size()?).map_err(|_| malformed())?;
        let content = after.get(..length).ok_or_else(malformed)?;
        if kind.is_pax_local_extensions() {
            return parse(content).ok_or_else(malformed);
        }
        rest = after.get(length.next_multiple_of(BLOCK_BYTES)..).ok_or_else(malformed)?;
    }
    Ok(Records::new())
}

/// Each record is `<length> <key>=<value>\n`, and its length counts all of it.
fn parse(mut content: &[u8]) -> Option<Records<'_>> {
    let mut records = Records::new();
    while content.first().is_some_and(|byte| *byte != 0) {
        let space = content.iter().position(|byte| *byte == b' ')?;
        let length = str::from_utf8(&content[..space]).ok()?.parse().ok()?;
        let (record, rest) = content.split_at_checked(length)?;
        let mut pair = record.get(space + 1..)?.strip_suffix(b"\n")?.splitn(2, |it| *it == b'=');
        records.insert(pair.next()?, pair.next()?);
        content = rest;
    }
    Some(records)
}

pub fn number(text: &[u8]) -> io::Result<u64> {
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or_else(malformed)
}

/// Seconds, with any sign and fraction.
pub fn time(text: &[u8]) -> Option<Timespec> {
    let text = str::from_utf8(text).ok()?;
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let nanos: u32 = format!("{fraction:0<9.9}").parse().ok()?;
    let (seconds, nanos) = (whole.parse::<i64>().ok()?, i64::from(nanos));
    Some(match text.starts_with('-') && nanos > 0 {
        true => Timespec { tv_sec: seconds.checked_sub(1)?, tv_nsec: 1_000_000_000 - nanos },
        false => Timespec { tv_sec: seconds, tv_nsec: nanos },
    })
}

pub fn malformed() -> io::Error {
    io::Error::other("its PAX header is malformed")
}
