# Finds libtensorflow as TensorFlow.jl does, runs a graph and lists the devices.
using Libdl

const LIBRARY = dlopen(expanduser(ENV["LIBTENSORFLOW"]))
const Handle = Ptr{Cvoid}
const FLOAT = 1

struct Output
    operation::Handle
    index::Cint
end

tf(name) = dlsym(LIBRARY, name)
create(name) = ccall(tf(name), Handle, ())

const STATUS = create(:TF_NewStatus)

function checked(result)
    ccall(tf(:TF_GetCode), Cint, (Handle,), STATUS) == 0 && return result
    error(unsafe_string(ccall(tf(:TF_Message), Cstring, (Handle,), STATUS)))
end

function add_operation(describe, graph, kind, name)
    description = ccall(tf(:TF_NewOperation), Handle, (Handle, Cstring, Cstring), graph, kind, name)
    describe(description)
    Output(checked(ccall(tf(:TF_FinishOperation), Handle, (Handle, Handle), description, STATUS)), 0)
end

data(tensor) = ccall(tf(:TF_TensorData), Ptr{Float32}, (Handle,), tensor)

function main()
    graph = create(:TF_NewGraph)
    x = add_operation(graph, "Placeholder", "x") do description
        ccall(tf(:TF_SetAttrType), Cvoid, (Handle, Cstring, Cint), description, "dtype", FLOAT)
    end
    y = add_operation(graph, "Square", "y") do description
        ccall(tf(:TF_AddInput), Cvoid, (Handle, Output), description, x)
    end
    options = create(:TF_NewSessionOptions)
    session = checked(ccall(tf(:TF_NewSession), Handle, (Handle, Handle, Handle), graph, options, STATUS))

    input = ccall(tf(:TF_AllocateTensor), Handle, (Cint, Handle, Cint, Csize_t), FLOAT, C_NULL, 0, 4)
    unsafe_store!(data(input), 4)
    output = Ref{Handle}(C_NULL)
    checked(ccall(tf(:TF_SessionRun), Cvoid,
        (Handle, Handle, Ref{Output}, Ref{Handle}, Cint, Ref{Output}, Ref{Handle}, Cint, Handle, Cint, Handle, Handle),
        session, C_NULL, x, input, 1, y, output, 1, C_NULL, 0, C_NULL, STATUS))
    unsafe_load(data(output[])) == 16 || error("the graph gave a wrong result")

    devices = checked(ccall(tf(:TF_SessionListDevices), Handle, (Handle, Handle), session, STATUS))
    names = map(1:ccall(tf(:TF_DeviceListCount), Cint, (Handle,), devices)) do number
        unsafe_string(ccall(tf(:TF_DeviceListName), Cstring, (Handle, Cint, Handle), devices, number - 1, STATUS))
    end
    any(name -> occursin("CPU:0", name), names) || error("the devices are $names")
    println("ok: Julia $VERSION runs a graph and lists devices")
end

if haskey(ENV, "GPU_PROBE") # set by `tf-factory verify`
    exit(ccall(dlsym(dlopen(ENV["GPU_PROBE"]), :tf_probe_gpu), Cint, (Cstring,), ENV["LIBTENSORFLOW"]))
end
main()
