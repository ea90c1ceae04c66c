# From the repository's root: docker build -f deploy/Dockerfile -t constgnn .
FROM python:3.11-slim-bookworm AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PATH=/opt/constgnn/bin:$PATH
# torch's default build brings CUDA. The address of PyTorch's index of CPU builds saves several gigabytes.
ARG TORCH_INDEX=
RUN python -m venv /opt/constgnn \
    && /opt/constgnn/bin/pip install ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} "torch>=2.11"
COPY . /source
RUN pip install /source

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --user-group --home-dir /var/lib/constgnn --shell /usr/sbin/nologin constgnn \
    && install -d -o constgnn -g constgnn /var/lib/constgnn /var/cache/constgnn
COPY --from=build /opt/constgnn /opt/constgnn
# The process writes only to these two folders and to /tmp.
ENV CONSTGNN_HOME=/var/lib/constgnn NUMBA_CACHE_DIR=/var/cache/constgnn
ENV PATH=/opt/constgnn/bin:$PATH PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /var/lib/constgnn
RUN python -c "from constgnn_models.warmup import warm_up; warm_up('cpu')"

EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=10s --start-period=5m \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/readyz')"]
ENTRYPOINT ["constgnn"]
CMD ["serve", "--host", "0.0.0.0"]
