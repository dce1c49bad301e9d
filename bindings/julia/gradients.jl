# TensorFlow.jl takes gradients from Python TensorFlow, which PyCall embeds. This embeds $PYTHON in the same way,
# with libtensorflow in the same process: two copies of the library would abort it.
using Libdl

const QUERY = "import sys, sysconfig; print(sys.prefix); print(sysconfig.get_config_var('LDVERSION'))"
home, version = readlines(`$(ENV["PYTHON"]) -c $QUERY`)
ENV["PYTHONHOME"] = home
python = dlopen(joinpath(home, "lib", "libpython$version.so"), RTLD_LAZY | RTLD_DEEPBIND | RTLD_GLOBAL)
dlopen(ENV["LIBTENSORFLOW"])

ccall(dlsym(python, :Py_InitializeEx), Cvoid, (Cint,), 0)
status = ccall(dlsym(python, :PyRun_SimpleString), Cint, (Cstring,), """
import sys
sys.argv = ['julia']
import tensorflow as tf
x = tf.constant(3.0)
assert tf.Session().run(tf.gradients(x * x, x)) == [6]
""")
status == 0 || error("Python TensorFlow gave no gradient")
println("ok: Julia $VERSION takes a gradient from the embedded Python TensorFlow")
