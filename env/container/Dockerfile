# Riata for one node, with CUDA 12 and conda-forge's Open MPI. In the checkout's root:
#   docker build -f env/container/Dockerfile -t riata .
#   apptainer build riata.sif docker-daemon://riata:latest
FROM debian:12-slim

# mpirun looks for ssh even when it starts no other host.
RUN apt-get update \
  && apt-get install --yes --no-install-recommends ca-certificates curl openssh-client \
  && rm -rf /var/lib/apt/lists

# Add --cpu for an image without CUDA.
ARG INSTALL_FLAGS=""
RUN --mount=type=bind,target=/source \
  RIATA_CACHE=/tmp/riata RIATA_BUILD_JOBS=4 \
  /source/env/install --site slurm --prefix /opt/riata $INSTALL_FLAGS \
  && rm -rf /tmp/riata

# Managed services mount the host's driver in /usr/local/nvidia.
ENV RIATA_ROOT=/opt/riata \
  PATH=/opt/riata/bin:/usr/local/nvidia/bin:$PATH \
  LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
  NVIDIA_VISIBLE_DEVICES=all \
  NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENTRYPOINT ["/opt/riata/jobs/finetune.sh"]
