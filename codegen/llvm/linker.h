#pragma once

#include <string>
#include <string_view>

namespace lanewise::codegen {

/// Links one ELF object into a shared object, with LLD, in this process. Throws BuildError.
std::string link_shared_object(std::string_view object, bool allow_undefined);

}  // namespace lanewise::codegen
