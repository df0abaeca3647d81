//! Decompresses and decodes input streams.

use std::io::{self, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

/// The length of the decoded prefix from which a file's layout and its number and date formats are detected.
pub(super) const HEAD_BYTES: u64 = 256 * 1024;

pub(super) type ByteStream = Box<dyn Read + Send>;

/// Decompresses gzip or zstd, transcodes UTF-16 to UTF-8 and strips a byte-order mark. Compression is detected by its
/// magic number, because standard input has no file extension.
pub(super) fn decode_text(raw_stream: ByteStream) -> io::Result<ByteStream> {
    let (magic, raw_stream) = peek_bytes(raw_stream, 4)?;
    let decompressed: ByteStream = match magic[..] {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(raw_stream)),
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => Box::new(zstd::Decoder::new(raw_stream)?),
        _ => raw_stream,
    };
    Ok(Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(decompressed)))
}

/// Returns up to `length_bytes` from the start of `stream`, and a stream that still starts with those bytes.
pub(super) fn peek_bytes(mut stream: ByteStream, length_bytes: u64) -> io::Result<(Vec<u8>, ByteStream)> {
    let mut head = Vec::new();
    stream.by_ref().take(length_bytes).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(stream))))
}
