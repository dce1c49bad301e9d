/* Usage: run FOLDER INPUT OUTPUT. Loads a SavedModel and prints its result for 3. */
#include <stdio.h>
#ifndef NO_HEADERS
#include <tensorflow/c/c_api.h>
#endif

int main(int argc, char **argv) {
  TF_Status *status = TF_NewStatus();
  TF_Graph *graph = TF_NewGraph();
  const char *tag = "serve";
  TF_Session *session = TF_LoadSessionFromSavedModel(TF_NewSessionOptions(), NULL, argv[1], &tag, 1, graph, NULL, status);
  if (TF_GetCode(status) != TF_OK) return puts(TF_Message(status)), 1;

  TF_Output x = {TF_GraphOperationByName(graph, argv[2]), 0}, y = {TF_GraphOperationByName(graph, argv[3]), 0};
  TF_Tensor *input = TF_AllocateTensor(TF_FLOAT, NULL, 0, sizeof(float)), *output;
  *(float *)TF_TensorData(input) = 3;
  TF_SessionRun(session, NULL, &x, &input, 1, &y, &output, 1, NULL, 0, NULL, status);
  if (TF_GetCode(status) != TF_OK) return puts(TF_Message(status)), 1;
  printf("%.6f\n", *(float *)TF_TensorData(output));
  return 0;
}
