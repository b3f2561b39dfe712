// Runs the library of export.py on a Vulkan device, with no Python and no header of Maar's.
// docs/tvm.md has the commands.

#include <tvm/ffi/container/shape.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/module.h>

#include <cstdio>

using namespace tvm::ffi;

int main() {
  // The wheel's runtime/tensor.h includes a header that the wheel lacks, so these go by name.
  Function allocate = Function::GetGlobalRequired("runtime.TVMTensorAllocWithScope");
  Function upload = Function::GetGlobalRequired("runtime.TVMTensorCopyFromBytes");
  Function download = Function::GetGlobalRequired("runtime.TVMTensorCopyToBytes");
  const DLDevice device{kDLVulkan, 0};
  const DLDataType float32{kDLFloat, 32, 1};
  float values[] = {1, 2, 3, 4};

  Module library = Module::LoadFromFile("./double.so");
  Any source = allocate(Shape{4}, float32, device, nullptr);
  Any result = allocate(Shape{4}, float32, device, nullptr);
  upload(source, static_cast<void*>(values), sizeof values);
  library->GetFunction("main").value()(source, result);
  download(result, static_cast<void*>(values), sizeof values);
  std::printf("%g %g %g %g\n", values[0], values[1], values[2], values[3]);
}
