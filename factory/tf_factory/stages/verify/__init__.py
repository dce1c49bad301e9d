"""Verify: checks built packages, then installs them and uses them as each consumer would."""
