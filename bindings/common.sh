# Sourced by each check.sh. README.md describes the variables.
set -euo pipefail

ok() { echo "ok: $*"; }
skipped() { echo "skipped: $*"; }
failed() { echo "failed: $*"; exit 1; }

# An exported tarball takes libstdc++ from the machine. For our linker and the emulator, the compiler's own stands in.
is_tarball() { [ ! -d "$PREFIX/conda-meta" ]; }
MACHINE_RUNTIME=
if is_tarball; then MACHINE_RUNTIME=$(dirname "$("$CC" -print-file-name=libstdc++.so.6)"); fi

# Runs a program with nothing in its environment that could help it find a library.
# Leading NAME=VALUE arguments are added to that environment.
run() {
  local variables=(HOME="$HOME" TMPDIR="$HOME" LC_ALL=C.UTF-8)
  if [ "$GPU" = simulated ]; then
    # The oldest GPU builds link the driver, so they need one even to run on the CPU.
    variables+=(LD_LIBRARY_PATH="$HOME/driver${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}")
  elif [ -n "${LD_LIBRARY_PATH-}" ]; then
    variables+=(LD_LIBRARY_PATH="$LD_LIBRARY_PATH")
  fi
  if [ -n "${CUDA_VISIBLE_DEVICES+set}" ]; then variables+=(CUDA_VISIBLE_DEVICES="$CUDA_VISIBLE_DEVICES"); fi
  while [[ $1 =~ ^[A-Z_]+= ]]; do
    variables+=("$1")
    shift
  done
  if [ -n "$EMULATOR" ]; then
    set -- "$EMULATOR" -cpu "$QEMU_CPU" -L "$QEMU_LD_PREFIX" ${MACHINE_RUNTIME:+-E "LD_LIBRARY_PATH=$MACHINE_RUNTIME"} "$@"
  fi
  env -i "${variables[@]}" "$@"
}

run_on_cpu() { run CUDA_VISIBLE_DEVICES= "$@"; }

# For a program that calls tf_probe_gpu() in $GPU_PROBE.
run_with_gpu() {
  run GPU="$GPU" GPU_PROBE="$HOME/libprobe.so" PROBE_PREFIX="$PREFIX" PROBE_LIBRARIES="$CUDA_LIBRARIES" \
    PROBE_SYSTEM_CUDA="$SYSTEM_CUDA" "$@"
}

# Sets the variables that `conda activate` would.
activate() {
  export CONDA_PREFIX="$PREFIX"
  for script in "$PREFIX"/etc/conda/activate.d/{libtensorflow,tensorflow-*}.sh; do
    # shellcheck source=/dev/null
    if [ -f "$script" ]; then . "$script"; fi
  done
}

has_c_headers() { [ -f "$PREFIX/include/tensorflow/c/c_api.h" ]; }

# Flags for compiling c/example.c. The linker looks for the driver too, since the oldest GPU builds link it.
C_FLAGS=(-Wl,-rpath-link,"$HOME/driver")
if is_tarball; then C_FLAGS+=(-Wl,-rpath-link,"$PREFIX/lib:$MACHINE_RUNTIME"); fi
read -ra LIBRARIES < <(sed -n 's/^Libs:.* -ltensorflow\b/-ltensorflow/p' "$PREFIX/lib/pkgconfig/tensorflow.pc" 2>/dev/null) || true
if ! has_c_headers; then C_FLAGS+=(-include "$BINDINGS/c/declarations.h" -DNO_HEADERS); fi
