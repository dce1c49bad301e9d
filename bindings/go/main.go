// Links libtensorflow as TensorFlow's Go bindings do, starts a session and prints the version.
package main

// #cgo LDFLAGS: -ltensorflow
// #include "tensorflow/c/c_api.h"
import "C"

import (
	"fmt"
	"log"
)

func main() {
	status := C.TF_NewStatus()
	C.TF_NewSession(C.TF_NewGraph(), C.TF_NewSessionOptions(), status)
	if C.TF_GetCode(status) != C.TF_OK {
		log.Fatal(C.GoString(C.TF_Message(status)))
	}
	fmt.Println(C.GoString(C.TF_Version()))
}
