//! A stretch of a file, read plain or decompressed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

pub const BUFFER_BYTES: usize = 128 << 10;

/// Clones share the file, but each has its own position.
#[derive(Clone)]
pub struct Blob {
    file: Arc<File>,
    offset: u64,
    left_bytes: u64,
}

#[derive(PartialEq)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
    /// By its name. OCI allows no other.
    Other(&'static str),
}

impl Blob {
    pub fn new(file: Arc<File>, offset: u64, length_bytes: u64) -> Self {
        Self { file, offset, left_bytes: length_bytes }
    }
}

impl Read for Blob {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = buffer.len().min(usize::try_from(self.left_bytes).unwrap_or(usize::MAX));
        let count = self.file.read_at(&mut buffer[..wanted], self.offset)?;
        self.offset += count as u64;
        self.left_bytes -= count as u64;
        Ok(count)
    }
}

impl Compression {
    /// Goes by the first bytes, since media types are often wrong and Docker's archives have none.
    pub fn of(start: &[u8]) -> Self {
        match start {
            [0x1f, 0x8b, ..] => Self::Gzip,
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Self::Other("xz"),
            [b'B', b'Z', b'h', _, 0x31, 0x41, 0x59, 0x26, ..] => Self::Other("bzip2"),
            [0x04, 0x22, 0x4d, 0x18, ..] => Self::Other("lz4"),
            _ => Self::None,
        }
    }
}

pub fn decompress<'a>(reader: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut reader = BufReader::with_capacity(BUFFER_BYTES, reader);
    Ok(match Compression::of(reader.fill_buf()?) {
        Compression::Other(name) => {
            let why = format!("it is compressed with {name}; pack it with gzip or zstd");
            return Err(io::Error::other(why));
        }
        Compression::None => Box::new(reader),
        Compression::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(reader)),
        Compression::Zstd => Box::new(zstd::Decoder::with_buffer(reader)?),
    })
}
