# Three replicas of the console, with all that they need, on one computer. See docs/replicas.md.
name: ac-console

services:
  console:
    build: { context: ., dockerfile: Containerfile, target: console }
    command:
      - --self-signed
      - --public-url=http://localhost:8790
      - --trusted-proxy=172.30.79.0/24
      - --database=postgres://console@database/console?sslmode=disable
      - --object-store=s3://console
    environment:
      PGPASSWORD: ${DATABASE_PASSWORD:?}
      AWS_ACCESS_KEY_ID: console
      AWS_SECRET_ACCESS_KEY: ${STORE_PASSWORD:?}
      AWS_ENDPOINT_URL: http://store:9000
      AWS_ALLOW_HTTP: "true"
    deploy: { replicas: 3 }
    depends_on:
      database: { condition: service_healthy }
      store: { condition: service_started }
    restart: unless-stopped
    stop_grace_period: 30s

  database:
    image: postgres:18
    environment:
      POSTGRES_USER: console
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?}
    healthcheck: { test: pg_isready --host 127.0.0.1, interval: 2s }
    volumes: ["database:/var/lib/postgresql"]
    restart: unless-stopped

  store:
    image: minio/minio:RELEASE.2025-01-20T14-49-07Z
    entrypoint: [sh, -c, mkdir -p /data/console && exec minio server /data]
    environment:
      MINIO_ROOT_USER: console
      MINIO_ROOT_PASSWORD: ${STORE_PASSWORD:?}
    volumes: ["store:/data"]
    restart: unless-stopped

  nginx:
    image: nginx:1.28
    configs: [{ source: nginx, target: /etc/nginx/conf.d/default.conf }]
    # Plain HTTP, and so only on loopback.
    ports: ["127.0.0.1:8790:80"]
    depends_on: [console]
    restart: unless-stopped

configs:
  nginx:
    content: |
      resolver 127.0.0.11 valid=2s;
      upstream ac_console {
          zone ac_console 64k;
          server console:8790 resolve max_fails=0;
      }
      server {
          listen 80;
          location / {
              proxy_pass https://ac_console;
              proxy_next_upstream error timeout http_503;
              proxy_connect_timeout 2s;
              proxy_http_version 1.1;
              proxy_set_header Upgrade $$http_upgrade;
              proxy_set_header Connection $$http_connection;
              proxy_set_header X-Forwarded-For $$proxy_add_x_forwarded_for;
              proxy_buffering off;
              proxy_read_timeout 1h;
              client_max_body_size 0;
          }
      }

networks:
  default:
    ipam: { config: [{ subnet: 172.30.79.0/24 }] }

volumes:
  database:
  store:
