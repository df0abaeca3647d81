//! Decompresses a request body after it has been received, so that a stalled upload holds no decoder state.

use std::fmt::Display;
use std::io::Read;

use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use flate2::bufread::MultiGzDecoder;
use zstd::zstd_safe::{self, zstd_sys::ZSTD_ErrorCode};

use crate::ApiError;
use crate::body_buffer::BodyBuffer;

const GZIP_CHUNK_BYTES: usize = 64 << 10;
/// Successive estimates of the compression ratio of a zstd frame that does not declare its size. They are few, since
/// the allocator keeps each discarded buffer resident for a while.
const ZSTD_RATIO_ESTIMATES: [usize; 2] = [16, 128];
/// zstd returns an error as its negated code.
const ZSTD_OUTPUT_TOO_SMALL: usize = (ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall as usize).wrapping_neg();

#[derive(Clone, Copy)]
pub(crate) enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    pub fn from_headers(headers: &HeaderMap) -> Result<Option<Self>, ApiError> {
        match headers
            .get(header::CONTENT_ENCODING)
            .map(HeaderValue::as_bytes)
            .map(<[u8]>::to_ascii_lowercase)
            .as_deref()
        {
            None | Some(b"identity") => Ok(None),
            Some(b"gzip") => Ok(Some(Self::Gzip)),
            Some(b"zstd") => Ok(Some(Self::Zstd)),
            Some(_) => {
                let message = "Content-Encoding must be gzip, zstd or identity";
                Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported_media_type", message))
            }
        }
    }

    /// Replaces the buffer's content with its decompressed form. This is CPU-bound, so call it on a blocking thread.
    pub fn decompress(self, mut buffer: BodyBuffer) -> Result<BodyBuffer, ApiError> {
        let compressed = std::mem::take(&mut buffer.bytes);
        match self {
            Self::Gzip => decompress_gzip(&compressed, &mut buffer)?,
            Self::Zstd => decompress_zstd(&compressed, &mut buffer)?,
        }
        drop(compressed);
        buffer.bytes.shrink_to_fit();
        buffer.memory.shrink_to(buffer.bytes.capacity());
        Ok(buffer)
    }
}

fn decompress_gzip(compressed: &[u8], output: &mut BodyBuffer) -> Result<(), ApiError> {
    // The trailer has the size of the last member, which is usually the only one. Allocating it at once leaves no
    // discarded buffers, and refuses a request that does not fit before it is decompressed.
    let declared_bytes = compressed.last_chunk().map_or(0, |trailer| u32::from_le_bytes(*trailer) as usize);
    output.grow_capacity(declared_bytes.min(output.limit_bytes))?;
    let (mut decoder, mut chunk) = (MultiGzDecoder::new(compressed), [0; GZIP_CHUNK_BYTES]);
    loop {
        match decoder.read(&mut chunk).map_err(build_decoding_error)? {
            0 => return Ok(()),
            length => output.append(&chunk[..length], None)?,
        }
    }
}

/// Decodes in one pass, and retries with a larger buffer if necessary. A streaming decoder would allocate the window
/// that the frame declares, up to 128 MiB, outside the memory budget.
fn decompress_zstd(compressed: &[u8], output: &mut BodyBuffer) -> Result<(), ApiError> {
    let declared_bytes = zstd_safe::get_frame_content_size(compressed).ok().flatten();
    let declared_bytes = declared_bytes.and_then(|size| usize::try_from(size).ok());
    let estimates = ZSTD_RATIO_ESTIMATES.map(|ratio| ratio * compressed.len());
    for capacity in declared_bytes.into_iter().chain(estimates).chain([output.limit_bytes]) {
        let capacity = capacity.min(output.limit_bytes);
        output.grow_capacity(capacity)?;
        match zstd_safe::decompress(&mut output.bytes, compressed) {
            Ok(_) => return Ok(()),
            Err(ZSTD_OUTPUT_TOO_SMALL) if capacity == output.limit_bytes => break,
            Err(ZSTD_OUTPUT_TOO_SMALL) => {}
            Err(code) => return Err(build_decoding_error(zstd_safe::get_error_name(code))),
        }
        // Freed first, since growing it would copy the discarded output.
        output.bytes = Vec::new();
        output.memory.shrink_to(output.memory.size_bytes() - capacity);
    }
    output.check_size(output.limit_bytes + 1)
}

fn build_decoding_error(cause: impl Display) -> ApiError {
    ApiError::invalid_request(format!("the body could not be read: {cause}"))
}
