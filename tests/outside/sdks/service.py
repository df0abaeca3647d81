"""Runs the meterbook binary as a subprocess, and accesses it over HTTP and the command line."""

import json
import os
import socket
import subprocess
import time
import urllib.parse
import urllib.request
import uuid
from pathlib import Path

BINARY = os.environ["METERBOOK_BINARY"]
BROKERS = os.environ["TEST_KAFKA_BROKERS"]
CATALOG_PATH = Path(__file__).with_name("prices.toml")
WAIT_TIMEOUT_SECONDS = 180


def wait_until(description, condition):
    """Polls `condition` until it is truthy, and returns its value."""
    deadline = time.monotonic() + WAIT_TIMEOUT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out after {WAIT_TIMEOUT_SECONDS} s waiting for {description}"
        time.sleep(0.1)
    return value


def extract_charge(request):
    """Returns the input, cache-read, cache-write and output tokens and the cost of an API request record."""
    tokens = request["tokens"]
    return (
        tokens["input"],
        tokens["cache_read"],
        tokens["cache_write"],
        tokens["output"],
        request["cost"],
    )


class Service:
    """A `meterbook serve` process on a free port that also consumes Kafka topic `topic`."""

    def __init__(self, data_directory, topic):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            address = f"127.0.0.1:{listener.getsockname()[1]}"
        self.url, self.admin_key, self.topic = f"http://{address}", uuid.uuid4().hex, topic
        self.common_options = ["--data-dir", data_directory, "--prices", CATALOG_PATH]
        kafka_options = [
            "--kafka-brokers",
            BROKERS,
            "--kafka-topic",
            topic,
            "--kafka-group",
            topic,
        ]
        command = [BINARY, "serve", "--listen", address, *self.common_options, *kafka_options]
        self.process = subprocess.Popen(command, env=os.environ | {"METERBOOK_ADMIN_KEY": self.admin_key})

    def is_ready(self):
        assert self.process.poll() is None, f"meterbook serve exited with code {self.process.returncode}"
        try:
            return urllib.request.urlopen(f"{self.url}/readyz").status == 200
        except OSError:
            return False

    def fetch_json(self, path, body=None, **query):
        """Sends a POST if `body` is given, otherwise a GET, with the admin key."""
        headers = {
            "Authorization": f"Bearer {self.admin_key}",
            "Content-Type": "application/json",
        }
        request = urllib.request.Request(f"{self.url}{path}?{urllib.parse.urlencode(query)}", body, headers)
        with urllib.request.urlopen(request) as response:
            return json.load(response)

    def list_requests(self, account):
        """Returns the stored requests of `account`, oldest first."""
        return self.fetch_json("/api/v1/requests", account=account, limit=1000)["data"][::-1]

    def import_files(self, account, *paths):
        subprocess.run([BINARY, "import", *self.common_options, "--account", account, *paths], check=True)
