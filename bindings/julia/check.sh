. "$BINDINGS/common.sh"
activate
# An exported tarball has no activation, so its users set this themselves.
if is_tarball; then LIBTENSORFLOW="$PREFIX/lib/libtensorflow.so"; fi

IFS=: read -ra prefixes <<<"$TOOLS"
for prefix in "${prefixes[@]}"; do
  julia=("$prefix/bin/julia" --compile=min)
  run_on_cpu LIBTENSORFLOW="$LIBTENSORFLOW" "${julia[@]}" "$BINDINGS/julia/example.jl"
  if [ "$GPU" != none ]; then run_with_gpu LIBTENSORFLOW="$LIBTENSORFLOW" "${julia[@]}" "$BINDINGS/julia/example.jl"; fi
done

# From here on Julia is the old one, and nothing is activated.
julia=("${prefixes[0]}/bin/julia" --compile=min)
run "${julia[@]}" "$PREFIX/share/libtensorflow/setup.jl"
run_on_cpu "${julia[@]}" "$BINDINGS/julia/example.jl" >/dev/null
ok "setup.jl makes a Julia that was started without activation find the library"
if [ -n "${PYTHON-}" ]; then run_on_cpu "${julia[@]}" "$BINDINGS/julia/gradients.jl"; fi
