# The newest release for every Python, CPU and CUDA.
tensorflow: latest
python: all
cuda: [none, auto]
