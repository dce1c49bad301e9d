/* Squares a number with the eager API. */
#include <stdio.h>
#include <tensorflow/c/eager/c_api.h>

#define REQUIRE_OK() if (TF_GetCode(status) != TF_OK) return printf("failed: %s\n", TF_Message(status)), 1

int main(void) {
  TF_Status *status = TF_NewStatus();
  TFE_Context *context = TFE_NewContext(TFE_NewContextOptions(), status);
  REQUIRE_OK();
  TF_Tensor *input = TF_AllocateTensor(TF_FLOAT, NULL, 0, sizeof(float));
  *(float *)TF_TensorData(input) = 6;
  TFE_Op *square = TFE_NewOp(context, "Square", status);
  REQUIRE_OK();
  TFE_OpAddInput(square, TFE_NewTensorHandle(input, status), status);
  TFE_OpSetAttrType(square, "T", TF_FLOAT);

  TFE_TensorHandle *output;
  int count = 1;
  TFE_Execute(square, &output, &count, status);
  REQUIRE_OK();
  float result = *(float *)TF_TensorData(TFE_TensorHandleResolve(output, status));
  printf("6 squared is %g\n", result);
  return result != 36;
}
