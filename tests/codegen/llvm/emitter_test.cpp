#include <gtest/gtest.h>

#include <thread>

#include "targets/build/target.h"
#include "tests/support/correct.h"
#include "tests/support/errors.h"
#include "tests/support/hand_launch.h"

namespace lanewise::testing {
namespace {

using ir::Expr;
using ir::Store;

Expr integer(const Expr& index) { return ir::cast(i32, index); }

std::vector<ir::Scalar> counting(int count) {
  std::vector<ir::Scalar> values;
  for (int n = 0; n < count; ++n) values.push_back({.integer = n, .real = static_cast<double>(n)});
  return values;
}

class Emitter : public ::testing::TestWithParam<std::string> {
 protected:
  static int wave_size() { return targets::find_target(GetParam()).machine.wave_size; }

  static void expect_values(HandLaunch& kernel, const ir::Buffer& out,
                            const std::function<int64_t(int64_t)>& expected) {
    kernel.run(GetParam());
    for (int64_t n = 0; n < out->shape[0]->value.integer; ++n)
      ASSERT_EQ(kernel.at(out, n).integer, expected(n)) << "at " << n;
  }
};

/// For what OpenCL C lacks.
class LlvmEmitter : public Emitter {};

TEST_P(Emitter, EveryThreadSeesEachValueStoredBeforeABarrier) {
  HandLaunch kernel(256, 2);
  const ir::Buffer out = kernel.global(i32, 512), cell = HandLaunch::tile(shared, i32, 1),
                   sum = HandLaunch::tile(local, i32, 1);
  const Expr round = ir::loop_variable("round", 10);
  kernel.add(Store{sum, {0}, integer(0)});
  kernel.add(ir::For{
      round, 10,
      ir::block({ir::make(Store{cell, {0}, integer(round + kernel.block), ir::eq(kernel.thread, 0)}),
                 ir::make(ir::Barrier{}), ir::make(Store{sum, {0}, ir::load(sum, {0}) + ir::load(cell, {0})}),
                 ir::make(ir::Barrier{})})});
  kernel.add(Store{out, {kernel.block * 256 + kernel.thread}, ir::load(sum, {0})});
  expect_values(kernel, out, [](int64_t n) { return 45 + 10 * (n / 256); });
}

TEST_P(LlvmEmitter, ShufflesReadTheLaneThatTheirModeNames) {
  using enum ir::ShuffleMode;
  const int wave = wave_size();
  for (const int threads : {2 * wave, wave + 9, 8}) {
    HandLaunch kernel(threads);
    std::vector<std::pair<ir::ShuffleMode, int>> cases;
    for (const ir::ShuffleMode mode : {bitwise_xor, index}) {
      for (const int operand : {1, 2, 4, 8, 13, 16, 19, wave / 2, wave + 3})
        cases.emplace_back(mode, operand);
    }
    const ir::Buffer out = kernel.global(i64, std::ssize(cases) * threads);
    constexpr int64_t both_words = 0x100000001;
    for (int n = 0; n < std::ssize(cases); ++n) {
      const Expr moved = ir::variable("moved", {i64});
      kernel.add(ir::Shuffle{
          moved, ir::cast(i64, kernel.thread) * ir::constant(i64, ir::Scalar{.integer = both_words}),
          cases[n].first, cases[n].second});
      kernel.add(Store{out, {kernel.thread + int64_t{n} * threads}, moved});
    }
    expect_values(kernel, out, [&](int64_t n) {
      const auto [mode, operand] = cases[n / threads];
      const int64_t thread = n % threads, lane = thread % wave;
      const int64_t source = mode == index ? operand % wave : lane ^ operand;
      const bool exists = source >= 0 && source < wave && thread - lane + source < threads;
      return (exists ? thread - lane + source : thread) * both_words;
    });
  }
}

TEST_P(LlvmEmitter, OneWaveShufflesWhileTheOthersWaitAtABarrier) {
  const int wave = wave_size();
  HandLaunch kernel(3 * wave);
  const ir::Buffer out = kernel.global(i32, int64_t{3} * wave), cells = HandLaunch::tile(shared, i32, wave);
  const Expr moved = ir::variable("moved", {i32}), lane = kernel.thread % wave;
  kernel.add(ir::If{ir::eq(kernel.thread / wave, 2),
                    ir::block({ir::make(ir::Shuffle{moved, integer(lane), ir::ShuffleMode::index, lane * 3}),
                               ir::make(Store{cells, {lane}, moved})}),
                    ir::block({})});
  kernel.add(ir::Barrier{});
  kernel.add(Store{out, {kernel.thread}, ir::load(cells, {lane})});
  expect_values(kernel, out, [&](int64_t n) { return n * 3 % wave; });
}

TEST_P(Emitter, FalsePredicatesReadZerosAndWriteNothing) {
  HandLaunch kernel(16);
  const ir::Buffer in = kernel.global(i32, counting(20)), out = kernel.global(i32, counting(64));
  const Expr first = kernel.thread * 4;
  const Expr inside = ir::le(8, first) && ir::lt(first, 28);
  kernel.add(Store{out, {first}, ir::load(in, {first - 8}, inside, 4), ir::lt(first, 40)});
  expect_values(kernel, out, [](int64_t n) { return n >= 40 ? n : n >= 8 && n < 28 ? n - 8 : 0; });
}

TEST_P(Emitter, ALoadIsFreshInEachStatementAndRegistersMixWidths) {
  HandLaunch kernel(4);
  const ir::Buffer in = kernel.global(i32, counting(4)), out = kernel.global(i32, 16),
                   tile = HandLaunch::tile(local, i32, 4);
  const Expr before = ir::variable("before", {i32}), second = ir::load(tile, {1});
  kernel.add(Store{tile, {0}, ir::load(in, {0}, ir::boolean(true), 4)});
  kernel.add(ir::Let{before, second});
  kernel.add(Store{tile, {1}, second + integer(10)});
  kernel.add(Store{tile, {1}, second + integer(10), ir::lt(kernel.thread, 2)});
  kernel.add(Store{tile, {2}, ir::pack({before, second})});
  kernel.add(Store{out, {kernel.thread * 4}, ir::load(tile, {0}, ir::boolean(true), 4)});
  expect_values(kernel, out, [](int64_t n) { return n % 4 == 0 ? 0 : n % 4 == 2 ? 1 : n < 8 ? 21 : 11; });
  EXPECT_EQ(count_lines(kernel.compile(GetParam()).sources["llvm"], "alloca"), 0);
}

TEST_P(LlvmEmitter, LoopsMayBeEmptyAndVariablesMayBeDefinedAgain) {
  HandLaunch kernel(8);
  const ir::Buffer out = kernel.global(i32, 8), sum = HandLaunch::tile(local, i32, 1);
  const Expr n = ir::loop_variable("n", 4), step = ir::variable("step", {i32});
  const ir::Stmt add = ir::make(Store{sum, {0}, ir::load(sum, {0}) + step * step});
  kernel.add(Store{sum, {0}, integer(0)});
  for (const int value : {1, 10}) {
    kernel.add(ir::Let{step, integer(value)});
    kernel.add(ir::For{n, kernel.thread - 3, add});
    kernel.add(add->value);
  }
  kernel.add(Store{out, {kernel.thread}, ir::load(sum, {0})});
  expect_values(kernel, out, [](int64_t thread) { return 101 * (1 + std::max<int64_t>(thread - 3, 0)); });
}

TEST_P(LlvmEmitter, AsyncCopiesArriveByTheirWaitAndFillWithZeros) {
  for (const int lanes : {1, 2, 4}) {
    HandLaunch kernel(32);
    const int count = 32 * lanes;
    const ir::Buffer in = kernel.global(i32, counting(20 * lanes)), out = kernel.global(i32, count),
                     tile = HandLaunch::tile(shared, i32, count);
    const Expr first = kernel.thread * lanes;
    kernel.add(ir::AsyncCopy{tile, {first}, ir::load(in, {first}, ir::lt(kernel.thread, 20), lanes)});
    kernel.add(ir::AsyncCommit{});
    kernel.add(ir::AsyncWait{0});
    kernel.add(ir::Barrier{});
    for (int lane = 0; lane < lanes; ++lane)
      kernel.add(Store{out, {first + lane}, ir::load(tile, {count - 1 - first - lane})});
    expect_values(kernel, out,
                  [&](int64_t n) { return count - 1 - n < int64_t{20} * lanes ? count - 1 - n : 0; });
    expect_mentions(kernel.compile("cuda:sm_80").image, {lanes == 4 ? "cp.async.cg" : "cp.async.ca",
                                                         "cp.async.commit_group", "cp.async.wait_group"});
  }
}

TEST_P(Emitter, PrintsTextAsItStands) {
  HandLaunch kernel(2);
  kernel.add(ir::If{
      ir::eq(kernel.thread, 1),
      ir::make(ir::Print{"100%s \"é\\n",
                         {kernel.thread - 3, ir::constant(f16, 0.5), ir::constant(u64, ir::highest(u64)),
                          ir::boolean(true), ir::constant(f64, 0.1)}}),
      ir::block({})});
  ::testing::internal::CaptureStdout();
  kernel.run(GetParam());
  const std::string line = ::testing::internal::GetCapturedStdout();
  const std::string expected = "100%s \"é\\n -2 0.5 18446744073709551615 1 0.10000000000000001\n";
  // PoCL rounds a double to a float before it prints it.
  const size_t compared = GetParam() == "opencl" ? expected.size() - 10 : std::string::npos;
  EXPECT_EQ(line.substr(0, compared), expected.substr(0, compared));
}

std::string test_name(const ::testing::TestParamInfo<std::string>& target) {
  std::string name = target.param;
  std::ranges::replace(name, ':', '_');
  return name;
}
INSTANTIATE_TEST_SUITE_P(Targets, Emitter, ::testing::ValuesIn(compiled_targets()), test_name);
INSTANTIATE_TEST_SUITE_P(Targets, LlvmEmitter, ::testing::ValuesIn(runnable_llvm_targets()), test_name);

HandLaunch vector_multiply_add(double addend) {
  HandLaunch kernel(64, 4);
  const Expr first = (kernel.block * 64 + kernel.thread) * 4;
  const Expr x = ir::load(kernel.global(f32, counting(1040)), {first + 16}, ir::boolean(true), 4);
  kernel.add(
      Store{kernel.global(f32, 1024), {first}, ir::fma(x, x, ir::broadcast(ir::constant(f32, addend), 4))});
  return kernel;
}

TEST(LlvmModules, VectorsStayVectorsAndConstantsBecomeImmediates) {
  const HandLaunch kernel = vector_multiply_add(1);
  for (const char* target : {"cuda:sm_90", "rocm:gfx900", "host"}) {
    expect_mentions(kernel.compile(target).sources["llvm"],
                    {"load <4 x float>", "align 16", "@llvm.fma.v4f32", "store <4 x float>"});
  }
  expect_mentions(kernel.compile("cuda:sm_90").image,
                  {"ld.global.nc.v4", "+64]", "st.global.v4", ".reqntid 64, 1, 1"});
  EXPECT_THAT(
      kernel.compile("rocm:gfx900").sources["asm"],
      ::testing::ContainsRegex(R"(global_load_dwordx4 v\[[0-9:]+\], v[0-9]+, s\[[0-9:]+\] offset:64)"));
}

TEST(LlvmModules, APrintMayBeAKernelsFirstInstruction) {
  HandLaunch kernel(1);
  kernel.add(ir::Print{"hello"});
  expect_mentions(kernel.compile("cuda:sm_90").image, {"vprintf"});
}

TEST(LlvmModules, ThreadsCompileAndRunAtOnceWithTheSameResults) {
  const auto images = [] {
    std::string all;
    for (const char* target : {"rocm:gfx942", "cuda:sm_90", "host"})
      all += vector_multiply_add(1).compile(target).image;
    return all;
  };
  std::vector<std::string> results(4);
  std::vector<std::jthread> threads;
  for (int n = 0; n < 4; ++n) {
    threads.emplace_back([&, n] {
      results[n] = images();
      HandLaunch kernel = vector_multiply_add(n);
      kernel.run("host");
      EXPECT_EQ(kernel.at(kernel.launch.buffers[1], 0).real, 256 + n);
    });
  }
  threads.clear();
  for (const std::string& result : results) EXPECT_TRUE(result == images());
}

}  // namespace
}  // namespace lanewise::testing
