# Keeps the store in SeaweedFS, through S3. Use it after docker-compose.yml.
# SeaweedFS does not sync a write before it answers, so a power cut can lose acknowledged
# contributions, and retracted sums stay on its disk until it vacuums. See docs/operations.md.

x-keys: &keys
  AWS_ACCESS_KEY_ID: ${SKETCHCORE_S3_KEY:?copy deploy/env.example to .env and fill it in}
  AWS_SECRET_ACCESS_KEY: ${SKETCHCORE_S3_SECRET:?copy deploy/env.example to .env and fill it in}

services:
  api:
    environment:
      <<: *keys
      AWS_ENDPOINT_URL: http://s3:8333
      AWS_ALLOW_HTTP: "true"
      AWS_REGION: us-east-1
      SKETCHCORE_STORE: s3://sketchcore/store
    networks: [storage]
    depends_on:
      s3: {condition: service_healthy}

  s3:
    image: chrislusf/seaweedfs:4.18
    entrypoint: [weed]
    command:
      - server
      - -dir=/var/lib/store
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port=8333
      - -s3.port.grpc=18333
      - -s3.port.iceberg=0
      # The parts behind the S3 gateway ask for no key, so they stay on loopback.
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.port=9333
      - -master.port.grpc=19333
      - -volume.port=8080
      - -volume.port.grpc=18080
      - -filer.port=8888
      - -filer.port.grpc=18888
      - -master.telemetry=false
      - -master.raftHashicorp
      - -master.electionTimeout=1s
      - -master.volumeSizeLimitMB=256
      - -volume.max=0
    environment:
      <<: *keys
      # The image puts its index in an anonymous volume, which `docker compose down` leaves behind.
      WEED_LEVELDB2_DIR: /var/lib/store/filerldb2
    volumes: ["store:/var/lib/store"]
    networks: [storage]
    restart: unless-stopped
    healthcheck:
      interval: 5s
      timeout: 5s
      retries: 5
      start_period: 60s
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/status"]

networks:
  storage: {internal: true}

volumes:
  store:
