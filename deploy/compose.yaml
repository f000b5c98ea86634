# Three nodes behind HAProxy, with their stores and dashboards. The manual is docs/deploy.md.
name: a2a-router

x-service: &service
  restart: unless-stopped
  logging: { driver: local }

x-settings: &settings
  REDIS_URL: redis://redis:6379
  MONGODB_URI: mongodb://mongo:27017
  A2A_PUBLIC_URL: ${A2A_PUBLIC_URL:-http://127.0.0.1:${A2A_PORT:-3000}}
  A2A_SECRET_KEY: ${A2A_SECRET_KEY:-}
  A2A_DRAIN_PERIOD: 10s
  A2A_LOG_FORMAT: json
  A2A_METRICS_LISTEN: 0.0.0.0:9464
  # Grafana's Explore page, with a Tempo query for the id.
  A2A_TRACE_URL: "${GRAFANA_URL:-http://127.0.0.1:3001}/explore?schemaVersion=1&panes=%7B%22a%22:%7B%22datasource%22:%22tempo%22,%22queries%22:%5B%7B%22refId%22:%22A%22,%22queryType%22:%22traceql%22,%22query%22:%22{traceId}%22%7D%5D%7D%7D"
  OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4317
  OTEL_EXPORTER_OTLP_PROTOCOL: grpc

x-node: &node
  <<: *service
  image: a2a-router
  pull_policy: never
  env_file: [{ path: .env, required: false }]
  # A drain takes up to twice A2A_DRAIN_PERIOD, plus 10 s.
  stop_grace_period: 35s
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  ulimits: { nofile: 131072 }
  networks: [default, stores]
  depends_on:
    redis: { condition: service_healthy }
    mongo: { condition: service_healthy }

services:
  node1:
    <<: *node
    # The other nodes run the image that this one builds.
    build: { context: .., dockerfile: deploy/Dockerfile }
    environment: { <<: *settings, A2A_NODE_NAME: node1 }
    volumes: ["node1:/data"]
  node2:
    <<: *node
    environment: { <<: *settings, A2A_NODE_NAME: node2 }
    volumes: ["node2:/data"]
  node3:
    <<: *node
    environment: { <<: *settings, A2A_NODE_NAME: node3 }
    volumes: ["node3:/data"]

  haproxy:
    <<: *service
    image: haproxy:3.2-alpine
    environment: { LISTEN: ":3000", NODE1: "node1:3000", NODE2: "node2:3000", NODE3: "node3:3000" }
    ports: ["${A2A_BIND:-127.0.0.1}:${A2A_PORT:-3000}:3000"]
    volumes: ["./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    # Each socket takes two files, and one local port towards its node.
    ulimits: { nofile: 400000 }
    sysctls: { net.ipv4.ip_local_port_range: 4096 65535 }
    depends_on: [node1, node2, node3]

  redis:
    <<: *service
    image: redis:8.8-alpine
    command: [redis-server, --save, ""]
    networks: [stores]
    healthcheck: { test: [CMD, redis-cli, ping], interval: 5s }

  mongo:
    <<: *service
    image: mongo:8.3
    command: [mongod, --quiet]
    networks: [stores]
    volumes: ["mongo:/data/db"]
    healthcheck: { test: [CMD, mongosh, --quiet, --eval, "db.runCommand({ping: 1})"], interval: 10s, start_period: 60s }

  collector:
    <<: *service
    image: otel/opentelemetry-collector-contrib:0.158.0
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    volumes: ["./collector.yaml:/etc/otelcol-contrib/config.yaml:ro"]

  tempo:
    <<: *service
    image: grafana/tempo:2.10.10
    command: [-config.file=/etc/tempo.yaml]
    volumes: ["./tempo.yaml:/etc/tempo.yaml:ro", "tempo:/var/tempo"]

  prometheus:
    <<: *service
    image: prom/prometheus:v3.13.2
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    <<: *service
    image: grafana/grafana:13.3.0
    environment:
      GF_SERVER_ROOT_URL: ${GRAFANA_URL:-http://127.0.0.1:3001}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/cluster.json
    ports: ["127.0.0.1:3001:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

networks:
  # Redis and MongoDB have no password, so only the nodes share their network.
  stores: { internal: true }

volumes: { node1: {}, node2: {}, node3: {}, mongo: {}, tempo: {}, prometheus: {}, grafana: {} }
