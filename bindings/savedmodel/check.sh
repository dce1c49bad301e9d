. "$BINDINGS/common.sh"

exported=$(run_on_cpu "$PREFIX/bin/python" -B "$BINDINGS/savedmodel/export.py" model | tail -n 1)
read -r input output expected <<<"$exported"
"$CC" "$BINDINGS/savedmodel/run.c" "${C_FLAGS[@]}" -I"$PREFIX/include" -L"$PREFIX/lib" -Wl,-rpath,"$PREFIX/lib" \
  "${LIBRARIES[@]}" -o run-model
actual=$(run_on_cpu ./run-model model "$input" "$output") || failed "C cannot run the model: $actual"
[ "$actual" = "$expected" ] || failed "C gives $actual where Python gives $expected"
ok "a SavedModel from Python gives the same result in C"
