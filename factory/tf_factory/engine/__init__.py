"""Build: runs recipes through conda-build."""
