//! Writes a sparse entry's content, and leaves its holes as holes.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use crate::blob::BUFFER_BYTES;
use crate::pax::{self, BLOCK_BYTES, Records};

const MAX_PIECES: usize = 1 << 20;
const PAGE_BYTES: usize = 4096;

pub fn is_in_pax_format(records: &Records) -> bool {
    records.keys().any(|key| key.starts_with(b"GNU.sparse."))
}

/// For GNU's own format, whose holes the tar reader has filled with zeros.
pub fn write_without_zeros(content: &mut impl Read, file: &File) -> io::Result<()> {
    let (mut buffer, mut offset) = (Vec::with_capacity(BUFFER_BYTES), 0);
    while content.take(BUFFER_BYTES as u64).read_to_end(&mut buffer)? > 0 {
        for page in buffer.chunks(PAGE_BYTES) {
            if page != &[0; PAGE_BYTES][..page.len()] {
                file.write_all_at(page, offset)?;
            }
            offset += page.len() as u64;
        }
        buffer.clear();
    }
    file.set_len(offset)
}

/// The content is the pieces in a row. Their offsets and lengths are in a record, or from version
/// 1.0 of the format on, lines before the content.
pub fn write_pieces(content: &mut impl Read, records: &Records, mut file: &File) -> io::Result<()> {
    let record = |key: &str| records.get(format!("GNU.sparse.{key}").as_bytes()).copied();
    let map = match (record("major"), record("map")) {
        (Some(b"1"), _) => read_map(content)?,
        (_, Some(map)) => {
            let numbers = map.split(|byte| *byte == b',').filter(|it| !it.is_empty());
            numbers.map(pax::number).collect::<io::Result<_>>()?
        }
        _ => return Err(io::Error::other("its sparse format is too old; use version 1.0")),
    };
    for [offset, length] in map.as_chunks().0 {
        file.seek(SeekFrom::Start(*offset))?;
        if io::copy(&mut content.take(*length), &mut file)? < *length {
            return Err(pax::malformed());
        }
    }
    file.set_len(pax::number(record("realsize").or(record("size")).ok_or_else(pax::malformed)?)?)
}

/// A count of pieces and two numbers for each, padded to a whole block.
fn read_map(content: &mut impl Read) -> io::Result<Vec<u64>> {
    let (mut numbers, mut line, mut block) = (Vec::new(), Vec::new(), [0; BLOCK_BYTES]);
    while numbers.len() <= 2 * MAX_PIECES && line.len() < BLOCK_BYTES {
        content.read_exact(&mut block)?;
        for byte in block {
            if byte != b'\n' {
                line.push(byte);
                continue;
            }
            numbers.push(pax::number(&std::mem::take(&mut line))?);
            if (numbers.len() - 1) as u64 == numbers[0].saturating_mul(2) {
                return Ok(numbers.split_off(1));
            }
        }
    }
    Err(pax::malformed())
}
