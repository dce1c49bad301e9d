"""Build: runs recipes through conda-build, boa or rattler-build."""
