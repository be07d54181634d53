#include <cstdlib>
#include <set>

#include "codegen/lower/lower.h"
#include "codegen/lower/pass_table.h"
#include "ir/scopes.h"
#include "lanewise/lanewise.h"
#include "tests/support/errors.h"

namespace lanewise::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

std::string printed_after(const char* passes) {
  const Tensor A = placeholder({100}, f32, "A");
  const Tensor B = compute({100}, [&](Expr i) { return 2 * A(i); }, "B");
  const Schedule s = auto_schedule({A, B}, "cuda:sm_90");
  setenv("LANEWISE_PRINT_PASSES", passes, 1);
  ::testing::internal::CaptureStderr();
  codegen::lower(s.plan(), machine_of("cuda:sm_90"));
  unsetenv("LANEWISE_PRINT_PASSES");
  return ::testing::internal::GetCapturedStderr();
}

TEST(Passes, PrintTheCodeAfterEachThatChangesIt) {
  const std::string all = printed_after("all");
  expect_mentions(all, {"# kernel0_B after map_to_grid", "# kernel0_B after unroll", "vectorized(4)"});
  EXPECT_THAT(all, Not(HasSubstr("after pipeline")));
  const std::string chosen = printed_after("pipeline,unroll");
  EXPECT_THAT(chosen, ::testing::StartsWith("# kernel0_B after unroll"));
  EXPECT_THAT(chosen, Not(HasSubstr("vectorized")));
}

TEST(Passes, HaveNamesOfTheirOwn) {
  std::set<std::string_view> names;
  for (const codegen::LaunchPass& pass : codegen::launch_passes())
    EXPECT_TRUE(names.insert(pass.name).second) << pass.name;
}

TEST(Passes, MalformedCodeIsFoundBetweenThem) {
  const ir::Buffer tile = ir::make_buffer({.name = "tile", .shape = {4}, .space = shared});
  const ir::Expr i = ir::loop_variable("i", 4), x = ir::variable("x", {f32});
  const ir::Stmt store = ir::make(ir::Store{tile, {i}, x}), let = ir::make(ir::Let{x, ir::zero({f32})});
  const ir::Stmt loop = ir::make(ir::For{i, 4, ir::block({let, store})});
  EXPECT_EQ(ir::find_scope_fault(loop, {}), "");
  EXPECT_THAT(ir::find_scope_fault(ir::block({let, store}), {}), HasSubstr("i is used outside its scope"));
  EXPECT_THAT(ir::find_scope_fault(ir::block({loop, store}), {i}), HasSubstr("x is used outside its scope"));
  EXPECT_THAT(ir::find_scope_fault(ir::make(ir::Store{tile, {0, 0}, ir::zero({f32})}), {}),
              HasSubstr("does not fit"));
}

}  // namespace
}  // namespace lanewise::testing
