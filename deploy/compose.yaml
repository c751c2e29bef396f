# One writer, and replicas that follow it:
#   TREEKILN_API_KEY=... docker compose -f deploy/compose.yaml up --scale replica=3
x-server: &server
  image: treekiln
  build: ..
  read_only: true
  restart: unless-stopped
  stop_grace_period: 30s
  environment:
    TREEKILN_API_KEY: ${TREEKILN_API_KEY:?Set it to a long random key}

services:
  writer:
    <<: *server
    ports: ["8000:8000"]
    volumes: ["models:/data"]
  replica:
    <<: *server
    command: ["serve", "--read-only"]
    depends_on:
      writer: {condition: service_healthy}
    ports: ["8001-8010:8000"]
    volumes: ["models:/data:ro"]

volumes:
  models:
