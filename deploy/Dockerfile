# One image for all three programs. Build it from the root of the checkout:
#   docker build -f deploy/Dockerfile -t duely:0.1.0 .
FROM rust:1.95-slim-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends \
    build-essential libcurl4-openssl-dev libprotobuf-dev libssl-dev perl pkg-config \
    protobuf-compiler zlib1g-dev
WORKDIR /src
COPY . .
RUN cargo build --locked --release -p duely -p duely-master -p duely-worker \
    && install -s target/release/duely target/release/duely-master target/release/duely-worker \
    /usr/local/bin

# Debian rather than an image without a shell, since `shell` jobs need one.
FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates libssl3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /tmp --no-create-home duely \
    && install -d -o duely -g duely /var/lib/duely
COPY --from=build /usr/local/bin/duely* /usr/local/bin/
USER 10001:10001
WORKDIR /tmp
EXPOSE 7420
CMD ["duely", "--help"]
