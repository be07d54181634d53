#include "targets/runtime/shared_library.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include "ir/support/environment.h"
#include "targets/runtime/device_missing.h"

namespace lanewise::runtime {
namespace {

void* first_loaded(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD)) return handle;
  }
  return nullptr;
}

}  // namespace

SharedLibrary::SharedLibrary(const char* what, const char* variable, std::vector<std::string> names)
    : what_(what) {
  if (const std::string chosen = ir::environment(variable); !chosen.empty()) names = {chosen};
  handle_ = first_loaded(names);
  std::string first_error;
  for (const std::string& name : names) {
    if (handle_ == nullptr) handle_ = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) return;
    if (first_error.empty()) first_error = dlerror();
  }
  throw DeviceMissing(
      fmt::format("{} was not found ({}); install it, or set {} to its path", what, first_error, variable));
}

bool SharedLibrary::is_at_hand(const char* variable, const std::vector<std::string>& names) {
  return !ir::environment(variable).empty() || first_loaded(names) != nullptr;
}

void* SharedLibrary::find(const char* name, bool is_required) const {
  if (void* function = dlsym(handle_, name); function != nullptr || !is_required) return function;
  throw CallError(fmt::format("{} is too old: it has no {}", what_, name));
}

}  // namespace lanewise::runtime
