# The service, a Dask cluster and an S3 store. docs/cluster.md has the steps.
# Only the API is published: whoever reaches a Dask port can run code.
name: sketchcore

x-sketchcore: &sketchcore
  build:
    context: .
    dockerfile: deploy/Dockerfile
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-data: &data
  type: bind
  source: ${SKETCHCORE_DATA:-./data}
  target: /data
  read_only: true

x-keys: &keys
  AWS_ACCESS_KEY_ID: ${SKETCHCORE_S3_KEY:?copy deploy/env.example to .env and fill it in}
  AWS_SECRET_ACCESS_KEY: ${SKETCHCORE_S3_SECRET:?copy deploy/env.example to .env and fill it in}

x-health: &health
  interval: 5s
  timeout: 5s
  retries: 5
  start_period: 60s

services:
  api:
    <<: *sketchcore
    command: [sketchcore, serve]
    environment:
      <<: *keys
      AWS_ENDPOINT_URL: http://s3:8333
      AWS_ALLOW_HTTP: "true"
      AWS_REGION: us-east-1
      SKETCHCORE_STORE: s3://sketchcore/store
      SKETCHCORE_HOST: 0.0.0.0
      SKETCHCORE_PORT: "8000"
      SKETCHCORE_DATA_ROOT: /data
      SKETCHCORE_SCHEDULER: tcp://scheduler:8786
    ports: ["${SKETCHCORE_PUBLISH:-127.0.0.1:8000}:8000"]
    volumes: [*data]
    networks: [outside, cluster, storage]
    stop_grace_period: 40s
    depends_on:
      s3: {condition: service_healthy}
      scheduler: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, python, -c, &fetch "import sys, urllib.request as r; r.urlopen(sys.argv[1])",
             "http://127.0.0.1:8000/healthz"]

  scheduler:
    <<: *sketchcore
    command: [dask, scheduler, --host, "tcp://scheduler:8786", --no-dashboard,
              --dashboard-address, "127.0.0.1:8787"]
    networks: [cluster]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, *fetch, "http://127.0.0.1:8787/health"]

  worker:
    <<: *sketchcore
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --no-dashboard,
              --dashboard-address, "127.0.0.1:8788"]
    volumes: [*data]
    networks: [cluster]
    deploy:
      replicas: ${SKETCHCORE_WORKERS:-2}
    depends_on:
      scheduler: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, python, -c, *fetch, "http://127.0.0.1:8788/health"]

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
    environment: *keys
    volumes: ["store:/var/lib/store"]
    networks: [storage]
    restart: unless-stopped
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/status"]

networks:
  outside:
  cluster: {internal: true}
  storage: {internal: true}

volumes:
  store:
