# 24 Cortex-A53 cores with 4 GB of memory. 1.9 has no aarch64 wheel and is planned as a source build;
# the newest release has one, and runs on this core.
tensorflow: [1.9, latest]
platform: linux-aarch64
python: [3.6, 3.12]
cuda: none
exclude:
  - {tensorflow: 1.9, python: 3.12}
  - {tensorflow: latest, python: 3.6}
