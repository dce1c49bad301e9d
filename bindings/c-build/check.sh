. "$BINDINGS/common.sh"
activate

eval "flags=($(pkg-config --cflags --libs tensorflow))"
"$CC" "$BINDINGS/c/example.c" "${C_FLAGS[@]}" "${flags[@]}" -ldl -o example
run_on_cpu ./example "$TF_VERSION"
ok "pkg-config gives a program that runs with an empty environment"

CFLAGS="${C_FLAGS[*]@Q}" cmake -S "$BINDINGS/c-build" -B build -DCMAKE_PREFIX_PATH="$PREFIX"
cmake --build build
cmake --install build --prefix installed
run_on_cpu installed/bin/example "$TF_VERSION"
ok "find_package gives a program that runs with an empty environment"
