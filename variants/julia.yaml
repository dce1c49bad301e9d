# tensorflow-jl, CPU and CUDA. 1.13 exports every function that TensorFlow.jl calls, and has the Python 1.x API that
# its gradients need. 1.13.1 is the release that TensorFlow.jl itself was built against.
tensorflow: 1.13.1
platform: linux-64
python: 3.7
cuda: [none, auto]
