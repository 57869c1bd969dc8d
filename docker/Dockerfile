# One image for the API and the workers. RUNTIME is the extra that chooses ONNX Runtime; by default, the
# one for this architecture's CPU. `ondevice-gpu` installs only on Python 3.11.
# The GPU extras bring CUDA's libraries as wheels, so the host needs only NVIDIA's driver and container toolkit.
FROM python:3.11.13-slim-bookworm AS build
ARG RUNTIME
WORKDIR /source
COPY pyproject.toml README.md requirements/constraints.txt docker/extra.sh ./
COPY app app
COPY onnxfit onnxfit
COPY workers workers
RUN python -m venv /opt/onnxfit \
 && /opt/onnxfit/bin/pip install --no-cache-dir --constraint constraints.txt ".[${RUNTIME:-$(sh extra.sh)}]"

FROM python:3.11.13-slim-bookworm
# A job on the CPU compiles its loops for the processor that it finds.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --create-home onnxfit && install -d -o onnxfit -g onnxfit /data
COPY --from=build /opt/onnxfit /opt/onnxfit
ENV PATH=/opt/onnxfit/bin:$PATH ONNXFIT_DATA_DIR=/data NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001
WORKDIR /home/onnxfit
EXPOSE 8000
CMD ["onnxfit", "serve", "--host", "0.0.0.0"]
