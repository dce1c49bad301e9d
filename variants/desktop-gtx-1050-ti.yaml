# A desktop with a GTX 1050 Ti, CUDA 10 and cuDNN 7. The official 2.0 wheel has machine code for this card.
tensorflow: 2.0
platform: linux-64
python: 3.7
cuda: 10.0
cudnn: 7
