. "$BINDINGS/common.sh"
activate

if ! pkg-config --exists tensorflow_cc; then
  skipped "releases before 2.12 have no libtensorflow_cc"
  exit
fi
eval "flags=($(pkg-config --cflags --libs tensorflow_cc))"
"$CXX" -std=c++17 -DNDEBUG "$BINDINGS/cpp/example.cc" "${flags[@]}" -o example || failed "the example does not build"
run_on_cpu ./example
ok "links libtensorflow_cc and runs a session"
