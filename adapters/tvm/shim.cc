// The three TVM classes that only C++ can derive from, each forwarding to the Rust adapter.
//
// It names no library: TVM's and Maar's are global by the time it is loaded. So one build serves
// every TVM whose classes have this layout. It registers itself as it loads.

#include <tvm/ffi/container/array.h>
#include <tvm/ffi/container/map.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/extra/module.h>
#include <tvm/ffi/function.h>
#include <tvm/runtime/device_api.h>
// timer.h needs nothing of tensor.h, which in the 0.25 wheel includes a file that it lacks.
#define TVM_RUNTIME_TENSOR_H_
#include <tvm/runtime/timer.h>

#include <cstdint>
#include <cstdio>
#include <sstream>
#include <string>

// `Tvm` in src/ffi.rs.
struct MaarTvmFunctions {
  decltype(TVMFFIErrorSetRaisedFromCStr)* raise;
  decltype(TVMFFIStringFromByteArray)* new_string;
  decltype(TVMFFIBytesFromByteArray)* new_bytes;
  decltype(TVMFFIEnvGetStream)* current_stream;
};

// `Calls` in src/calls.rs. An entry that returns nonzero has raised a TVM error.
struct MaarTvmCalls {
  void (*connect)(MaarTvmFunctions);
  int (*wants_cuda)(bool* answer);
  int (*set_device)(DLDevice device);
  int (*attribute)(DLDevice device, int kind, tvm::ffi::Any* value);
  int (*target_property)(DLDevice device, const char* name, tvm::ffi::Any* value);
  int (*allocate)(DLDevice device, size_t bytes, void** data);
  void (*free)(DLDevice device, void* data);
  int (*copy)(DLDeviceType api, const DLTensor* from, const DLTensor* to, size_t bytes);
  int (*sync)(DLDevice device);
  int (*mark)(DLDevice device, uint64_t* mark);
  int (*mark_time)(DLDevice device, uint64_t mark, uint64_t* time_ns);
  int (*compile)(TVMFFIByteArray request, tvm::ffi::Any* vulkan_module);
  int (*cuda_source)(TVMFFIByteArray module, tvm::ffi::Any* source);
  int (*load_module)(DLDeviceType api, TVMFFIByteArray bytes, void** module);
  int (*module_text)(void* module, tvm::ffi::Any* text);
  void (*drop_module)(void* module);
  int (*get_function)(void* module, TVMFFIByteArray name, void** function);
  TVMFFISafeCallType launch;
  void (*drop_function)(void* function);
};

extern "C" const MaarTvmCalls* maar_private_tvm_calls();

namespace {

using namespace tvm::ffi;
using tvm::Device;
using Sources = Map<String, String>;

const MaarTvmCalls* maar;

void Check(int status) { TVM_FFI_CHECK_SAFE_CALL(status); }

// The inherited streams and workspaces are right as they are: a device has one ordered queue, and
// every allocation comes from its pool.
class Api final : public tvm::runtime::DeviceAPI {
 public:
  explicit Api(DLDeviceType type) : type_(type) {}
  void SetDevice(Device dev) final { Check(maar->set_device(Own(dev))); }
  void GetAttr(Device dev, tvm::runtime::DeviceAttrKind kind, Any* value) final {
    *value = nullptr;
    Check(maar->attribute(Own(dev), kind, value));
  }
  void GetTargetProperty(Device dev, const std::string& name, Any* value) final {
    *value = nullptr;
    if (type_ != kDLVulkan) return;
    Check(maar->target_property(Own(dev), name.c_str(), value));
    if (name != "mattr" || *value == nullptr) return;
    Array<String> items;
    std::istringstream list(value->cast<std::string>());
    for (std::string item; std::getline(list, item, ',');) items.push_back(item);
    *value = items;
  }
  void* AllocDataSpace(Device dev, size_t bytes, size_t alignment, DLDataType type) final {
    if (IsPinned(dev)) return Get(kCpu)->AllocDataSpace(kCpu, bytes, alignment, type);
    void* data;
    Check(maar->allocate(Own(dev), bytes, &data));
    return data;
  }
  void FreeDataSpace(Device dev, void* data) final {
    IsPinned(dev) ? Get(kCpu)->FreeDataSpace(kCpu, data) : maar->free(Own(dev), data);
  }
  void CopyDataFromTo(DLTensor* from, DLTensor* to, TVMStreamHandle) final {
    size_t bytes = tvm::ffi::GetDataSize(*from);
    if (bytes != tvm::ffi::GetDataSize(*to) || !IsContiguous(*from) || !IsContiguous(*to)) {
      TVM_FFI_THROW(ValueError) << "maar: a copy needs two contiguous tensors of one size";
    }
    Check(maar->copy(type_, from, to, bytes));
  }
  void StreamSync(Device dev, TVMStreamHandle) final { Check(maar->sync(Own(dev))); }
  bool SupportsDevicePointerArithmeticsOnHost() final { return type_ == kDLCUDA; }

