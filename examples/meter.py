# mypy: disable-error-code="import-not-found"
"""Publishes one meterbook event to Kafka per model call, whether the call succeeds, fails or is cancelled."""

import json
import logging
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from confluent_kafka import KafkaError, Message, Producer

STATUS_CLIENT_CLOSED_REQUEST = 499
log = logging.getLogger(__name__)


class Meter:
    """Publishes usage events through an idempotent Kafka producer."""

    def __init__(self, brokers: str, topic: str = "usage-events") -> None:
        self.topic = topic
        # message.timeout.ms = 0 makes the producer retry for as long as the brokers are unreachable.
        self.producer = Producer(
            {
                "bootstrap.servers": brokers,
                "enable.idempotence": True,
                "message.timeout.ms": 0,
            }
        )

    @contextmanager
    def request(self, account: str, model: str, prompt: str) -> Iterator[dict[str, Any]]:
        """Yields the event for the caller to add usage to, and publishes it on exit. Only `prompt`'s length is sent."""
        start_time = time.time()
        event: dict[str, Any] = {
            "request_id": str(uuid.uuid4()),
            "timestamp": start_time,
            "account": account,
            "model": model,
            "status": 200,
            # Priced only if the provider's response has no usage.
            "estimate": {"input_chars": len(prompt), "output_chars": 0},
        }
        try:
            yield event
        except Exception as error:
            # The provider charges for output that it streamed before the error.
            has_output = event["estimate"]["output_chars"] > 0
            event["status"] = STATUS_CLIENT_CLOSED_REQUEST if has_output else getattr(error, "status_code", 502)
            raise
        except BaseException:  # The generator was closed, or the task cancelled.
            event["status"] = STATUS_CLIENT_CLOSED_REQUEST
            raise
        finally:
            event["latency_ms"] = round((time.time() - start_time) * 1000)
            self.send(event)

    def send(self, event: dict[str, Any]) -> None:
        """Enqueues `event`, blocking while the producer's queue is full."""
        while True:
            try:
                self.producer.produce(
                    self.topic,
                    json.dumps(event),
                    key=event["request_id"],
                    on_delivery=log_delivery_failure,
                )
                break
            except BufferError:  # The producer's queue is full.
                self.producer.poll(1)
        self.producer.poll(0)

    def close(self) -> None:
        """Blocks until Kafka has acknowledged every event. Call it before the process exits."""
        self.producer.flush()


def log_delivery_failure(error: KafkaError | None, message: Message) -> None:
    if error is not None:
        log.error("Delivery of a usage event to Kafka failed (%s): %r", error, message.value())
