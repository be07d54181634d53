#pragma once

#include <string>
#include <vector>

namespace lanewise::runtime {

/// A driver's library. It stays loaded.
class SharedLibrary {
 public:
  /// Opens the file that the environment variable `variable` names; or else one of `names` that the process
  /// already has, since a framework's streams and memory belong to its own copy; or else the first that
  /// loads. Throws DeviceMissing, calling the library `what`.
  SharedLibrary(const char* what, const char* variable, std::vector<std::string> names);
  /// Whether the variable is set, or the process already has one of `names`.
  static bool is_at_hand(const char* variable, const std::vector<std::string>& names);

  /// Throws CallError if there is no such function.
  template <class Function>
  void bind(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(find(name));
  }
  /// Leaves it null if there is none.
  template <class Function>
  void bind_if_present(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(find(name, /*is_required=*/false));
  }

 private:
  [[nodiscard]] void* find(const char* name, bool is_required = true) const;

  const char* what_;
  void* handle_ = nullptr;
};

}  // namespace lanewise::runtime
