# From the repository's root: docker build -f deploy/Dockerfile -t NAME .
FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo build --locked --release --bin rowcall && cp target/release/rowcall /rowcall

FROM debian:bookworm-slim
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/rowcall rowcall \
    && install -d -o rowcall -g rowcall -m 700 /var/lib/rowcall
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /rowcall /usr/local/bin/
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
ENV ROWCALL_STATE=/var/lib/rowcall/state
ENTRYPOINT ["rowcall"]
