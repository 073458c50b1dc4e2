# From the top of a clone: docker build -f examples/docker/Dockerfile -t netjail .
FROM debian:13-slim

RUN apt-get update \
 && apt-get install -y --no-install-recommends python3-nftables libseccomp2 python3-venv ca-certificates curl \
 && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md /usr/src/netjail/
COPY netjail /usr/src/netjail/netjail
COPY policies /usr/src/netjail/policies
RUN python3 -m venv /opt/netjail \
 && /opt/netjail/bin/pip install --no-cache-dir /usr/src/netjail \
 && ln -s /opt/netjail/bin/netjail /usr/local/bin/

# An ordinary user needs no capability. The id is a number so that Kubernetes can check it.
RUN useradd --create-home --uid 1000 agent
USER 1000
WORKDIR /home/agent
ENTRYPOINT ["netjail"]
CMD ["doctor"]
