#!/bin/bash
set -euo pipefail
# conda-build offers its own Python. A recipe for rattler-build asks for one.
"${SYS_PYTHON:-python}" -I "$RECIPE_DIR/layout.py"
