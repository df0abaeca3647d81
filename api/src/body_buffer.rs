//! A request body's buffer. Its capacity is reserved from the memory budget before it is allocated.

use axum::http::StatusCode;
use meterbook_ingest::Reservation;

use crate::ApiError;

pub(crate) struct BodyBuffer {
    pub bytes: Vec<u8>,
    pub memory: Reservation,
    pub limit_bytes: usize,
}

impl BodyBuffer {
    pub fn new(limit_bytes: usize, memory: Reservation) -> Self {
        Self { bytes: Vec::new(), memory, limit_bytes }
    }

    /// Fails with status 413 if `size_bytes` exceeds the limit.
    pub fn check_size(&self, size_bytes: usize) -> Result<(), ApiError> {
        if size_bytes <= self.limit_bytes {
            return Ok(());
        }
        let limit = match self.limit_bytes >> 20 {
            0 => format!("{} KiB", self.limit_bytes >> 10),
            limit_mib => format!("{limit_mib} MiB"),
        };
        let message = format!("a body is limited to {limit} after decompression");
        Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", message))
    }

    /// The capacity follows the bytes received. `declared_bytes` only caps it, since a client may never send them.
    pub fn append(&mut self, chunk: &[u8], declared_bytes: Option<usize>) -> Result<(), ApiError> {
        let size_bytes = self.bytes.len() + chunk.len();
        self.check_size(size_bytes)?;
        if size_bytes > self.bytes.capacity() {
            // Grows fourfold in steps that end at `declared_bytes`, so the discarded buffers total a third of it.
            let steps = std::iter::successors(declared_bytes, |capacity| Some(capacity / 4));
            let capacity = steps.take_while(|&capacity| capacity >= size_bytes).last();
            let capacity = capacity.unwrap_or(size_bytes.next_power_of_two());
            self.grow_capacity(capacity.clamp(size_bytes, self.limit_bytes))?;
        }
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }

    pub fn grow_capacity(&mut self, capacity: usize) -> Result<(), ApiError> {
        self.memory.grow(capacity.saturating_sub(self.bytes.capacity()))?;
        self.bytes.reserve_exact(capacity - self.bytes.len());
        Ok(())
    }
}
