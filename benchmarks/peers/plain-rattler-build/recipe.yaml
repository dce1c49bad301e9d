package:
  name: tensorflow
  version: "1"

build:
  script:
    env:
      WHEEL: ${{ env.get("WHEEL") }}
    content: if [ -n "$WHEEL" ]; then "$PYTHON" -m pip install --no-deps --no-index "$WHEEL"; fi

requirements:
  host:
    - python ${{ env.get("PYTHON_VERSION") }}.*
    - pip
  run:
    - python
