# Needs four secrets, in the environment or in .env: see docs/operations.md.
name: mgat

x-storage: &storage
  MGAT_DATABASE_URL: postgresql://mgat:${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}@postgres/mgat
  MGAT_ARTIFACTS_URL: ${MGAT_ARTIFACTS_URL:-/data/artifacts}
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_REGION:
  AWS_ENDPOINT_URL:

x-mgat: &mgat
  build: { context: ., target: service }
  user: "10001"
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment: *storage
  volumes: ["data:/data"]

services:
  postgres:
    image: postgres:18
    user: postgres
    restart: unless-stopped
    environment:
      POSTGRES_USER: mgat
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, mgat]
      interval: 5s
      start_period: 60s

  redis:
    image: redis:8
    user: redis
    restart: unless-stopped
    command:
      - redis-server
      - --requirepass
      - ${REDIS_PASSWORD:?set REDIS_PASSWORD}
      - --save
      - ""
      - --maxmemory
      - 512mb
      - --maxmemory-policy
      - allkeys-lru
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set REDIS_PASSWORD}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s

  migrate:
    <<: *mgat
    command: [migrate]
    restart: "no"
    depends_on:
      postgres: { condition: service_healthy }

  trainer:
    <<: *mgat
    build: { context: ., target: trainer }
    command: [schedule, --cron, "${RETRAIN_CRON:-0 3 * * *}"]
    depends_on:
      migrate: { condition: service_completed_successfully }
    healthcheck:
      test: [CMD-SHELL, find /data/trainer.alive -mmin -1 | grep -q .]
      interval: 30s
      start_period: 60s

  service:
    <<: *mgat
    command: [serve, --host, 0.0.0.0, --workers, "${WORKERS:-1}"]
    environment:
      <<: *storage
      MGAT_REDIS_URL: redis://:${REDIS_PASSWORD:?set REDIS_PASSWORD}@redis
      MGAT_API_KEY: ${MGAT_API_KEY:?set MGAT_API_KEY}
      MGAT_ADMIN_KEY: ${MGAT_ADMIN_KEY:?set MGAT_ADMIN_KEY}
    ports: ["${LISTEN:-127.0.0.1:8000}:8000"]
    stop_grace_period: 30s
    depends_on:
      migrate: { condition: service_completed_successfully }
      redis: { condition: service_healthy }
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health/ready')"]
      interval: 10s
      start_period: 120s

volumes:
  data:
  postgres:
