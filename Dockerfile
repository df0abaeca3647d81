FROM rust:1.100-trixie AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked && cp target/release/meterbook /meterbook

# The image has no embedded engine. Set METERBOOK_CLICKHOUSE_URL, or mount libchdb and configure its path.
FROM debian:trixie-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl libssl3t64 tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 --create-home --home-dir /var/lib/meterbook meterbook
COPY --from=build /meterbook /usr/local/bin/meterbook
USER 10001
WORKDIR /var/lib/meterbook
# The binary links OpenSSL statically, so SSL_CERT_FILE must point to the system's CA bundle.
ENV METERBOOK_DATA_DIR=/var/lib/meterbook/data \
    METERBOOK_LISTEN=0.0.0.0:8080 \
    SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt
EXPOSE 8080
ENTRYPOINT ["meterbook"]
CMD ["serve"]
