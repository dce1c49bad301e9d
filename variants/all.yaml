# The newest patch of every supported release. Choose among the cells with --only; all of them are terabytes of work.
tensorflow: all
platform: all
python: all
cuda: [none, auto]
