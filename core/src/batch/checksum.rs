//! CRC-32C and the old formats' CRC-32: with the processor's help on a host, and in 1 KiB of
//! tables each elsewhere.

pub(crate) use engine::{Checksum, crc32c};

/// CRC-32C, for what a host stores beside batches: saved data in flight, and a log's other files.
pub fn in_flight_checksum(bytes: &[u8]) -> u32 {
    crc32c(bytes)
}

#[cfg(feature = "std")]
mod engine {
    use crc_fast::{CrcAlgorithm, Digest};

    pub(crate) struct Checksum(Digest);

    impl Checksum {
        pub(crate) fn for_magic(magic: u8) -> Self {
            let legacy = magic < 2;
            Self(Digest::new(if legacy {
                CrcAlgorithm::Crc32IsoHdlc
            } else {
                CrcAlgorithm::Crc32Iscsi
            }))
        }

        pub(crate) fn update(&mut self, bytes: &[u8]) {
            self.0.update(bytes);
        }

        pub(crate) fn finish(self) -> u32 {
            self.0.finalize() as u32
        }
    }

    pub(crate) fn crc32c(bytes: &[u8]) -> u32 {
        crc_fast::crc32_iscsi(bytes)
    }
}

#[cfg(not(feature = "std"))]
mod engine {
    use crc::{CRC_32_ISCSI, CRC_32_ISO_HDLC, Crc, Digest};

    static CRC_32: Crc<u32> = Crc::<u32>::new(&CRC_32_ISO_HDLC);
    static CRC_32C: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);

    pub(crate) struct Checksum(Digest<'static, u32>);

    impl Checksum {
        pub(crate) fn for_magic(magic: u8) -> Self {
            Self(if magic < 2 { &CRC_32 } else { &CRC_32C }.digest())
        }

        pub(crate) fn update(&mut self, bytes: &[u8]) {
            self.0.update(bytes);
        }

        pub(crate) fn finish(self) -> u32 {
            self.0.finalize()
        }
    }

    pub(crate) fn crc32c(bytes: &[u8]) -> u32 {
        CRC_32C.checksum(bytes)
    }
}
