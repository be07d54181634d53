// tensorize where a warpgroup has instructions of its own, and TMA feeds them.
#include <fmt/format.h>

#include "codegen/lower/lower.h"
#include "ir/interpreter/interpreter.h"
#include "ir/visit.h"
#include "lanewise/lanewise.h"
#include "tests/support/errors.h"
#include "tests/support/findings.h"
#include "tests/support/matrix_examples.h"

namespace lanewise::testing {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr MatrixTiles hopper = {.axis = warpgroup, .rows = 64, .columns = 64, .depth = 64, .buffers = 3};

MatrixTiles changed(const std::function<void(MatrixTiles&)>& change) {
  MatrixTiles tiles = hopper;
  change(tiles);
  return tiles;
}

void expect_right(const Schedule& s, CheckOptions options = {}) {
  options.runners = with_matrix_devices({"simulate:host:sm_90", "host:sm_90", "build:cuda:sm_90"});
  expect_correct(s, options);
}

std::string ptx_of(const Schedule& s) { return build(s, "cuda:sm_90").source("asm"); }

TEST(MatrixWarpgroups, EveryOperandOrderAndPanelWidth) {
  for (const int64_t width : {16, 32, 64, 128}) {
    for (int order = 0; order < 4; ++order) {
      SCOPED_TRACE(fmt::format("{} wide in order {}", width, order));
      const Schedule s = tensorized(matmul(72, 2 * width - 8, 2 * width + 8,
                                           {order == 1 ? f16 : bf16, (order & 1) != 0, (order & 2) != 0}),
                                    changed([&](MatrixTiles& t) {
                                      t.columns = t.depth = width;
                                      t.buffers = 2;
                                    }));
      expect_right(s);
      expect_mentions(ptx_of(s),
                      {".target sm_90a", fmt::format("wgmma.mma_async.sync.aligned.m64n{}k16", width),
                       "cp.async.bulk.tensor.2d"});
    }
  }
}

TEST(MatrixWarpgroups, BytesAndNarrowRows) {
  expect_right(tensorized(matmul(130, 50, 144, {.type = i8, .b_transposed = true}),
                          changed([](MatrixTiles& t) { t.columns = 48; })));
  expect_right(tensorized(matmul(20, 136, 80, {.output = f16}),
                          changed([](MatrixTiles& t) { t.down = 1, t.across = 2, t.rows = 16; })));
}

TEST(MatrixWarpgroups, ARingLongerOrShorterThanItsLoop) {
  for (const int64_t k : {8, 64, 136, 456})
    expect_right(tensorized(matmul(64, 64, k), changed([](MatrixTiles& t) { t.down = 1; })));
}

TEST(MatrixWarpgroups, RingsAndStoresRunOnAcrossPersistentTiles) {
  for (const int cluster : {1, 2}) {
    const Schedule s = tensorized(matmul(64 * 37 - 3, 16 * 4 - 8, 72, {.type = bf16, .output = bf16}),
                                  {warpgroup, 1, 1, 64, 16, 64, 16, cluster, true});
    expect_right(s);
    const Kernel kernel = build(s, "cuda:sm_90");
    EXPECT_EQ(*ir::as_integer(kernel.program().launches[0].grid[0]), 132);
    EXPECT_THAT(kernel.source("asm"), HasSubstr("cp.async.bulk.tensor.2d.global.shared"));
    EXPECT_EQ(kernel.source("asm").find("multicast::cluster") != std::string::npos, cluster == 2);
  }
}

TEST(MatrixWarpgroups, ResultsLeaveInPartsWhereSharedMemoryIsShort) {
  const Schedule s = tensorized(matmul(136, 504, 72, {.type = bf16, .output = bf16}),
                                {warpgroup, 2, 1, 64, 256, 64, 4, 1, true});
  EXPECT_THAT(build(s, "cuda:sm_90").source("ir"), HasSubstr("shared C_shared: bf16[16384]"));
  expect_right(s);
  expect_right(s, {.placement = Placement::misaligned});
}

TEST(MatrixWarpgroups, RunTimeSizesAndAnyPlacement) {
  const Schedule s =
      tensorized(matmul(size_var("m"), size_var("n"), size_var("k"), {.b_transposed = true, .output = f16}),
                 changed([](MatrixTiles& t) { t.persistent = 2, t.gathers = true; }));
  expect_right(s, {.sizes = {{"m", 260}, {"n", 72}, {"k", 136}}});
  expect_right(s, {.sizes = {{"m", 5}, {"n", 67}, {"k", 69}}});
  expect_right(s, {.sizes = {{"m", 5}, {"n", 3}, {"k", 0}}});
  expect_right(s, {.sizes = {{"m", 16}, {"n", 16}, {"k", 80}}, .placement = Placement::strided});
}

TEST(MatrixWarpgroups, MisalignedRowsAreRepackedOnlyWhereThatPays) {
  const auto launches = [](const Schedule& s) { return build(s, "cuda:sm_90").program().launches.size(); };
  const Schedule large = tensorized(matmul(61, 264, 67), hopper),
                 small = tensorized(matmul(61, 67, 69), hopper);
  EXPECT_EQ(launches(large), 2);
  EXPECT_EQ(launches(small), 1);
  EXPECT_THAT(ptx_of(small), ::testing::AllOf(HasSubstr("wgmma"), HasSubstr("fence.proxy.async"),
                                              Not(HasSubstr("bulk.tensor"))));
  expect_right(large);
  expect_right(small);
}

TEST(MatrixWarpgroups, OperandsThatTheInstructionCannotTransposeAreRepacked) {
  const Arguments bytes = matmul(260, 37, 80, {i8});
  EXPECT_THAT(ptx_of(auto_schedule(bytes, "cuda:sm_90")), HasSubstr("bulk.tensor"));
  expect_right(auto_schedule(bytes, "cuda:sm_90"));
  expect_right(tensorized(matmul(70, 37, 45, {.type = f32, .a_transposed = true}),
                          changed([](MatrixTiles& t) { t.precision = Precision::tf32; })));
}

TEST(MatrixWarpgroups, ThreadsFillATileFromATensorOfAnotherRank) {
  const Tensor A = placeholder({64, 64, 1}, f16, "A"), B = placeholder({64, 64}, f16, "B");
  const Tensor T = compute({64, 64}, [&](const Expr& i, const Expr& j) { return A(i, j, 0); }, "T");
  const ReduceAxis r = reduce_axis(64);
  const Tensor C =
      compute({64, 64}, [&](const Expr& i, const Expr& j) { return sum(T(i, r) * B(r, j), r); }, "C");
  Schedule s({A, B, C});
  const auto [i, j, k] = s.loops<3>(C);
  const auto [group, rows] = s.split(i, 64);
  const auto [ko, ki] = s.split(k, 32);
  s.reorder(group, ko, rows, j, ki);
  s.bind_thread(group, warpgroup);
  s.tensorize(rows);
  s.cache_shared(T, ko);
  s.cache_shared(B, ko);
  s.pipeline(ko, 2);
  EXPECT_THAT(fall_backs_of(build(s, "cuda:sm_90")), Contains(HasSubstr("Threads move the tiles of T")));
  expect_right(s);
}

TEST(MatrixWarpgroups, AnOperandThatWgmmaCannotTransposeGoesThroughRegisters) {
  const Schedule s = tensorized(matmul(128, 128, 128, {i8}), hopper);
  EXPECT_THAT(fall_backs_of(build(s, "cuda:sm_90")), Contains(HasSubstr("operand in registers")));
  expect_right(s);
}

TEST(MatrixWarpgroups, WithoutAPipelineThreadsFillTheTiles) {
  expect_right(tensorized(matmul(128, 64, 128), changed([](MatrixTiles& t) { t.buffers = 1; })));
}

TEST(MatrixWarpgroups, ASavedKernelKeepsItsTensorMaps) {
  const std::filesystem::path path = ::testing::TempDir() + "matrix.lwk";
  build(tensorized(matmul(64, 64, 64), hopper), "host:sm_90").save(path);
  GuardedArray a(f16, {64, 64}), b(f16, {64, 64}), c(f32, {64, 64});
  a.assign(Elements(64 * 64, {.real = 2}));
  b.assign(Elements(64 * 64, {.real = 3}));
  load(path)(a.view(), b.view(), c.view());
  EXPECT_EQ(c.elements().back().real, 64 * 6);
}

TEST(MatrixWarpgroups, WhatTheInstructionCannotTakeIsRefused) {
  const auto refused = [](const Schedule& s, const std::string& phrase) {
    expect_error<BuildError>([&] { build(s, "cuda:sm_90"); },
                             {"sm_90", "tensorize of C", phrase, "bind warp"});
  };
  refused(tensorized(matmul(128, 128, 128), changed([](MatrixTiles& t) { t.rows = t.columns = 48; })),
          "i2 has 48 iterations, and must have a multiple of 64");
  refused(tensorized(matmul(128, 128, 128), changed([](MatrixTiles& t) { t.buffers = 0; })),
          "use cache_shared");
  refused(tensorized(matmul(128, 128, 128, {.type = i8, .a_transposed = true}), hopper),
          "ki must run along the rows of");
}

/// Interprets a small persistent product after `damage` has been done to each of its statements.
void interpret_damaged(const std::function<ir::Stmt(const ir::Stmt&)>& damage) {
  Machine machine = machine_of("cuda:sm_90");
  machine.processors = machine.blocks_per_processor = 1;
  const Schedule s = tensorized(matmul(128, 16, 64), {warpgroup, 1, 1, 64, 16, 16, 2, 1, true});
  ir::Program program = codegen::lower(s.plan(), machine);
  program.launches[0].body = ir::rewrite_stmts(program.launches[0].body, damage);
  std::vector<float> a(4096), b(512), c(2048);
  ir::interpret(program, {.arguments = {{a.data()}, {b.data()}, {c.data()}}});
}

TEST(MatrixWarpgroups, TheInterpreterFindsEachMissingWait) {
  using namespace ir;  // NOLINT(google-build-using-namespace)
  interpret_damaged([](const Stmt& s) { return s; });
  const auto found = [](const std::string& phrase, const std::function<Stmt(const Stmt&)>& damage) {
    expect_error<SimulationError>([&] { interpret_damaged(damage); }, {phrase});
  };
  const auto without = [](const std::function<bool(const Stmt&)>& is_dropped) {
    return [=](const Stmt& s) { return is_dropped(s) ? block({}) : s; };
  };
  const auto is_mbarrier = [](const Stmt& s, Mbarrier::Action action, bool of_free_slot) {
    const auto* mbarrier = as<Mbarrier>(s);
    return mbarrier != nullptr && mbarrier->action == action &&
           (mbarrier->place->args[0]->range.low >= 2) == of_free_slot;
  };
  found("deadlock", without([&](const Stmt& s) { return is_mbarrier(s, Mbarrier::Action::wait, true); }));
  found("deadlock", without([&](const Stmt& s) { return is_mbarrier(s, Mbarrier::Action::arrive, true); }));
  found("in kernel0_C",
        without([&](const Stmt& s) { return is_mbarrier(s, Mbarrier::Action::wait, false); }));
  found("never written", without([](const Stmt& s) { return as<TmaStoreWait>(s) != nullptr; }));
  found("race", without([](const Stmt& s) {
          const auto* barrier = as<Barrier>(s);
          return barrier != nullptr && (barrier->threads > 0 || barrier->own_warpgroup);
        }));
  found("overwritten", without([](const Stmt& s) {
          return as<WgmmaSync>(s) != nullptr && as<WgmmaSync>(s)->step == WgmmaSync::Step::wait &&
                 as<WgmmaSync>(s)->pending == 0;
        }));
  // A slot is freed while instructions still read it.
  found("overwritten", [](const Stmt& s) {
    return as<WgmmaSync>(s) != nullptr && as<WgmmaSync>(s)->pending == 1
               ? make(WgmmaSync{WgmmaSync::Step::wait, 3})
               : s;
  });
}

}  // namespace
}  // namespace lanewise::testing
