#pragma once

#include "codegen/lower/pass_table.h"

namespace lanewise::codegen {

/// Looks at the code between passes, as two environment variables ask. LANEWISE_PRINT_PASSES is "all", or
/// names with commas between them: the code after each of those passes that changes it goes to standard
/// error. With LANEWISE_VERIFY_PASSES set, a pass that leaves malformed code is an InternalError that names
/// it.
class PassMonitor {
 public:
  PassMonitor();

  void after(std::string_view pass, const ir::Plan& plan);
  void after(std::string_view pass, const LaunchLowering& lowering);

 private:
  [[nodiscard]] bool prints(std::string_view pass) const;
  void print_if_changed(std::string_view pass, std::string_view subject, std::string code);

  std::string printed_passes_, last_code_;
  bool verifies_;
};

}  // namespace lanewise::codegen
