//! Code shared by the Kafka tests: brokers, topics, workers, a fault-injection proxy and a cost model.

mod broker;
mod model;
mod proxy;
mod topic;
mod worker;

pub use broker::TestBroker;
pub use model::{CostModel, MODEL_PERIOD_QUERY, parse_atto_amount};
pub use proxy::{ClickHouseProxy, InsertPhase, PausedInsert};
pub use topic::TestTopic;
pub use worker::{count_rejects, read_metric, start_worker, wait_until_unready};
