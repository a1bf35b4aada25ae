# The service, with its store on a volume, and a Dask cluster. docs/operations.md has the steps.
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
      SKETCHCORE_STORE: /var/lib/sketchcore
      XDG_STATE_HOME: /var/lib/state
      SKETCHCORE_HOST: 0.0.0.0
      SKETCHCORE_PORT: "8000"
      SKETCHCORE_DATA_ROOT: /data
      SKETCHCORE_SCHEDULER: tcp://scheduler:8786
    ports: ["${SKETCHCORE_PUBLISH:-127.0.0.1:8000}:8000"]
    volumes: [*data, "sketches:/var/lib/sketchcore", "state:/var/lib/state"]
    networks: [outside, cluster]
    stop_grace_period: 40s
    depends_on:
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

networks:
  outside:
  cluster: {internal: true}

volumes:
  sketches:
  state:  # The first token, which the store holds only as a hash.
