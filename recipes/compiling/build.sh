#!/bin/bash
set -euo pipefail
"$SYS_PYTHON" -B -u "$RECIPE_DIR/main.py"
