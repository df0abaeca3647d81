# Kafka, ClickHouse, the worker and the web service on one machine. docs/deployment.md says how to start them.
name: meterbook

x-meterbook: &meterbook
  build: .
  restart: unless-stopped
  # Allows the last batch to be inserted before SIGKILL.
  stop_grace_period: 45s
  volumes:
    - ${PRICES_DIR:-./prices}:/etc/meterbook:ro
  healthcheck:
    test: [CMD, curl, --fail, --silent, http://127.0.0.1:8080/readyz]
    interval: 10s
    start_period: 30s

x-database-environment: &database-environment
  METERBOOK_CLICKHOUSE_URL: http://clickhouse:8123
  METERBOOK_CLICKHOUSE_USER: meterbook
  METERBOOK_CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?set it in .env, as docs/deployment.md shows}
  # A key without a value is passed to the container only if .env sets it.
  METERBOOK_PRICES:

x-kafka-environment: &kafka-environment
  METERBOOK_KAFKA_BROKERS: kafka:19092
  METERBOOK_KAFKA_TOPIC: usage-events

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports:
      - 127.0.0.1:9092:9092
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: SERVICES
      KAFKA_LISTENERS: HOST://:9092,SERVICES://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,SERVICES://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,SERVICES:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_NUM_PARTITIONS: 6
      # 9 MiB: the maximum event size of 8 MiB, plus record overhead.
      KAFKA_MESSAGE_MAX_BYTES: 9437184
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: 1
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      # Also creates the topic, so that it exists before the worker starts.
      test:
        - CMD-SHELL
        - /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 --create --if-not-exists --topic usage-events
      interval: 30s
      timeout: 20s
      start_period: 60s

  clickhouse:
    image: clickhouse/clickhouse-server:26.12
    restart: unless-stopped
    ports:
      - 127.0.0.1:8123:8123
    environment:
      CLICKHOUSE_USER: meterbook
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?set it in .env, as docs/deployment.md shows}
    ulimits:
      nofile: 262144
    volumes:
      - clickhouse:/var/lib/clickhouse
      - ./docker/clickhouse.xml:/etc/clickhouse-server/config.d/meterbook.xml:ro
      - ./docker/clickhouse-profile.xml:/etc/clickhouse-server/users.d/meterbook.xml:ro
    healthcheck:
      # Uses the service's host name, because the temporary server of the first start listens only on loopback.
      test: [CMD, wget, --quiet, --spider, http://clickhouse:8123/ping]
      interval: 5s
      start_period: 30s

  worker:
    <<: *meterbook
    command: [ingest]
    environment:
      <<: [*database-environment, *kafka-environment]
    depends_on:
      kafka: {condition: service_healthy}
      clickhouse: {condition: service_healthy}

  web:
    <<: *meterbook
    command: [serve]
    ports:
      - 127.0.0.1:8080:8080
    environment:
      <<: *database-environment
      METERBOOK_ADMIN_KEY: ${METERBOOK_ADMIN_KEY:?set it in .env, as docs/deployment.md shows}
      METERBOOK_PUBLIC_URL: ${METERBOOK_PUBLIC_URL:-http://127.0.0.1:8080}
    depends_on:
      clickhouse: {condition: service_healthy}

  traffic:
    <<: *meterbook
    profiles: [traffic]
    command: [generate, --rate, "20"]
    environment: *kafka-environment
    healthcheck: {disable: true}
    depends_on:
      kafka: {condition: service_healthy}

volumes:
  kafka:
  clickhouse:
