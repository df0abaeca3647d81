//! One memory budget for HTTP request bodies and their decoded form, with a share for each key.
//!
//! A reservation never waits, so requests cannot deadlock on partial reservations.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::IngestError;

const TOTAL_BYTES: usize = 256 << 20;
const KEY_SHARE_BYTES: usize = 160 << 20;
/// The most that one request is charged. Below `KEY_SHARE_BYTES`, so that any valid request succeeds when sent alone,
/// and above half of `TOTAL_BYTES`, so that only one request at a time can reach it.
const MAX_CHARGE_BYTES: usize = 144 << 20;
/// Requests up to this size, such as holds, may exceed both limits by `SMALL_REQUEST_HEADROOM_BYTES`.
const SMALL_REQUEST_BYTES: usize = 64 << 10;
const SMALL_REQUEST_HEADROOM_BYTES: usize = 16 << 20;

/// Tracks reserved memory, in total and by API key. Clones share the budget.
#[derive(Clone, Default)]
pub struct MemoryBudget(Arc<Mutex<BudgetUsage>>);

#[derive(Default)]
struct BudgetUsage {
    total_bytes: usize,
    bytes_by_key: HashMap<Arc<str>, usize>,
}

impl MemoryBudget {
    /// Returns an empty reservation that is charged to `key`.
    pub fn start_reservation(&self, key: &str) -> Reservation {
        Reservation { budget: self.clone(), key: key.into(), size_bytes: 0 }
    }
}

/// The memory of one request. Dropping it returns the memory to the budget.
pub struct Reservation {
    budget: MemoryBudget,
    key: Arc<str>,
    size_bytes: usize,
}

impl Reservation {
    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub(crate) fn key(&self) -> &Arc<str> {
        &self.key
    }

    /// Fails with [`IngestError::Busy`] if the budget or the key's share has less than `additional_bytes` left.
    pub fn grow(&mut self, additional_bytes: usize) -> Result<(), IngestError> {
        let new_size_bytes = self.size_bytes.saturating_add(additional_bytes);
        let charge_bytes = new_size_bytes.min(MAX_CHARGE_BYTES) - self.size_bytes.min(MAX_CHARGE_BYTES);
        if charge_bytes > 0 {
            let headroom_bytes = if new_size_bytes <= SMALL_REQUEST_BYTES { SMALL_REQUEST_HEADROOM_BYTES } else { 0 };
            let mut usage = self.budget.0.lock();
            let key_bytes = usage.bytes_by_key.get(&self.key).copied().unwrap_or(0) + charge_bytes;
            if usage.total_bytes + charge_bytes > TOTAL_BYTES + headroom_bytes
                || key_bytes > KEY_SHARE_BYTES + headroom_bytes
            {
                return Err(IngestError::Busy);
            }
            usage.total_bytes += charge_bytes;
            usage.bytes_by_key.insert(Arc::clone(&self.key), key_bytes);
        }
        self.size_bytes = new_size_bytes;
        Ok(())
    }

    /// Does nothing if the reservation is not larger than `size_bytes`.
    pub fn shrink_to(&mut self, size_bytes: usize) {
        let released_bytes = self.size_bytes.min(MAX_CHARGE_BYTES).saturating_sub(size_bytes);
        self.size_bytes = self.size_bytes.min(size_bytes);
        if released_bytes == 0 {
            return;
        }
        let mut usage = self.budget.0.lock();
        usage.total_bytes -= released_bytes;
        match usage.bytes_by_key.get_mut(&self.key) {
            Some(key_bytes) if *key_bytes > released_bytes => *key_bytes -= released_bytes,
            _ => drop(usage.bytes_by_key.remove(&self.key)),
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn try_reserve(budget: &MemoryBudget, key: &str, size_bytes: usize) -> Option<Reservation> {
        let mut reservation = budget.start_reservation(key);
        reservation.grow(size_bytes).ok().map(|()| reservation)
    }

    #[test]
    fn key_at_its_share_leaves_memory_for_other_keys_and_small_requests() {
        let budget = MemoryBudget::default();
        let _share = [(); 2].map(|()| try_reserve(&budget, "first", KEY_SHARE_BYTES / 2).unwrap());
        assert!(try_reserve(&budget, "first", SMALL_REQUEST_BYTES + 1).is_none());
        let _remainder = try_reserve(&budget, "second", TOTAL_BYTES - KEY_SHARE_BYTES).unwrap();
        assert!(try_reserve(&budget, "third", SMALL_REQUEST_BYTES + 1).is_none());
        assert!(try_reserve(&budget, "first", SMALL_REQUEST_BYTES).is_some());
    }

    #[test]
    fn oversized_reservation_is_exclusive_and_fully_released() {
        let budget = MemoryBudget::default();
        let mut oversized = try_reserve(&budget, "first", 2 * TOTAL_BYTES).unwrap();
        assert!(try_reserve(&budget, "second", 2 * TOTAL_BYTES).is_none());
        oversized.shrink_to(1);
        assert!(try_reserve(&budget, "second", 2 * TOTAL_BYTES).is_some());
        drop(oversized);
        let usage = budget.0.lock();
        assert_eq!((usage.total_bytes, usage.bytes_by_key.len()), (0, 0));
    }
}
