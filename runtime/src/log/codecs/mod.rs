//! Kafka's four codecs, each a feature of its own name.

#[cfg(feature = "lz4")]
mod lz4;
#[cfg(feature = "snappy")]
mod snappy;

use std::{fmt, io};

use penstock_core::batch::{BatchError, Codecs, Compression};

/// The codecs that this build has: the features `gzip`, `snappy`, `lz4` and `zstd`.
#[derive(Default)]
pub struct StandardCodecs {
    output: Vec<u8>,
}

impl StandardCodecs {
    /// Whether this build has that codec.
    pub fn supports(compression: Compression) -> bool {
        Self::default().compress(compression, &[]).is_ok() || compression == Compression::None
    }

    /// What the last call produced.
    #[inline]
    pub(super) fn output(&self) -> &[u8] {
        &self.output
    }

    fn run(
        &mut self,
        code: impl FnOnce(&mut Vec<u8>) -> Option<io::Result<()>>,
        compression: Compression,
    ) -> Result<&[u8], BatchError> {
        self.output.clear();
        match code(&mut self.output).ok_or(BatchError::Unsupported(compression))? {
            Ok(()) => Ok(&self.output),
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => Err(BatchError::TooLarge),
            Err(_) => Err(BatchError::Malformed("the compressed records are corrupt")),
        }
    }
}

#[allow(unused_variables, reason = "which are used depends on the features")]
impl Codecs for StandardCodecs {
    fn decompress(
        &mut self,
        compression: Compression,
        magic: u8,
        bytes: &[u8],
    ) -> Result<&[u8], BatchError> {
        let code = |output: &mut Vec<u8>| match compression {
            #[cfg(feature = "gzip")]
            Compression::Gzip => Some(inflate(flate2::bufread::MultiGzDecoder::new(bytes), output)),
            #[cfg(feature = "snappy")]
            Compression::Snappy => Some(snappy::decompress(bytes, output)),
            #[cfg(feature = "lz4")]
            Compression::Lz4 => Some(lz4::decompress(magic, bytes, output)),
            #[cfg(feature = "zstd")]
            Compression::Zstd => {
                Some(zstd::Decoder::with_buffer(bytes).and_then(|it| inflate(it, output)))
            }
            _ => None,
        };
        self.run(code, compression)
    }

    fn compress(&mut self, compression: Compression, bytes: &[u8]) -> Result<&[u8], BatchError> {
        let code = |output: &mut Vec<u8>| match compression {
            #[cfg(feature = "gzip")]
            Compression::Gzip => {
                let mut encoder =
                    flate2::bufread::GzEncoder::new(bytes, flate2::Compression::default());
                Some(io::Read::read_to_end(&mut encoder, output).map(drop))
            }
            #[cfg(feature = "snappy")]
            Compression::Snappy => Some(snappy::compress(bytes, output)),
            #[cfg(feature = "lz4")]
            Compression::Lz4 => Some(lz4::compress(bytes, output)),
            #[cfg(feature = "zstd")]
            Compression::Zstd => Some(zstd::bulk::compress(bytes, 0).map(|frame| *output = frame)),
            _ => None,
        };
        self.run(code, compression)
    }
}

/// Reads to the end, without ever reserving more than the limit allows.
#[cfg(any(feature = "gzip", feature = "lz4", feature = "zstd"))]
fn inflate(mut decoder: impl io::Read, output: &mut Vec<u8>) -> io::Result<()> {
    use std::io::Read;

    use penstock_core::batch::BATCH_SIZE_MAX;

    while output.len() <= BATCH_SIZE_MAX {
        let step = output.len().max(64 << 10).min(BATCH_SIZE_MAX + 1 - output.len());
        output.reserve_exact(step);
        if decoder.by_ref().take(step as u64).read_to_end(output)? < step {
            return Ok(());
        }
    }
    Err(io::ErrorKind::FileTooLarge.into())
}

impl fmt::Debug for StandardCodecs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StandardCodecs").finish_non_exhaustive()
    }
}
