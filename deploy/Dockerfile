# From the root of the repository: docker build -f deploy/Dockerfile -t gputop:local .
FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml hatch_build.py README.md ./
COPY collector collector
COPY tui tui
RUN python -m venv /opt/gputop && /opt/gputop/bin/pip install --no-cache-dir .

FROM python:3.12-slim
COPY --from=build /opt/gputop /opt/gputop
# NVIDIA's container runtime brings the host's NVML, so the image needs no CUDA.
ENV PATH=/opt/gputop/bin:$PATH NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=utility
EXPOSE 9400
ENTRYPOINT ["gputop"]
CMD ["serve", "--private", "--keep", "0", "--prometheus", ":9400"]
