tensorflow: [1.13, 2.22]
platform: linux-64
python: all
cuda: none
