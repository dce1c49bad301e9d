#!/bin/bash
set -euo pipefail
"$SYS_PYTHON" -I "$RECIPE_DIR/layout.py"
