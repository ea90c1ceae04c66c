# The service over Redis or Neo4j, with Prometheus and Grafana. docs/reference/deployment.md says how to make .env.
name: constgnn

x-environment: &environment
  CONSTGNN_STORE: ${STORE:-redis://:${REDIS_PASSWORD}@redis:6379}
  CONSTGNN_READ_KEYS: ${READ_KEY:?set it in .env},${METRICS_KEY:?set it in .env}
  CONSTGNN_WRITE_KEYS: ${WRITE_KEY:?set it in .env}

x-replica: &replica
  build:
    context: .
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  init: true
  stop_grace_period: 40s # a request in flight may take 30 s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes: ["home:/var/lib/constgnn"]
  networks:
    default:
      aliases: [constgnn-replicas] # Prometheus scrapes every address of this name
  depends_on:
    redis: { condition: service_healthy }
    neo4j: { condition: service_healthy }

services:
  constgnn:
    <<: *replica
    build:
      context: .
      dockerfile: deploy/Dockerfile
      args:
        TORCH_INDEX: ${TORCH_INDEX:-}
    environment:
      <<: *environment
      CONSTGNN_DEVICE: cpu
      CONSTGNN_WORKERS: ${WORKERS:-1}
    ports: ["${LISTEN:-127.0.0.1}:8000:8000"]

  constgnn-gpu:
    <<: *replica
    profiles: [gpu]
    environment:
      <<: *environment
      CONSTGNN_DEVICE: cuda
    ports: ["${LISTEN:-127.0.0.1}:8001:8000"]
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }

  redis:
    image: redis:7.2
    restart: unless-stopped
    command:
      - redis-server
      - --requirepass
      - ${REDIS_PASSWORD:?set it in .env}
      - --appendonly
      - "yes"
      - --appendfsync
      - always # an acknowledged write survives a power cut
      - --maxmemory-policy
      - noeviction
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD, redis-cli, -e, ping]
      interval: 5s
      start_period: 5m

  neo4j:
    image: neo4j:5.26-community
    restart: unless-stopped
    environment:
      NEO4J_AUTH: neo4j/${NEO4J_PASSWORD:?set it in .env}
      NEO4J_dbms_usage__report_enabled: "false"
    volumes: ["neo4j:/data"]
    ports: ["127.0.0.1:7474:7474", "127.0.0.1:7687:7687"]
    healthcheck:
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/7687"]
      interval: 5s
      start_period: 5m

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    secrets: [metrics_key]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in .env}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/query-budget.json
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]

secrets:
  metrics_key:
    environment: METRICS_KEY

volumes:
  home:
  redis:
  neo4j:
  prometheus:
  grafana:
