# Four TITAN Xp cards on driver 418.87, which runs CUDA 10.1 and older. TensorFlow.jl needs a 1.x release,
# and conda brings that release's CUDA 10.0 along, so the machine's own toolkit does not matter.
tensorflow: 1.13.1
platform: linux-64
python: 3.7
cuda: auto
