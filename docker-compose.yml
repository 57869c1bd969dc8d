# docs/deployment.md explains this file. `make .env` writes the two secrets that it needs.
name: onnxfit

x-environment: &environment
  ONNXFIT_DATA_DIR: /data
  ONNXFIT_BROKER_URL: redis://redis:6379/0
  ONNXFIT_DATABASE_URL: postgresql://onnxfit@postgres:5432/onnxfit
  ONNXFIT_LOG_FORMAT: json
  PGPASSWORD: ${POSTGRES_PASSWORD:?run `make .env`, or set it}

x-logging: &logging
  driver: local

x-onnxfit: &onnxfit
  build: &build
    context: .
    dockerfile: docker/Dockerfile
  env_file:
    - path: onnxfit.env
      required: false
  volumes:
    - data:/data
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: *logging

x-worker: &worker
  <<: *onnxfit
  command: [onnxfit, worker]
  environment: &worker-environment
    <<: *environment
    ONNXFIT_HEARTBEAT_FILE: /tmp/heartbeat
  healthcheck:
    test: [CMD, sh, -c, 'find "$$ONNXFIT_HEARTBEAT_FILE" -mmin -1 | grep -q .']
    interval: 15s
    start_period: 60s
  stop_grace_period: 90s  # time to save a checkpoint

x-gpu-worker: &gpu-worker
  <<: *worker
  environment:
    <<: *worker-environment
    ONNXFIT_DEVICE: cuda
    # On a card that the runtime has no code for, the driver compiles it. Each new container would do so again.
    CUDA_CACHE_PATH: /data/cuda-cache
    CUDA_CACHE_MAXSIZE: 4294967296
  deploy:
    replicas: ${ONNXFIT_GPUS:-1}
    resources:
      reservations:
        devices:
          - {driver: nvidia, count: all, capabilities: [gpu]}

services:
  api:
    <<: *onnxfit
    command: [onnxfit, api]
    environment:
      <<: *environment
      ONNXFIT_HOST: 0.0.0.0
      ONNXFIT_PORT: 8000
      ONNXFIT_API_KEYS: ${ONNXFIT_API_KEYS:?run `make .env`, or set it}
      ONNXFIT_WEBHOOK_URL: ${ONNXFIT_WEBHOOK_URL:-}
      ONNXFIT_WEBHOOK_SECRET: ${ONNXFIT_WEBHOOK_SECRET:-}
    ports:
      - ${ONNXFIT_PUBLISH:-127.0.0.1:8000}:8000
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import http.client as h; c = h.HTTPConnection("127.0.0.1:8000"); c.request("GET", "/readyz"); exit(c.getresponse().status != 200)
      interval: 15s
      start_period: 60s

  worker: *worker

  worker-gpu:
    <<: *gpu-worker
    profiles: [gpu]
    build:
      <<: *build
      args: {RUNTIME: ondevice-gpu}

  worker-cuda13:
    <<: *gpu-worker
    profiles: [cuda13]
    build:
      <<: *build
      args: {RUNTIME: gpu}

  redis:
    image: redis:7.4.5-bookworm
    # It keeps nothing: the database knows every waiting job.
    command: [redis-server, --port, "6379", --save, "", --appendonly, "no"]
    user: redis
    tmpfs: [/data]
    healthcheck:
      test: [CMD, redis-cli, -p, "6379", ping]
      interval: 5s
    restart: unless-stopped
    logging: *logging

  postgres:
    image: postgres:15.14-bookworm
    user: postgres
    environment:
      POSTGRES_USER: onnxfit
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run `make .env`, or set it}
    volumes:
      - records:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, onnxfit]
      interval: 5s
      start_period: 30s
    restart: unless-stopped
    logging: *logging

volumes:
  data:
  records:
