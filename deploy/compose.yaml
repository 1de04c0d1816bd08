# A cluster to try out, with two sample databases. docs/kubernetes.md says how to start it.
name: rowcall

x-rowcall: &rowcall
  build: {context: .., dockerfile: deploy/Dockerfile}
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

# The API has no published port and stays on this project's network, so it runs without TLS.
x-environment: &environment
  ROWCALL_COORDINATOR: http://coordinator:7460
  ROWCALL_MESH: "1"
  ROWCALL_WORKER_TOKEN: ${ROWCALL_WORKER_TOKEN:?set it in deploy/.env, to 16 or more characters}
  OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4317

x-database: &database
  image: postgres:17
  environment:
    POSTGRES_DB: shop
    POSTGRES_PASSWORD: ${SAMPLE_PASSWORD:?set it in deploy/.env}
  healthcheck:
    # Over TCP, which the server opens only once the sample is loaded.
    test: [CMD, pg_isready, --host, 127.0.0.1]
    interval: 2s
    retries: 30

services:
  coordinator:
    <<: *rowcall
    command: [coordinator, --listen, "0.0.0.0:7460", --mesh]
    environment:
      <<: *environment
      ROWCALL_TOKEN: ${ROWCALL_TOKEN:?set it in deploy/.env, to 16 or more characters}
      ROWCALL_SECRET_KEY: ${ROWCALL_SECRET_KEY:?set it in deploy/.env, to 16 or more characters}
      ROWCALL_STATE: /var/lib/rowcall/state
      ROWCALL_CONFIG: /etc/rowcall/rowcall.yaml
      SAMPLE_PASSWORD: ${SAMPLE_PASSWORD}
    volumes:
      - state:/var/lib/rowcall
      - ./sample/rowcall.yaml:/etc/rowcall/rowcall.yaml:ro
    tmpfs: [/tmp]
    healthcheck:
      test: [CMD, rowcall, job, list]
      interval: 5s
    depends_on:
      main: {condition: service_healthy}
      replica: {condition: service_healthy}

  worker:
    <<: *rowcall
    command: [worker, --slots, "4"]
    environment:
      <<: *environment
      TMPDIR: /var/lib/rowcall
    # On disk, since a sort spills when it outgrows memory.
    volumes: [/var/lib/rowcall]
    deploy: {replicas: 2}
    stop_grace_period: 2m
    depends_on:
      coordinator: {condition: service_healthy}

  main:
    <<: *database
    volumes:
      - ./sample/shop.sql:/docker-entrypoint-initdb.d/1.sql:ro

  replica:
    <<: *database
    volumes:
      - ./sample/shop.sql:/docker-entrypoint-initdb.d/1.sql:ro
      - ./sample/drift.sql:/docker-entrypoint-initdb.d/2.sql:ro

  jaeger:
    image: jaegertracing/jaeger:2.10.0
    ports: ["127.0.0.1:16686:16686"]

volumes:
  state:
