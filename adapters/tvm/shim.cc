// The three TVM classes that only C++ can derive from, each forwarding to the Rust adapter.
//
// It links to nothing of TVM's or Maar's: TVM's libraries are global by the time it is loaded, and
// the adapter arrives as a table. So one build serves every TVM whose classes have this layout.

#include <tvm/ffi/container/array.h>
#include <tvm/ffi/container/map.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/module.h>
#include <tvm/ffi/function.h>
#include <tvm/runtime/device_api.h>
// timer.h needs nothing of tensor.h, which in the 0.25 wheel includes a file that it lacks.
#define TVM_RUNTIME_TENSOR_H_
#include <tvm/runtime/timer.h>

#include <cstdint>
#include <string>

// `Calls` in src/calls.rs. An entry that returns nonzero has raised a TVM error.
struct MaarTvmCalls {
  void (*connect)(decltype(TVMFFIErrorSetRaisedFromCStr)*, decltype(TVMFFIStringFromByteArray)*,
                  decltype(TVMFFIBytesFromByteArray)*);
  int (*set_device)(int device);
  int (*attribute)(int device, int kind, tvm::ffi::Any* value);
  int (*target_property)(int device, const char* name, tvm::ffi::Any* value);
  int (*allocate)(int device, size_t bytes, void** buffer);
  void (*free)(int device, void* buffer);
  int (*copy)(const DLTensor* from, const DLTensor* to, size_t bytes);
  int (*sync)(int device);
  int (*mark)(int device, uint64_t* mark);
  int (*mark_time)(int device, uint64_t mark, uint64_t* time_ns);
  int (*translate)(TVMFFIByteArray webgpu_module, tvm::ffi::Any* vulkan_module);
  int (*load_module)(TVMFFIByteArray bytes, void** module);
  void (*drop_module)(void* module);
  int (*get_function)(void* module, TVMFFIByteArray name, void** function);
  TVMFFISafeCallType launch;
  void (*drop_function)(void* function);
};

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
  void SetDevice(Device dev) final { Check(maar->set_device(dev.device_id)); }
  void GetAttr(Device dev, tvm::runtime::DeviceAttrKind kind, Any* value) final {
    *value = nullptr;
    Check(maar->attribute(dev.device_id, kind, value));
  }
  void GetTargetProperty(Device dev, const std::string& name, Any* value) final {
    *value = nullptr;
    Check(maar->target_property(dev.device_id, name.c_str(), value));
  }
  void* AllocDataSpace(Device dev, size_t bytes, size_t, DLDataType) final {
    void* buffer;
    Check(maar->allocate(dev.device_id, bytes, &buffer));
    return buffer;
  }
  void FreeDataSpace(Device dev, void* buffer) final { maar->free(dev.device_id, buffer); }
  void CopyDataFromTo(DLTensor* from, DLTensor* to, TVMStreamHandle) final {
    size_t bytes = tvm::ffi::GetDataSize(*from);
    if (bytes != tvm::ffi::GetDataSize(*to) || !IsContiguous(*from) || !IsContiguous(*to)) {
      TVM_FFI_THROW(ValueError) << "maar: a copy needs two contiguous tensors of one size";
    }
    Check(maar->copy(from, to, bytes));
  }
  void StreamSync(Device dev, TVMStreamHandle) final { Check(maar->sync(dev.device_id)); }
};

class Timer final : public tvm::runtime::TimerNode {
 public:
  explicit Timer(Device dev) : device_(dev.device_id) {}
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
  int device_;
  uint64_t start_ = 0, stop_ = 0;
};

class VulkanModule final : public ModuleObj {
 public:
  VulkanModule(Bytes bytes, Sources sources) : bytes_(bytes), sources_(sources) {
    Check(maar->load_module({bytes_.data(), bytes_.size()}, &module_));
  }
  ~VulkanModule() { maar->drop_module(module_); }
  const char* kind() const final { return "vulkan"; }
  int GetPropertyMask() const final { return Module::kBinarySerializable | Module::kRunnable; }
  Bytes SaveToBytes() const final { return bytes_; }
  String InspectSource(const String& format) const final {
    return sources_.Get(format).value_or(format.empty() ? sources_.Get("spv").value_or("") : "");
  }
  Optional<Function> GetFunction(const String& name) final {
    void* function;
    Check(maar->get_function(module_, {name.data(), name.size()}, &function));
    if (function == nullptr) return std::nullopt;
    return Function::FromExternC(function, maar->launch, maar->drop_function);
  }

 private:
  Bytes bytes_;
  Sources sources_;
  void* module_;
};

Module Load(Bytes bytes, Sources sources) {
  return Module(make_object<VulkanModule>(bytes, sources));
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
void Define(const char* name, Body body) {
  Function::SetGlobal(name, Function::FromTyped(body), /*override=*/true);
}

}  // namespace

// Makes Maar TVM's Vulkan runtime. Returns false, with nothing changed, if another is in use.
extern "C" TVM_FFI_DLL_EXPORT bool maar_tvm_register(const MaarTvmCalls* calls) {
  maar = calls;
  maar->connect(TVMFFIErrorSetRaisedFromCStr, TVMFFIStringFromByteArray, TVMFFIBytesFromByteArray);
  // Never destroyed, because static destructors still free tensors.
  static Api* api = new Api;
  auto other = Function::GetGlobal("device_api.vulkan");
  Define("device_api.vulkan", []() -> void* { return api; });
  // TVM keeps the first one that it was given.
  if (tvm::runtime::DeviceAPI::Get({kDLVulkan, 0}) != api) {
    Function::SetGlobal("device_api.vulkan", *other, /*override=*/true);
    return false;
  }
  Define("device_api.vulkan.get_target_property", [](Device dev, std::string name) {
    Any value;
    api->GetTargetProperty(dev, name, &value);
    return value;
  });
  Define("runtime.timer.vulkan",
         [](Device dev) { return tvm::runtime::Timer(make_object<Timer>(dev)); });
  Define("ffi.Module.load_from_bytes.vulkan", [](Bytes bytes) { return Load(bytes, {}); });
  Define("ffi.Module.create.vulkan", [](Map<String, Bytes> programs, String format,
                                        Map<String, ObjectRef> functions, Sources sources) {
    Writer out;
    out.Put(format), out.All(functions), out.All(programs);
    return Load(out.bytes, sources);
  });
  Define("maar.vulkan_from_webgpu", [](Module webgpu) {
    Bytes bytes = webgpu->SaveToBytes();
    Any vulkan;
    Check(maar->translate({bytes.data(), bytes.size()}, &vulkan));
    String wgsl = webgpu->InspectSource("wgsl");
    return Load(vulkan.cast<Bytes>(), {{"", wgsl}, {"wgsl", wgsl}});
  });
  return true;
}
