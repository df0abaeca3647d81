//! Strips the header that a schema registry's serializer writes before a message's JSON. The schema is not fetched.
//! JSON cannot start with any of the magic bytes, so no configuration is needed.

use std::borrow::Cow;
use std::io::Read;

use flate2::read::ZlibDecoder;
use meterbook_pricing::{MAX_EVENT_BYTES, Rejection, RejectionCode};

const CONFLUENT: &str = "Schema Registry";
const GLUE: &str = "AWS Glue Schema Registry";

/// Returns the JSON payload of `value`, or all of `value` if it has no header.
#[inline]
pub(super) fn strip_registry_header(value: &[u8]) -> Result<Cow<'_, [u8]>, Rejection> {
    let (registry, payload) = match value {
        // Apicurio's 8-byte id. Its high half is zero, which reads as a 4-byte id of 0.
        [0, 0, 0, 0, 0, rest @ ..] if rest.len() >= 4 && !starts_with_object(rest) => (CONFLUENT, rest[4..].into()),
        // A 4-byte id.
        [0, _, _, _, _, payload @ ..] => (CONFLUENT, payload.into()),
        // A 16-byte GUID.
        [1, rest @ ..] if rest.len() >= 16 => (CONFLUENT, rest[16..].into()),
        // A compression code, then a 16-byte UUID.
        [3, 0, rest @ ..] if rest.len() >= 16 => (GLUE, rest[16..].into()),
        [3, 5, rest @ ..] if rest.len() >= 16 => (GLUE, Cow::Owned(decompress_zlib(&rest[16..])?)),
        _ => return Ok(value.into()),
    };
    if starts_with_object(&payload) {
        return Ok(payload);
    }
    let message = format!(
        "the payload after the {registry} header is not a JSON object; Avro and Protobuf are not supported, so \
         produce the event with a JSON Schema serializer or as plain JSON"
    );
    Err(Rejection::new(RejectionCode::InvalidJson, message))
}

fn starts_with_object(payload: &[u8]) -> bool {
    payload.strip_prefix("\u{feff}".as_bytes()).unwrap_or(payload).trim_ascii_start().starts_with(b"{")
}

/// Stops one byte past `MAX_EVENT_BYTES`, so that the pipeline rejects a larger payload as too large.
fn decompress_zlib(compressed: &[u8]) -> Result<Vec<u8>, Rejection> {
    let mut payload = Vec::new();
    ZlibDecoder::new(compressed).take(MAX_EVENT_BYTES as u64 + 1).read_to_end(&mut payload).map_err(|error| {
        let message = format!("the zlib payload after the {GLUE} header cannot be decompressed: {error}");
        Rejection::new(RejectionCode::InvalidJson, message)
    })?;
    Ok(payload)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::Compression;
    use flate2::write::ZlibEncoder;

    use super::*;

    fn build_glue_zlib_value(payload: &[u8]) -> Vec<u8> {
        let mut encoder = ZlibEncoder::new([&[3, 5][..], &[b'{'; 16]].concat(), Compression::fast());
        encoder.write_all(payload).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn every_header_form_is_stripped_from_json_and_rejected_before_binary() {
        let headers = [
            vec![0, 0, 0, 0, 7],
            vec![0, 0, 0, 0, 0],
            vec![0, 0, 0, 0, b'{'],
            vec![0, 0, 0, 0, 0, 0, 0, 0, b'{'],
            [&[1][..], &[b'{'; 16]].concat(),
            [&[3, 0][..], &[b'{'; 16]].concat(),
        ];
        for header in headers {
            for json in [&b"{\"a\":1}"[..], b"\n {\"a\":1}", b"\xef\xbb\xbf{}"] {
                assert_eq!(strip_registry_header(&[&header, json].concat()).unwrap(), json, "{header:?}");
            }
            for binary in [&b"\x0creq_01\x08acme"[..], b"\x00\x0a\x06req_01", b""] {
                let rejection = strip_registry_header(&[&header, binary].concat()).unwrap_err();
                assert!(rejection.message.contains("Avro and Protobuf"), "{header:?}: {rejection}");
            }
        }
    }

    #[test]
    fn value_without_a_complete_header_is_unchanged() {
        for value in [&b"{}"[..], b"", b"not JSON", b"\0\0\0", b"\x01short", b"\x03\x05short"] {
            assert_eq!(strip_registry_header(value).unwrap(), value);
        }
    }

    #[test]
    fn zlib_payload_is_decompressed_up_to_the_event_size_limit() {
        assert_eq!(strip_registry_header(&build_glue_zlib_value(b"{}")).unwrap(), &b"{}"[..]);
        let oversized = build_glue_zlib_value(&vec![b'{'; 2 * MAX_EVENT_BYTES]);
        assert_eq!(strip_registry_header(&oversized).unwrap().len(), MAX_EVENT_BYTES + 1);
        let corrupt = [&[3, 5][..], &[0xff; 32]].concat();
        assert!(strip_registry_header(&corrupt).unwrap_err().message.contains("zlib"));
    }
}
