#include <lanewise/lanewise.h>

#include <sstream>

#include "tests/support/errors.h"
#include "tests/support/hand_launch.h"
#include "tests/support/matrix_examples.h"

namespace lanewise::testing {
namespace {

/// Each barrier must follow a wait for LDS, with no label and no access to LDS between them.
void expect_waits_before_barriers(const std::string& assembly) {
  std::istringstream lines(assembly);
  bool has_waited = false;
  int barriers = 0;
  for (std::string line; std::getline(lines, line);) {
    const auto has = [&](const char* text) { return line.find(text) != std::string::npos; };
    if (line.starts_with(".LBB") || line.starts_with("\tds_")) has_waited = false;
    if (has("lgkmcnt(0)") || has("dscnt 0x0")) has_waited = true;
    if (line != "\ts_barrier" && !has("s_barrier_signal")) continue;
    EXPECT_TRUE(has_waited) << "barrier " << barriers << " of\n" << assembly;
    ++barriers;
  }
  EXPECT_GT(barriers, 0);
}

TEST(RocmBarriers, OneAtTheHeadOfALoopWaitsForTheLastTripsWrite) {
  HandLaunch kernel(256);
  const ir::Buffer tile = HandLaunch::tile(shared, f32, 512), result = kernel.global(f32, 256);
  // Nothing is pending when the loop begins.
  kernel.add(ir::Store{tile, {kernel.thread}, ir::load(result, {kernel.thread})});
  kernel.add(ir::Barrier{});
  kernel.add(ir::Store{result, {kernel.thread}, ir::load(tile, {255 - kernel.thread})});
  const ir::Expr step = ir::loop_variable("step", 100);
  const ir::Expr neighbour = ir::load(tile, {step % 2 * 256 + (255 - kernel.thread)});
  kernel.add(ir::For{
      step, 100,
      ir::block({ir::make(ir::Barrier{}),
                 ir::make(ir::Store{tile, {(step + 1) % 2 * 256 + kernel.thread}, neighbour + neighbour})})});
  kernel.add(ir::Store{result, {kernel.thread}, ir::load(tile, {kernel.thread})});
  for (const std::string& target : target_names()) {
    if (!target.starts_with("rocm:")) continue;
    SCOPED_TRACE(target);
    const std::string assembly = kernel.compile(target).sources["asm"];
    expect_waits_before_barriers(assembly);
    EXPECT_THAT(assembly,
                ::testing::ContainsRegex(R"((s_waitcnt lgkmcnt\(0\)|s_wait_dscnt 0x0)\s+s_barrier)"))
        << "global loads stay in flight";
  }
}

TEST(RocmBarriers, ThoseOfPipelinesWaitToo) {
  for (const char* target : {"rocm:gfx942", "rocm:gfx1100", "rocm:gfx1201"})
    expect_waits_before_barriers(build(tensorized(matmul(64, 64, size_var("k"))), target).source("asm"));
}

}  // namespace
}  // namespace lanewise::testing
