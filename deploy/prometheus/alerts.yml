# Each expression ends in a comparison with a number, which is the threshold to tune.
groups:
  - name: a2a-router
    rules:
      - alert: A2ANoNodeReady
        expr: (sum(a2a_ready) or vector(0)) < 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No node takes clients
          action: Read /readyz and the log of a node. One that cannot reach Redis or MongoDB at start-up exits.
      - alert: A2ANodeDown
        expr: up{job="a2a-router"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          action: Read its log, see whether it ran out of memory, and start it again.
      - alert: A2ANodeNotReady
        expr: a2a_ready == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is not ready"
          action: Its /readyz says why. Compare its REDIS_URL and A2A_REDIS_PREFIX with the other nodes'.
      - alert: A2ARedisAway
        expr: a2a_redis_up == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot use Redis"
          action: Restore Redis or the way to it. An empty one will do, and nodes rejoin by themselves.
      - alert: A2AStoreAway
        expr: a2a_store_up == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot use the store"
          action: See that MongoDB has a primary and free disk. Sign-ins, tasks and durable messages fail until then.
      - alert: A2ANoLeader
        expr: sum(a2a_leader) < 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No node leads, so there is no advice and no task times out
          action: See that Redis accepts writes, since the lease is kept there.
      - alert: A2AClusterSplit
        expr: count(a2a_peers) - 1 - min(a2a_peers) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Some nodes do not hear each other
          action: Find the node with the fewest peers, and check its REDIS_URL and its way to Redis.
      - alert: A2ADeliveriesFailing
        expr: sum(rate(a2a_errors_total{code=~"unavailable|delivery_unknown"}[5m])) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Clients keep getting unavailable or delivery_unknown
          action: Look for restarting nodes, then at the health of Redis and MongoDB.
      - alert: A2ATasksFailing
        expr: sum(rate(a2a_tasks_ended_total{state="failed"}[5m])) / sum(rate(a2a_tasks_ended_total[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over a tenth of tasks fail
          action: Find the agent under Failed tasks on the traces dashboard, and open one of its traces.
      - alert: A2ADeliverySlow
        expr: histogram_quantile(0.99, sum by (le) (rate(a2a_delivery_duration_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The slowest 1% of deliveries take over 500 ms
          action: Add nodes if their CPU is full. Otherwise look at Redis's CPU and latency.
      - alert: A2AStoreSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(a2a_store_call_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The slowest 1% of store calls take over 1 s
          action: Look at MongoDB's disk latency, cache and replication lag.
      - alert: A2ABusBacklog
        expr: a2a_queue_bytes{queue="bus"} > 8388608
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} holds over 8 MiB that its peers have not confirmed"
          action: Look for an overloaded peer, and for Redis closing subscribers at client-output-buffer-limit.
      - alert: A2ABudgetHalfUsed
        expr: a2a_budget_used_bytes{pool!="bus"} / a2a_budget_limit_bytes > 0.45
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has used a user's whole share of its {{ $labels.pool }} budget"
          action: That user's messages wait or get recipient_busy. Speed its agents up, or raise A2A_MEMORY_BUDGET_MIB.
      - alert: A2ABackgroundJobFailing
        expr: rate(a2a_background_failures_total[5m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The job {{ $labels.name }} keeps failing on {{ $labels.instance }}"
          action: The node's log gives the cause.
      - alert: A2ASocketsNearLimit
        expr: a2a_sockets > 50000
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has over 50,000 sockets"
          action: Add nodes. One proxy address can open about 60,000 connections to a node, and A2A_MAX_SOCKETS also applies.
