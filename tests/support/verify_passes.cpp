#include <cstdlib>

namespace lanewise::testing {
namespace {

/// Every test program, and the fuzzer, checks the code after each pass.
[[maybe_unused]] const int verifies_passes = setenv("LANEWISE_VERIFY_PASSES", "1", 0);

}  // namespace
}  // namespace lanewise::testing
