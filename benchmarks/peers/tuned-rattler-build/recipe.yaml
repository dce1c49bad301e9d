# The one to beat. It is built with `--package-format conda:6`.
package:
  name: tensorflow
  version: "1"

build:
  script:
    env:
      WHEEL: ${{ env.get("WHEEL") }}
    content: if [ -n "$WHEEL" ]; then uv pip install --compile-bytecode --no-deps --no-index --no-cache --python "$PYTHON" "$WHEEL"; fi
  dynamic_linking:
    binary_relocation: false
  prefix_detection:
    ignore: true
  python:
    skip_pyc_compilation:
      - "**"

requirements:
  build:
    - uv
  host:
    - python ${{ env.get("PYTHON_VERSION") }}.*
  run:
    - python
