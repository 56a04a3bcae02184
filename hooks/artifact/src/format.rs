//! How a download is packed. As in Nomad, its name tells.

use std::io::{self, BufRead, Read};

use ruzstd::decoding::StreamingDecoder;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Format {
    pub archive: Option<Archive>,
    compression: Option<Compression>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Archive {
    Tar,
    Zip,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Compression {
    Gzip,
    Bzip2,
    Xz,
    Zstd,
}

impl Format {
    pub fn of_ending(ending: &str) -> Option<Self> {
        let compression = |ending| match ending {
            "gz" => Some(Compression::Gzip),
            "bz2" => Some(Compression::Bzip2),
            "xz" => Some(Compression::Xz),
            "zst" => Some(Compression::Zstd),
            _ => None,
        };
        let (archive, compression) =
            match (ending, ending.strip_prefix("tar.").or(ending.strip_prefix('t'))) {
                ("zip", _) => (Some(Archive::Zip), None),
                ("tar", _) => (Some(Archive::Tar), None),
                (_, Some(rest)) => (Some(Archive::Tar), Some(compression(rest)?)),
                (_, None) => (None, Some(compression(ending)?)),
            };
        Some(Self { archive, compression })
    }

    /// By the longest ending that is known.
    pub fn of_name(name: &str) -> Self {
        name.match_indices('.')
            .find_map(|(at, _)| Self::of_ending(&name[at + 1..]))
            .unwrap_or_default()
    }

    pub fn has_many(self) -> bool {
        self.archive.is_some()
    }

    /// What a single file is called once it is unpacked.
    pub fn unpacked_name(self, name: &str) -> &str {
        let stem = name
            .rsplit_once('.')
            .filter(|(stem, ending)| !stem.is_empty() && Self::of_ending(ending) == Some(self));
        stem.map_or(name, |(stem, _)| stem)
    }

    pub fn decompressed<'a>(self, packed: impl BufRead + 'a) -> Box<dyn Read + 'a> {
        match self.compression {
            None => Box::new(packed),
            Some(Compression::Gzip) => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
            Some(Compression::Bzip2) => Box::new(bzip2::bufread::MultiBzDecoder::new(packed)),
            Some(Compression::Xz) => Box::new(lzma_rust2::XzReader::new(packed, true)),
            Some(Compression::Zstd) => Box::new(ZstdFrames { between: Some(packed), within: None }),
        }
    }
}

/// The decoder ends with its frame, and a file may have several.
struct ZstdFrames<R: Read> {
    between: Option<R>,
    within: Option<StreamingDecoder<R, ruzstd::decoding::FrameDecoder>>,
}

impl<R: BufRead> Read for ZstdFrames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if let Some(mut rest) = self.between.take()
                && !rest.fill_buf()?.is_empty()
            {
                self.within = Some(StreamingDecoder::new(rest).map_err(io::Error::other)?);
            }
            match self.within.as_mut().map(|frame| frame.read(buffer)).transpose()? {
                Some(0) if !buffer.is_empty() => {
                    self.between = self.within.take().map(StreamingDecoder::into_inner)
                }
                length => return Ok(length.unwrap_or(0)),
            }
        }
    }
}
