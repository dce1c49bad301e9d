. "$BINDINGS/common.sh"

compile() {
  "$CC" "$BINDINGS/c/$1.c" "${C_FLAGS[@]}" -I"$PREFIX/include" -L"$PREFIX/lib" -Wl,-rpath,"$PREFIX/lib" \
    "${LIBRARIES[@]}" -ldl -o "$1" || failed "$1.c does not compile and link with -ltensorflow"
}

compile example
run_on_cpu ./example "$TF_VERSION"
ok "links with ${LIBRARIES[*]} and runs a graph${EMULATOR:+ on an emulated $QEMU_CPU}"

if [ -f "$PREFIX/include/tensorflow/c/eager/c_api.h" ]; then
  compile eager
  run_on_cpu ./eager
  ok "the eager API works"
elif ! has_c_headers; then
  skipped "the package has no C headers, so the example declares what it calls"
fi

if [ "$GPU" != none ]; then run_with_gpu ./example; fi
