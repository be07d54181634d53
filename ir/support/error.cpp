#include "ir/support/error.h"

#include <fmt/format.h>

#include <filesystem>

namespace lanewise::ir {

void internal_error(std::string_view what, std::source_location where) {
  throw InternalError(fmt::format("internal error at {}:{}: {}. This is a bug in Lanewise; please report it.",
                                  std::filesystem::path(where.file_name()).filename().string(), where.line(),
                                  what));
}

}  // namespace lanewise::ir