 private:
  // No copy goes on after its call, so what TVM asks for as pinned can be ordinary memory.
  static bool IsPinned(Device dev) { return dev.device_type == kDLCUDAHost; }
  static constexpr Device kCpu{kDLCPU, 0};

  Device Own(Device dev) const { return {type_, dev.device_id}; }

  DLDeviceType type_;
};

class Timer final : public tvm::runtime::TimerNode {
 public:
  explicit Timer(Device dev) : device_(dev) {}
  void Start() final { Check(maar->mark(device_, &start_)); }
  void Stop() final { Check(maar->mark(device_, &stop_)); }
  int64_t SyncAndGetElapsedNanos() final {
    uint64_t start_ns, stop_ns;
    Check(maar->mark_time(device_, stop_, &stop_ns));
    Check(maar->mark_time(device_, start_, &start_ns));
    return stop_ns - start_ns;
  }
  TVM_FFI_DECLARE_OBJECT_INFO_FINAL("maar.Timer", Timer, tvm::runtime::TimerNode);

 private:
  Device device_;
  uint64_t start_ = 0, stop_ = 0;
};

class Kernels final : public ModuleObj {
 public:
  Kernels(DLDeviceType type, Bytes bytes, Sources sources)
      : type_(type), bytes_(bytes), sources_(sources) {
    Check(maar->load_module(type, {bytes_.data(), bytes_.size()}, &module_));
  }
  ~Kernels() { maar->drop_module(module_); }
  const char* kind() const final { return type_ == kDLCUDA ? "cuda" : "vulkan"; }
  int GetPropertyMask() const final { return Module::kBinarySerializable | Module::kRunnable; }
  Bytes SaveToBytes() const final { return bytes_; }
  String InspectSource(const String& format) const final {
    const bool is_cuda = type_ == kDLCUDA;
    if (auto kept = sources_.Get(format.empty() ? is_cuda ? "cuda" : "spv" : format)) return *kept;
    if (!format.empty() && format != (is_cuda ? "ptx" : "spv")) return "";
    Any text;
    Check(maar->module_text(module_, &text));
    return text.cast<String>();
  }
  Optional<Function> GetFunction(const String& name) final {
    void* function;
    Check(maar->get_function(module_, {name.data(), name.size()}, &function));
    if (function == nullptr) return std::nullopt;
    return Function::FromExternC(function, maar->launch, maar->drop_function);
  }

 private:
  DLDeviceType type_;
  Bytes bytes_;
  Sources sources_;
  void* module_;
};

Module Load(DLDeviceType type, Bytes bytes, Sources sources = {}) {
  return Module(make_object<Kernels>(type, bytes, sources));
}

// TVM keeps the header of this class private, and gives it no reflection.
struct FunctionInfo : Object {
  String name;
  Array<DLDataType> arg_types;
  Array<String> launch_param_tags;
  Array<Any> arg_extra_tags;
};

// Lays out what a generator made as src/format.rs reads it.
struct Writer {
  std::string bytes;

