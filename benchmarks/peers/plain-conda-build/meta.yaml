package:
  name: tensorflow
  version: "1"

build:
  script_env:
    - WHEEL
  script: if [ -n "${WHEEL-}" ]; then "$PYTHON" -m pip install --no-deps --no-index "$WHEEL"; fi

requirements:
  host:
    - python {{ environ["PYTHON_VERSION"] }}.*
    - pip
  run:
    - python
