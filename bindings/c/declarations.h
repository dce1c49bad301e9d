/* What the C examples call, for packages that have no C headers. */
#include <stddef.h>
#include <stdint.h>

typedef struct TF_Graph TF_Graph;
typedef struct TF_Operation TF_Operation;
typedef struct TF_OperationDescription TF_OperationDescription;
typedef struct TF_Session TF_Session;
typedef struct TF_SessionOptions TF_SessionOptions;
typedef struct TF_Status TF_Status;
typedef struct TF_Tensor TF_Tensor;
typedef struct { TF_Operation *oper; int index; } TF_Output;
enum { TF_OK = 0, TF_FLOAT = 1 };

const char *TF_Version(void);
TF_Status *TF_NewStatus(void);
int TF_GetCode(const TF_Status *);
const char *TF_Message(const TF_Status *);
TF_Tensor *TF_AllocateTensor(int, const int64_t *, int, size_t);
void *TF_TensorData(const TF_Tensor *);
TF_Graph *TF_NewGraph(void);
TF_OperationDescription *TF_NewOperation(TF_Graph *, const char *, const char *);
void TF_SetAttrType(TF_OperationDescription *, const char *, int);
void TF_AddInput(TF_OperationDescription *, TF_Output);
TF_Operation *TF_FinishOperation(TF_OperationDescription *, TF_Status *);
TF_SessionOptions *TF_NewSessionOptions(void);
TF_Session *TF_NewSession(TF_Graph *, const TF_SessionOptions *, TF_Status *);
void TF_SessionRun(TF_Session *, const void *, const TF_Output *, TF_Tensor *const *, int, const TF_Output *,
                   TF_Tensor **, int, const TF_Operation *const *, int, void *, TF_Status *);
TF_Operation *TF_GraphOperationByName(TF_Graph *, const char *);
TF_Session *TF_LoadSessionFromSavedModel(const TF_SessionOptions *, const void *, const char *, const char *const *, int,
                                         TF_Graph *, void *, TF_Status *);
