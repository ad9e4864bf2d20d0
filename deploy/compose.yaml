# Needs APP_DIR, POSTGRES_PASSWORD and RETINUE_SECRET_KEY: see docs/deployment.md.
name: retinue

x-retinue: &retinue
  build: {context: .., dockerfile: deploy/Dockerfile}  # The image has the health check, and a user who is not root.
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes: ["${APP_DIR:?the absolute path of the folder that holds retinue.yaml}:/app:ro"]
  env_file: [{path: "${APP_DIR}/.env", required: false}]  # Such as the keys of model providers.
  environment:
    RETINUE_DB: postgresql://retinue@postgres/retinue
    RETINUE_DB_MIGRATE: "off"
    PGPASSWORD: ${POSTGRES_PASSWORD:?a password for the database}
    RETINUE_SECRET_KEY: ${RETINUE_SECRET_KEY:?32 random characters or more}
  depends_on:
    migrate: {condition: service_completed_successfully}

services:
  postgres:
    image: pgvector/pgvector:pg17
    user: postgres
    restart: unless-stopped
    stop_grace_period: 60s
    shm_size: 256mb
    command: [postgres, -c, max_connections=200]
    environment:
      POSTGRES_USER: retinue
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?a password for the database}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that sets up a new database listens only on its socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=retinue]
      interval: 2s
      retries: 30

  migrate:
    <<: *retinue
    command: [db, migrate]
    restart: "no"
    healthcheck: {disable: true}
    depends_on:
      postgres: {condition: service_healthy}

  server:
    <<: *retinue
    command: [serve, --no-worker, --host, 0.0.0.0]
    ports: ["127.0.0.1::8000"]  # Each gets a free port. Put a proxy with TLS in front of them.
    deploy: {replicas: 2}

  worker:
    <<: *retinue
    command: [worker, --host, 0.0.0.0, --port, "8000"]
    deploy: {replicas: 3}

volumes:
  postgres:
