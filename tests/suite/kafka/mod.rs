//! Tests of the Kafka worker, run through the binary.

mod faults;
mod framing;
mod generate;
mod memory;
mod offsets;
mod recreation;
mod worker;
