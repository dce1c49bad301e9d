// An op that doubles its input.
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tf = tensorflow;

class DoubleOp : public tf::OpKernel {
 public:
  using tf::OpKernel::OpKernel;

  void Compute(tf::OpKernelContext* context) override {
    const tf::Tensor& input = context->input(0);
    tf::Tensor* output = nullptr;
    OP_REQUIRES_OK(context, context->allocate_output(0, input.shape(), &output));
    for (int i = 0; i < input.NumElements(); i++) output->flat<float>()(i) = 2 * input.flat<float>()(i);
  }
};

REGISTER_OP("DoubleIt").Input("x: float").Output("y: float");
REGISTER_KERNEL_BUILDER(Name("DoubleIt").Device(tf::DEVICE_CPU), DoubleOp);
