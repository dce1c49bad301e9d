. "$BINDINGS/common.sh"
run_on_cpu PATH="$PATH" "$PREFIX/bin/python" -B "$BINDINGS/custom-op/example.py" "$CXX"
