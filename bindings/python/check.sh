. "$BINDINGS/common.sh"
python="$PREFIX/bin/python"

# First, since it names the library that is missing.
if [ "$GPU" != none ]; then run_with_gpu "$python" -B "$BINDINGS/python/list_gpu.py"; fi

# shellcheck disable=SC2086 # the names are words
run_on_cpu "$python" -B "$BINDINGS/python/example.py" "$TF_VERSION" $ENTRY_POINTS

run_on_cpu "$python" -B "$BINDINGS/python/programs.py"

if [ -x "$PREFIX/bin/pip" ]; then
  problems=$(run "$python" -m pip check) || failed "pip check: ${problems//$'\n'/ }"
  ok "pip check is clean"
fi

if [ "$GPU" = real ]; then run "$python" -B "$BINDINGS/python/on_gpu.py"; fi
