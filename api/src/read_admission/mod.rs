//! Admission control for reads: bounds the requests, exports and unsent responses of each client and of all clients.

mod controller;
mod keyed_semaphore;
mod middleware;
mod response_body;

pub use controller::ReadAdmission;
pub(crate) use middleware::admit_read;
