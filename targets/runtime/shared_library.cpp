#include "targets/runtime/shared_library.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <cstdlib>
#include <vector>

#include "ir/support/error.h"

namespace lanewise::runtime {

SharedLibrary::SharedLibrary(const char* what, const char* variable, std::initializer_list<const char*> names)
    : what_(what) {
  std::vector<const char*> candidates = names;
  if (const char* chosen = std::getenv(variable); chosen != nullptr && *chosen != 0) candidates = {chosen};
  for (const char* name : candidates) {
    if (handle_ == nullptr) handle_ = dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD);
  }
  std::string first_error;
  for (const char* name : candidates) {
    if (handle_ == nullptr) handle_ = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) return;
    if (first_error.empty()) first_error = dlerror();
  }
  throw CallError(
      fmt::format("{} was not found ({}); install it, or set {} to its path", what, first_error, variable));
}

void* SharedLibrary::find(const char* name, bool is_required) const {
  if (void* function = dlsym(handle_, name); function != nullptr || !is_required) return function;
  throw CallError(fmt::format("{} is too old: it has no {}", what_, name));
}

}  // namespace lanewise::runtime
