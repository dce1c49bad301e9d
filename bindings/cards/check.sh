. "$BINDINGS/common.sh"
python="$PREFIX/bin/python"

if [ -n "$SIMULATED_CARDS" ]; then
  mkdir card modules
  "$CC" -shared -fPIC -w "$BINDINGS/cards/card.c" -o "$HOME/card/card.so" || failed "the simulated card does not compile"
  # Empty libraries under the real ones' names lead to it. They are preloaded, since some releases look in lib/ first.
  blas=$(grep -o 'libcublas[^ ]*' <<< "$CUDA_LIBRARIES")
  for name in libcuda.so.1 libnvidia-ml.so.1 "${blas/cublas/cublasLt}" $CUDA_LIBRARIES; do
    "$CC" -shared -nostdlib -Wl,-soname,"$name" -Wl,--no-as-needed "$HOME/card/card.so" -o "card/$name"
  done

  # Another toolkit, in the places where a machine may have one. The environment is not activated.
  mkdir -p other/bin other/nvvm/libdevice
  echo "not bitcode" > other/nvvm/libdevice/libdevice.10.bc
  cat > other/bin/ptxas <<'END'
#!/bin/sh
echo "Cuda compilation tools, release 12.9, V12.9.86"
[ "$1" = --version ] || : > "$HOME/used"
END
  chmod +x other/bin/ptxas

  # shellcheck disable=SC2086 # the cards are words
  (cd modules && run LD_LIBRARY_PATH="$HOME/card" LD_PRELOAD="$(echo ../card/lib*)" \
    PATH="$HOME/other/bin:/usr/bin:/bin" CUDA_HOME="$HOME/other" CORES="$CORES" SIMULATED_KINDS="$SIMULATED_KINDS" \
    SIMULATED_TOOLKIT="$SIMULATED_TOOLKIT" SIMULATED_CUDNN="$SIMULATED_CUDNN" CUDA_VISIBLE_DEVICES=0 \
    "$python" -B "$BINDINGS/cards/load_kernels.py" $SIMULATED_CARDS) || status=$?
  if [ -e used ]; then failed "XLA took the ptxas on PATH, not the environment's"; fi
  if [ -n "${status-}" ]; then exit "$status"; fi
  ok "TensorFlow sets up each simulated card, without activation and beside another toolkit"
fi

# shellcheck disable=SC2086 # the files are words
if [ -n "$MODULES_TO_LAUNCH" ]; then run "$python" -B "$BINDINGS/cards/launch.py" $MODULES_TO_LAUNCH; fi
