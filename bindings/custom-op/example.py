"""Compiles double.cc with the flags that TensorFlow gives, and runs it. The argument is the C++ compiler."""

import os
import subprocess
import sys

import tensorflow as tf

source = os.path.join(os.path.dirname(os.path.abspath(__file__)), "double.cc")
flags = [*tf.sysconfig.get_compile_flags(), *tf.sysconfig.get_link_flags()]
subprocess.check_call(
    [sys.argv[1], "-std=c++14", "-w", "-DNDEBUG", "-shared", "-fPIC", source, *flags, "-o", "double.so"]
)

doubled = tf.load_op_library(os.path.abspath("double.so")).double_it([1.0, 2.5])
values = doubled.numpy() if tf.executing_eagerly() else tf.Session().run(doubled)
if list(values) != [2, 5]:
    sys.exit(f"failed: the op gave {values}")
print("ok: a custom op compiles from tf.sysconfig's flags and runs")
