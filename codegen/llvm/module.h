#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <string_view>

namespace llvm {
class Module;
}  // namespace llvm

#pragma GCC visibility push(hidden)
namespace lanewise::codegen {

/// One of LLVM's back ends, and the processor to compile for.
struct LlvmProcessor {
  std::string triple, name, features;
  /// Optional passes of the back end, as -opt-bisect-limit lists them, that only cost time or undo the
  /// schedule.
  std::set<std::string, std::less<>> skipped_passes;
};

/// One module on its way to machine code. It shares nothing with any other, so threads may each have one.
/// Whatever LLVM would print or abort on is thrown as a BuildError.
class LlvmModule {
 public:
  explicit LlvmModule(LlvmProcessor processor);
  ~LlvmModule();
  LlvmModule(const LlvmModule&) = delete;
  LlvmModule& operator=(const LlvmModule&) = delete;

  llvm::Module& module();
  [[nodiscard]] std::string text() const;
  /// Whether a function whose name starts with `prefix` is called but not defined.
  [[nodiscard]] bool needs(std::string_view prefix) const;
  /// Brings in those functions of a bitcode library that the module calls.
  void link(std::string_view bitcode);
  /// Optimises the module, lets `reshape` have the last word, and gives the assembly. The module is of no use
  /// afterwards.
  std::string compile(const std::function<void(llvm::Module&)>& reshape = {});
  /// The relocatable object file of `assembly`.
  std::string assemble(const std::string& assembly);

 private:
  void optimize();

  struct State;
  std::unique_ptr<State> state_;
};

// The device libraries, which cmake/llvm.cmake embeds. libclc is empty if the build did not find it.
std::string_view libclc_bitcode();
std::string_view ocml_bitcode();
std::string_view ockl_bitcode();

}  // namespace lanewise::codegen
#pragma GCC visibility pop
