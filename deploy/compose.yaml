# One node with Redis, Prometheus and Grafana. docs/deploying.md says how to fill in .env.
name: allocator

services:
  allocator:
    build: ..
    image: allocator
    environment:
      ALLOCATOR_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in deploy/.env}@redis:6379
      ALLOCATOR_ADMIN_TOKEN: ${ALLOCATOR_ADMIN_TOKEN:?set it in deploy/.env}
      ALLOCATOR_ASSIGN_TOKEN: ${ALLOCATOR_ASSIGN_TOKEN:?set it in deploy/.env}
      ALLOCATOR_EVENTS_TOKEN: ${ALLOCATOR_EVENTS_TOKEN:?set it in deploy/.env}
    ports: ["127.0.0.1:8000:8000"]
    volumes: [data:/data]
    networks: [default, store]
    depends_on:
      redis: {condition: service_healthy}
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 60s
    restart: unless-stopped

  redis:
    image: redis:7.4-alpine
    command:
      - --requirepass
      - ${REDIS_PASSWORD:?set it in deploy/.env}
      - --maxmemory-policy
      - noeviction
      - --save
      - ""
      - --appendonly
      - "yes"
      # With everysec, Redis acknowledges writes that it is holding back during a slow fsync.
      - --appendfsync
      - "no"
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in deploy/.env}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s
      start_period: 5m
    volumes: [redis:/data]
    networks: [store]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in deploy/.env}
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/allocator.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/allocator.yaml:ro
      - ./grafana/allocator.json:/etc/grafana/dashboards/allocator.json:ro
      - grafana:/var/lib/grafana
    restart: unless-stopped

networks:
  store: {internal: true}

volumes:
  data:
  redis:
  prometheus:
  grafana:
