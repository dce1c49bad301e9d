. "$BINDINGS/common.sh"
run_on_cpu "$PREFIX/bin/python" -B "$BINDINGS/addons/check.py" "$CONSUMER"
