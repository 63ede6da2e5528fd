# docs/containers.md says how to run it, and what of it is tested.
ARG BASE=node:24-bookworm-slim

FROM ${BASE} AS build
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev
WORKDIR /build
COPY package.json package-lock.json ./
COPY scripts scripts
RUN sh scripts/dependencies.sh
COPY tsconfig.json ./
COPY native native
COPY src src
# The build goes on without the addon, but the image must have it.
RUN sh scripts/build.sh && test -f build/native/transport.node
RUN npm prune --omit=dev --ignore-scripts --no-audit --no-fund

FROM ${BASE}
# As process 1, Node would not reap what a password command leaves behind.
RUN apt-get update && apt-get install -y --no-install-recommends tini && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/pgtether
COPY --from=build /build/node_modules node_modules
COPY --from=build /build/build/native build/native
COPY --from=build /build/dist dist
COPY package.json LICENSE ./
COPY scripts/entrypoint.sh bin/pgtether
ENV PATH=/opt/pgtether/bin:$PATH
ENV PGTETHER_HTTP_PORT=9127
# A number, so that Kubernetes can tell that it is not root. The base image calls it node.
USER 1000:1000
EXPOSE 6432 9127
HEALTHCHECK --interval=10s --timeout=5s --start-period=10s \
  CMD ["node", "-e", "fetch(`http://127.0.0.1:${process.env.PGTETHER_HTTP_PORT}/healthz`).then((reply) => process.exit(reply.ok ? 0 : 1))"]
ENTRYPOINT ["tini", "--", "pgtether"]
