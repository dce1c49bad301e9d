. "$BINDINGS/common.sh"

if [ -f "$PREFIX/include/tensorflow/c/c_api.h" ]; then
  headers=(-I"$PREFIX/include")
else
  skipped "this release has no C headers, so the example declares what it calls"
  headers=(-include "$BINDINGS/c/declarations.h" -DNO_HEADERS)
fi
"$CC" "$BINDINGS/c/example.c" "${headers[@]}" -L"$PREFIX/lib" -Wl,-rpath,"$PREFIX/lib" -Wl,-rpath-link,"$HOME/driver" \
  -ltensorflow -ldl -o example || failed "the example does not link with -ltensorflow"
run_on_cpu ./example "$TF_VERSION"
ok "links with -ltensorflow and runs a graph${EMULATOR:+ on an emulated $QEMU_CPU}"

if [ "$GPU" != none ]; then run_with_gpu ./example; fi
