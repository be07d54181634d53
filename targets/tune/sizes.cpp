#include "targets/tune/sizes.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/support/error.h"

namespace lanewise::targets {

void require_size_names(const ir::Signature& signature, const std::map<std::string, int64_t>& sizes) {
  for (const auto& [name, value] : sizes) {
    if (std::ranges::count(signature.sizes, name, [](const ir::Expr& size) { return size->var->name; }) == 0)
      throw CallError(fmt::format("{} has no size named '{}'", signature.name, name));
  }
}

}  // namespace lanewise::targets
