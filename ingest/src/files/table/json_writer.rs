//! Serializes a JSON object field by field, directly into a chunk's buffer.

use serde::Serialize;

/// Appends one JSON object to a buffer. Field names are written verbatim, so they must need no escaping.
pub(super) struct JsonObjectWriter<'a>(&'a mut Vec<u8>);

impl<'a> JsonObjectWriter<'a> {
    pub fn open(bytes: &'a mut Vec<u8>) -> Self {
        bytes.push(b'{');
        Self(bytes)
    }

    pub fn add_field(&mut self, name: &str, value: impl Serialize) {
        self.write_name(name);
        serde_json::to_writer(&mut *self.0, &value).expect("writing to a Vec cannot fail");
    }

    pub fn add_object(&mut self, name: &str, write_fields: impl FnOnce(&mut JsonObjectWriter<'_>)) {
        self.write_name(name);
        self.write_object(write_fields);
    }

    pub fn add_object_array<T>(
        &mut self,
        name: &str,
        items: &[T],
        write_fields: impl Fn(&T, &mut JsonObjectWriter<'_>),
    ) {
        self.write_name(name);
        self.0.push(b'[');
        for item in items {
            self.write_separator();
            self.write_object(|writer| write_fields(item, writer));
        }
        self.0.push(b']');
    }

    pub fn close(self) {
        self.0.push(b'}');
    }

    fn write_object(&mut self, write_fields: impl FnOnce(&mut JsonObjectWriter<'_>)) {
        let mut writer = JsonObjectWriter::open(self.0);
        write_fields(&mut writer);
        writer.close();
    }

    #[inline(always)]
    fn write_name(&mut self, name: &str) {
        self.write_separator();
        self.0.push(b'"');
        self.0.extend_from_slice(name.as_bytes());
        self.0.extend_from_slice(b"\":");
    }

    fn write_separator(&mut self) {
        if !matches!(self.0.last(), Some(b'{' | b'[')) {
            self.0.push(b',');
        }
    }
}
