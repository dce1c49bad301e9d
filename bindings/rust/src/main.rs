//! Starts a session, which takes both of the libraries behind libtensorflow, and prints the version.
use std::ffi::{c_char, c_int, c_void, CStr};

extern "C" {
    fn TF_Version() -> *const c_char;
    fn TF_NewStatus() -> *mut c_void;
    fn TF_GetCode(status: *mut c_void) -> c_int;
    fn TF_NewGraph() -> *mut c_void;
    fn TF_NewSessionOptions() -> *mut c_void;
    fn TF_NewSession(graph: *mut c_void, options: *mut c_void, status: *mut c_void) -> *mut c_void;
}

fn main() {
    unsafe {
        let status = TF_NewStatus();
        let session = TF_NewSession(TF_NewGraph(), TF_NewSessionOptions(), status);
        assert!(!session.is_null() && TF_GetCode(status) == 0);
        println!("{}", CStr::from_ptr(TF_Version()).to_string_lossy());
    }
}
