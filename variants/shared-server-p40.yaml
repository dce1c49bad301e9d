# A shared server with a Tesla P40, whose CUDA 8.0 and cuDNN 5 may not change. Needs no root.
tensorflow: 1.2.1
platform: linux-64
python: 3.6
cuda: 8.0
cudnn: 5
system_cuda: true
