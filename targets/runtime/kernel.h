#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "ir/support/error.h"
#include "targets/runtime/call_argument.h"

namespace lanewise {

struct Machine;
struct Report;
namespace ir {
struct Program;
}
namespace runtime {
class KernelState;
struct Contract;
}  // namespace runtime

/// What one launch takes of the GPU. A figure that nothing present can tell is left open.
struct LaunchResources {
  std::string name;
  std::optional<int> registers;  // for each thread
  std::optional<int64_t> spill_bytes;
};

struct ReportOptions {
  std::map<std::string, int64_t> sizes;  // run-time sizes by name; 1024 if left out
  bool ptxas = true;  // whether to run it, if it is on the PATH and no device tells the registers
};

/// A compiled kernel. Copies share it, and any thread may call it.
class Kernel {
 public:
  explicit Kernel(std::shared_ptr<runtime::KernelState> state) : state_(std::move(state)) {}

  /// Takes every argument of the schedule, in order. Throws CallError, having written nothing, if they do not
  /// fit. With device arrays it returns once the work is on the stream; with host arrays, once it is done.
  void call(CallArguments arguments, const Stream& stream = {}) const;
  /// The same as `kernel(a, b)`, or `kernel(a, b, stream)`.
  template <class... Passed>
  void operator()(Passed&&... passed) const {
    using Last = std::tuple_element_t<sizeof...(Passed), std::tuple<bool, std::remove_cvref_t<Passed>...>>;
    constexpr bool has_stream = std::is_same_v<Last, Stream>;
    constexpr size_t count = sizeof...(Passed) - (has_stream ? 1 : 0);
    constexpr bool fits = (size_t{0} + ... + std::is_constructible_v<CallArgument, Passed&>) == count;
    static_assert(fits,
                  "a kernel takes arrays and numbers, and then perhaps a Stream; write view(pointer, shape) "
                  "for a pointer, and Stream(handle) for a driver's stream");
    if constexpr (fits) {
      const Stream usual;
      const auto all = std::tie(passed..., usual);
      [&]<size_t... N>(std::index_sequence<N...> /*arguments*/) {
        call({CallArgument(std::get<N>(all))...}, std::get<count>(all));
      }(std::make_index_sequence<count>());
    }
  }

  /// Checks the arguments, and compiles and loads the variant that a call with them would run.
  void prepare(CallArguments arguments, const Stream& stream = {}) const;

  /// The outputs that go with `inputs`, which are the arguments with the outputs left out. Only the types and
  /// shapes of the arrays are read.
  [[nodiscard]] std::vector<OutputInfo> outputs_for(CallArguments inputs) const;

  [[nodiscard]] const std::string& name() const;
  /// With its architecture: "cuda:sm_90".
  [[nodiscard]] const std::string& target() const;
  [[nodiscard]] DeviceKind device_kind() const;
  /// Where a call with host arrays runs.
  [[nodiscard]] Device default_device() const;
  [[nodiscard]] const std::vector<ArgumentInfo>& arguments() const;
  /// How the shapes of the arguments depend on each other.
  [[nodiscard]] const runtime::Contract& contract() const;

  // These describe the fastest variant.

  /// "ir", "llvm", "asm" or "opencl". Throws Error, listing the kinds that it has, for any other.
  [[nodiscard]] std::string source(std::string_view kind = "ir") const;
  /// One for each launch. On CUDA the driver gives the figures, if a device of that architecture is present.
  [[nodiscard]] std::vector<LaunchResources> resources() const;
  /// These three need lanewise::compiler, and throw Error for a kernel that was loaded from a file.
  [[nodiscard]] Report report(const ReportOptions& options = {}) const;
  [[nodiscard]] const ir::Program& program() const;
  [[nodiscard]] const Machine& machine() const;

  /// Compiles the remaining variants, and replaces `path` in one step.
  void save(const std::filesystem::path& path) const;
  /// What `save` writes, and a kernel from that. The second throws as `load` does.
  [[nodiscard]] std::string to_bytes() const;
  static Kernel from_bytes(std::string_view bytes);

 private:
  std::shared_ptr<runtime::KernelState> state_;
};

/// Throws Error if the file is missing, damaged, or from a newer release. A kernel is code: load only files
/// that you trust.
Kernel load(const std::filesystem::path& path);

}  // namespace lanewise
