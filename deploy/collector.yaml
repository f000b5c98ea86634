# Passes every span to Tempo, and counts tasks by caller and agent for the graph of agents.
receivers:
  otlp:
    protocols:
      grpc: { endpoint: "0.0.0.0:4317" }
      http: { endpoint: "0.0.0.0:4318" }

processors:
  memory_limiter: { check_interval: 1s, limit_mib: 512 }
  batch: {}
  # It drops what matches. Agents' own `invoke_agent` spans have no caller.
  filter/tasks:
    error_mode: ignore
    trace_conditions:
      - span.attributes["gen_ai.operation.name"] != "invoke_agent" or span.attributes["a2a.caller"] == nil

connectors:
  # Prometheus sees a2a_spans_calls_total{a2a_caller, gen_ai_agent_id, status_code}.
  span_metrics:
    namespace: a2a.spans
    dimensions: [{ name: a2a.caller }, { name: gen_ai.agent.id }]
    exclude_dimensions: [span.name, span.kind]
    histogram: { disable: true }
    resource_metrics_key_attributes: [service.name]
    aggregation_cardinality_limit: 2000
    metrics_flush_interval: 15s

exporters:
  otlp_grpc/tempo:
    endpoint: tempo:4317
    tls: { insecure: true }
  prometheus:
    endpoint: 0.0.0.0:8889

service:
  pipelines:
    traces: { receivers: [otlp], processors: [memory_limiter, batch], exporters: [otlp_grpc/tempo] }
    traces/tasks: { receivers: [otlp], processors: [memory_limiter, filter/tasks], exporters: [span_metrics] }
    metrics: { receivers: [span_metrics], exporters: [prometheus] }
