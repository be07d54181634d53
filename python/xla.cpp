// Calls from XLA's compiled programs. They come on XLA's threads, and never take the GIL.
#include <deque>

#include "ir/support/critical_section.h"
#include "ir/support/scalar.h"
#include "python/bindings.h"
#include "python/call.h"
#include "python/xla_abi.h"
#include "targets/runtime/driver.h"

namespace lanewise::python {
namespace {

/// A kernel, and for each of its arguments the number that it had while JAX traced, if any.
struct TracedCall {
  Kernel kernel;
  std::vector<std::optional<Number>> numbers;
};

/// XLA does not say when a program is dropped, so its calls are kept until the process ends.
class TracedCalls {
 public:
  static TracedCalls& all() {
    static auto* calls = new TracedCalls;
    return *calls;
  }
  size_t add(TracedCall call) {
    const ir::CriticalLock lock(mutex_);
    calls_.push_back(std::move(call));
    return calls_.size() - 1;
  }
  const TracedCall& at(size_t number) {
    const ir::CriticalLock lock(mutex_);
    return calls_.at(number);
  }

 private:
  std::mutex mutex_;
  std::deque<TracedCall> calls_;
};

CallArgument read_number(const ArrayView& array, const Stream& stream) {
  uint64_t bits = 0;
  runtime::driver_for(array.device, stream)
      .copy_out(&bits, array.data, size_of(array.dtype), stream.handle());
  const ir::Scalar value = ir::read_scalar(array.dtype, &bits);
  if (is_float(array.dtype)) return value.real;
  if (array.dtype == bool_) return value.integer != 0;
  return array.dtype == u64 ? CallArgument(bits) : CallArgument(value.integer);
}

void run(const xla::CallFrame& frame, Device device, const Stream& stream) {
  const auto& [kernel, numbers] =
      TracedCalls::all().at(*static_cast<const int64_t*>(frame.attributes.values[0]->value));
  const xla::Buffer **operand = frame.operands.buffers, **result = frame.results.buffers;
  std::vector<CallArgument> arguments;
  for (const ArgumentInfo& expected : kernel.arguments()) {
    if (const std::optional<Number>& number = numbers[arguments.size()]) {
      arguments.push_back(to_argument(*number));
      continue;
    }
    const xla::Buffer& buffer = **(expected.role == ArgumentInfo::Role::output ? result++ : operand++);
    const ArrayView array =
        view(buffer.data, expected.dtype, {buffer.shape, buffer.shape + buffer.rank}, device);
    arguments.push_back(expected.role == ArgumentInfo::Role::scalar ? read_number(array, stream) : array);
  }
  kernel.call(arguments, stream);
}

template <DeviceKind kind>
xla::Error* handle(xla::CallFrame* frame) {
  if (frame->extensions != nullptr && frame->extensions->type == xla::metadata_extension) {
    xla::Metadata& metadata = *reinterpret_cast<xla::MetadataRequest*>(frame->extensions)->metadata;
    metadata.version = {sizeof(xla::Version), nullptr, xla::major_version, xla::minor_version};
    metadata.traits = 0;
    return nullptr;
  }
  if (frame->stage != xla::execute_stage) return nullptr;
  xla::StreamRequest request = {.context = frame->context};
  if (xla::Error* error = kind == DeviceKind::host ? nullptr : frame->api->get_stream(&request)) return error;
  try {
    run(*frame, current_device(kind), Stream(request.stream));  // XLA has made its device the current one
    return nullptr;
  } catch (const std::exception& error) {
    xla::NewError failure = {.message = error.what()};
    return frame->api->create_error(&failure);
  }
}

}  // namespace

void bind_xla(py::module_& module) {
  module.def("_xla_handlers", [] {
    const auto capsule = [](decltype(&handle<DeviceKind::host>) handler) {
      void* address = reinterpret_cast<void*>(handler);
      return py::capsule(address);
    };
    return py::dict("cpu"_a = capsule(handle<DeviceKind::host>), "CUDA"_a = capsule(handle<DeviceKind::cuda>),
                    "ROCM"_a = capsule(handle<DeviceKind::rocm>));
  });
  module.def("_keep_for_xla", [](const Kernel& kernel, const py::tuple& values) {
    TracedCall call = {kernel};
    for (const py::handle value : values) call.numbers.push_back(to_number(value));
    return TracedCalls::all().add(std::move(call));
  });
}

}  // namespace lanewise::python