  template <typename T>
  void Raw(T value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  void Put(DLDataType type) { Raw(type); }
  void Put(const Any& extra_tag) { Raw(extra_tag.cast<int32_t>()); }
  void Put(const String& text) { Put(Bytes(text.data(), text.size())); }
  void Put(const Bytes& data) {
    Raw<uint64_t>(data.size());
    bytes.append(data.data(), data.size());
  }
  void Put(const ObjectRef& function) {
    TVM_FFI_ICHECK_EQ(function->GetTypeKey(), "runtime.FunctionInfo");
    auto* info = static_cast<const FunctionInfo*>(function.get());
    Put(info->name), All(info->arg_types), All(info->launch_param_tags), All(info->arg_extra_tags);
  }
  template <typename T>
  void Put(const std::pair<String, T>& entry) {
    Put(entry.first), Put(entry.second);
  }
  template <typename Items>
  void All(const Items& items) {
    Raw<uint64_t>(items.size());
    for (const auto& item : items) Put(item);
  }
};

template <typename Body>
void Define(const std::string& name, Body body) {
  Function::SetGlobal(name, Function::FromTyped(body), /*override=*/true);
}

// Makes Maar the runtime of one kind of device, unless another is in use.
Api* Serve(DLDeviceType type, const std::string& name, const char* title) {
  // Never destroyed, because static destructors still free tensors.
  Api* api = new Api(type);
  auto other = Function::GetGlobal("device_api." + name);
  Define("device_api." + name, [api]() -> void* { return api; });
  // TVM keeps the first one that it was given.
  if (tvm::runtime::DeviceAPI::Get({type, 0}) != api) {
    Function::SetGlobal("device_api." + name, *other, /*override=*/true);
    TVM_FFI_THROW(RuntimeError) << "maar: TVM is already using its own " << title << " runtime. "
                                << "Call maar.install() before the first use of such a device.";
  }
  Define("runtime.timer." + name, [type](Device dev) {
    return tvm::runtime::Timer(make_object<Timer>(Device{type, dev.device_id}));
  });
  return api;
}

Api* ServeVulkan() {
  Api* api = Serve(kDLVulkan, "vulkan", "Vulkan");
  Define("device_api.vulkan.get_target_property", [api](Device dev, std::string name) {
    Any value;
    api->GetTargetProperty(dev, name, &value);
    return value;
  });
  Define("ffi.Module.load_from_bytes.vulkan", [](Bytes bytes) { return Load(kDLVulkan, bytes); });
  Define("ffi.Module.create.vulkan", [](Map<String, Bytes> programs, String format,
                                        Map<String, ObjectRef> functions, Sources sources) {
    Writer out;
    out.Put(format), out.All(functions), out.All(programs);
    return Load(kDLVulkan, out.bytes, sources);
  });
  Define("maar.compile_vulkan", [](Bytes request) {
    Any module;
    Check(maar->compile({request.data(), request.size()}, &module));
    return Load(kDLVulkan, module.cast<Bytes>());
  });
  return api;
}

// A module that holds source is compiled first, as under TVM's own runtime.
Module LoadCuda(Bytes bytes, Sources sources) {
  Any found;
  Check(maar->cuda_source({bytes.data(), bytes.size()}, &found));
  if (found == nullptr) return Load(kDLCUDA, bytes, sources);
  Bytes source = found.cast<Bytes>();
  sources.Set("cuda", String(source.data(), source.size()));
  // The functions lie between two strings, each after its count: "cuda" and the source.
  Writer out;
  out.Put(String("ptx"));
  out.bytes.append(bytes.data() + 8 + 4, bytes.data() + bytes.size() - source.size() - 8);
  out.Put(Function::GetGlobalRequired("maar.compile_ptx")(sources["cuda"]).cast<Bytes>());
  return Load(kDLCUDA, out.bytes, sources);
}

Api* ServeCuda() {
  Api* api = Serve(kDLCUDA, "cuda", "CUDA");
  Define("device_api.cuda_host", [api]() -> void* { return api; });
  Define("ffi.Module.load_from_bytes.cuda", [](Bytes bytes) { return LoadCuda(bytes, {}); });
  Define("ffi.Module.create.cuda",
         [](Bytes code, String format, Map<String, ObjectRef> functions, Sources sources) {
           Writer out;
           out.Put(format), out.All(functions), out.Put(code);
           return LoadCuda(out.bytes, sources);
         });
  return api;
}

}  // namespace

// Serves what is not yet served. Returns null, or why it failed.
extern "C" TVM_FFI_DLL_EXPORT const char* maar_tvm_register() try {
  maar = maar_private_tvm_calls();
  maar->connect({TVMFFIErrorSetRaisedFromCStr, TVMFFIStringFromByteArray, TVMFFIBytesFromByteArray,
                 TVMFFIEnvGetStream});
  bool wants_cuda;
  Check(maar->wants_cuda(&wants_cuda));
  static Api *vulkan, *cuda;
  if (!vulkan) vulkan = ServeVulkan();
  if (!cuda && wants_cuda) cuda = ServeCuda();
  return nullptr;
} catch (const Error& error) {
  static std::string failure;
  return (failure = error.message()).c_str();
}

// Python calls again, and raises the failure. A program in C++ can only be told.
__attribute__((constructor)) static void RegisterAtLoad() {
  const char* failure = maar_tvm_register();
  if (failure && !Function::GetGlobal("maar.loaded_by_python")) std::fprintf(stderr, "%s\n", failure);
}
