# Needs two secrets, from the environment or from a .env file beside it: see docs/deployment.md.
x-settings: &settings
  HKD_DATABASE_URL: postgresql://hkd@postgres:5432/hkd
  # Read by the Postgres driver. Outside the URL, a password needs no escaping.
  PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env to a new secret}
  HKD_BROKER_URL: redis://redis:6379/0
  HKD_STORAGE_URL: ${HKD_STORAGE_URL:-file:///var/lib/hkd/storage}
  # With no value, these are passed on only where they are set: an empty one would be used.
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_REGION:
  AWS_ENDPOINT_URL:
  AWS_ALLOW_HTTP:
  HKD_ALLOWED_WEIGHTS: ${HKD_ALLOWED_WEIGHTS:-}
  HKD_WEBHOOK_HOSTS: ${HKD_WEBHOOK_HOSTS:-}
  HKD_IMPORT_ROOTS: ${HKD_IMPORT_ROOTS:-}
  HKD_STUDENTS_BYTES: ${HKD_STUDENTS_BYTES:-}
  HKD_MAX_UPLOAD_BYTES: ${HKD_MAX_UPLOAD_BYTES:-}
  HKD_MAX_UNPACKED_BYTES: ${HKD_MAX_UNPACKED_BYTES:-}
  HKD_MAX_FILES: ${HKD_MAX_FILES:-}
  HKD_MAX_PIXELS: ${HKD_MAX_PIXELS:-}
  HKD_LOG_LEVEL: ${HKD_LOG_LEVEL:-}
  HKD_LOG_FORMAT: ${HKD_LOG_FORMAT:-}

services:
  postgres:
    image: postgres:15-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: hkd
      POSTGRES_DB: hkd
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env to a new secret}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the image's first-run server answers on its socket and then restarts.
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, hkd]
      interval: 5s
      retries: 12

  # Messages only wake workers, so nothing is saved.
  redis:
    image: redis:7-bookworm
    restart: unless-stopped
    command: [redis-server, --save, ""]
    healthcheck:
      test: [CMD, redis-cli, -p, "6379", ping]
      interval: 5s
      retries: 12

  api:
    build:
      context: .
      target: api
    restart: unless-stopped
    command: [hkd, serve, --host, 0.0.0.0, --port, "8000", --no-worker]
    environment:
      <<: *settings
      HKD_API_KEY: ${HKD_API_KEY:?set it in .env to a new secret}
    ports:
      - ${HKD_LISTEN:-127.0.0.1:8000}:8000
    volumes:
      - storage:/var/lib/hkd/storage
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import httpx; httpx.get("http://127.0.0.1:8000/readyz", trust_env=False).raise_for_status()
      interval: 10s
      start_period: 30s

  worker:
    build:
      context: .
      target: worker
    restart: unless-stopped
    # One worker for each GPU that the container has.
    command: [hkd, worker]
    # Reaps the loader processes of a training child that was killed.
    init: true
    # Longer than HKD_STOP_SECONDS, in which a running job saves a checkpoint.
    stop_grace_period: 40s
    # Loader processes pass batches through shared memory, and Docker's default is 64 MB.
    # This is a ceiling for all GPUs together, and takes no memory until it is used.
    shm_size: 64gb
    environment:
      <<: *settings
      HKD_CACHE_BYTES: ${HKD_CACHE_BYTES:-}
      HKD_COPIES_BYTES: ${HKD_COPIES_BYTES:-}
      HF_TOKEN: ${HF_TOKEN:-}
      HF_HUB_OFFLINE: ${HF_HUB_OFFLINE:-0}
    volumes:
      - storage:/var/lib/hkd/storage
      - cache:/var/lib/hkd/home
    depends_on:
      api: {condition: service_healthy}
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - |
          from hkd_store.settings import load_settings
          from hkd_store.store import Store
          store = Store(load_settings())
          store.database.ping()
          store.storage.ping()
      interval: 60s
      start_period: 30s

volumes:
  database:
  storage:
  cache:
