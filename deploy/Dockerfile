# From the repository's root: docker build -f deploy/Dockerfile -t retinue .
FROM python:3.11-slim AS build
ARG EXTRAS=cluster,mcp,memory,otel,tools
COPY . /source
RUN python -m venv /opt/retinue && /opt/retinue/bin/pip install --no-cache-dir "/source[${EXTRAS}]"

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home retinue && install -d -o retinue /app /data
COPY --from=build /opt/retinue /opt/retinue
ENV PATH=/opt/retinue/bin:$PATH PYTHONUNBUFFERED=1 RETINUE_DB=/data/retinue.db
USER 10001
# Mount the folder that holds retinue.yaml here, or copy it in a further image.
WORKDIR /app
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=8s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["retinue"]
CMD ["serve", "--host", "0.0.0.0"]
