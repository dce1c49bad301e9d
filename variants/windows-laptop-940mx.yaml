# A Windows laptop with a GeForce 940MX, CUDA 8.0 and cuDNN 5.1. From 1.3.0 on, TensorFlow needs cuDNN 6.
tensorflow: 1.2.1
platform: win-64
python: 3.6
cuda: 8.0
cudnn: 5.1
system_cuda: true
