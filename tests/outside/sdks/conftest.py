import os
import threading
import uuid
from http.server import ThreadingHTTPServer

import pytest
from confluent_kafka.admin import AdminClient, NewTopic
from mock_provider import MockProviderHandler
from service import BROKERS, Service, wait_until

# Keeps all traffic on loopback. Without these variables, LiteLLM downloads its data files on import.
for data_file in (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
):
    os.environ[f"LITELLM_LOCAL_{data_file}"] = "True"
os.environ |= {"HF_HUB_OFFLINE": "1", "no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"}


@pytest.fixture(scope="session")
def meterbook(tmp_path_factory):
    """A running `Service` with its own Kafka topic."""
    topic, admin = f"sdks-{uuid.uuid4()}", AdminClient({"bootstrap.servers": BROKERS})
    admin.create_topics([NewTopic(topic, 1)])[topic].result()
    service = Service(tmp_path_factory.mktemp("data"), topic)
    try:
        wait_until("meterbook serve to become ready", service.is_ready)
        yield service
    finally:
        service.process.terminate()
        service.process.wait(60)
        admin.delete_topics([topic])[topic].result()


@pytest.fixture(scope="session")
def provider_url():
    """The base URL of the mock provider."""
    with ThreadingHTTPServer(("127.0.0.1", 0), MockProviderHandler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def account():
    """A unique account name, which isolates a test's requests in the shared service."""
    return f"account-{uuid.uuid4()}"
