//! The worker's memory, for events that are far larger decoded than encoded.

use std::sync::Arc;

use crate::support::kafka::{TestBroker, start_worker};
use crate::support::{TestEnv, build_expanding_events};

#[test]
#[ignore = "stores 1.2 GiB of rows"]
fn long_expanding_events_from_kafka_are_stored_in_bounded_batches() {
    let broker = TestBroker::shared();
    let topic = broker.create_topic(4);
    let server = start_worker(&Arc::new(TestEnv::new()), "serve", &topic, &[]).with_memory_cap();
    // The mock broker retains 5 MiB for each partition.
    for (partition, event) in (0..4).cycle().zip(build_expanding_events(290)) {
        topic.send_to(partition, Some(event.to_string().as_bytes()));
    }
    topic.flush();
    topic.wait_until_committed();
    server.assert_peak_rss_below(512);
    assert!(server.env.has_rows("(SELECT count() AS total FROM requests FINAL) WHERE total = 290 * 255"));
}
