//! Messages from schema registry serializers.

use std::sync::Arc;

use rust_decimal::Decimal;
use serde_json::json;

use crate::support::kafka::{TestBroker, start_worker};
use crate::support::{OCTOBER_QUERY, REFERENCE_COST, TestEnv, build_event};

#[test]
fn framed_json_is_stored_or_replayable_and_framed_binary_is_rejected_with_its_cause() {
    let broker = TestBroker::shared();
    let topic = broker.create_topic(1);
    let send_framed = |header: &[u8], payload: &[u8]| topic.send_message(Some(&[header, payload].concat()));
    let confluent_header = [0, 0, 0, 0, 7];
    let (guid_header, glue_header) = ([1; 17], [&[3, 0][..], &[9; 16]].concat());
    let headers = [&confluent_header[..], &[0, 0, 0, 0, 0, 0, 0, 0, 7], &guid_header, &glue_header];
    for (index, header) in headers.into_iter().enumerate() {
        send_framed(header, build_event(&format!("r{index}"), json!({})).to_string().as_bytes());
    }
    send_framed(&confluent_header, build_event("no-account", json!({"account": null})).to_string().as_bytes());
    send_framed(&confluent_header, b"\x0creq_01\x08acme");
    topic.flush();

    let server = start_worker(&Arc::new(TestEnv::new()), "serve", &topic, &[]);
    topic.wait_until_committed();
    assert_eq!(server.get_total(OCTOBER_QUERY), (4, REFERENCE_COST * Decimal::from(4)));
    // The exit status reflects the binary message, which cannot be replayed.
    server.env.build_command(&["rejects", "replay", "--account", "acme"]).output().unwrap();
    assert_eq!(server.get_total(OCTOBER_QUERY), (5, REFERENCE_COST * Decimal::from(5)));
    let rejects = server.get_json("/api/v1/rejects");
    assert_eq!(rejects["counts"], json!({"invalid_json": 1}));
    assert!(rejects["data"][0]["message"].as_str().unwrap().contains("Avro and Protobuf"), "{rejects}");
}
