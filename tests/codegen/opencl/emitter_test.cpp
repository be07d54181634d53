#include "codegen/opencl/emitter.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "codegen/opencl/names.h"
#include "dsl/language/reductions.h"
#include "targets/build/build.h"
#include "targets/opencl/machines.h"
#include "tests/support/correct.h"
#include "tests/support/errors.h"
#include "tests/support/examples.h"
#include "tests/support/hand_launch.h"

namespace lanewise::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

std::string source_of(const Schedule& schedule) { return build(schedule, "opencl:nvidia").source("opencl"); }

/// Each output adds its own number to a sum of inputs with the same awkward names.
Schedule awkward_names() {
  Arguments arguments;
  const ReduceAxis k = reduce_axis(2, "i");
  std::vector<Tensor> inputs;
  for (const char* name : {"kernel", "local", "half", "float4", "min", "t0", "a.b", "a_b", "größe", "NAN",
                           "9", "", "lw_abs_i32", "*/\n#error"}) {
    arguments.emplace_back(inputs.emplace_back(placeholder({8, 2}, i32, name)));
  }
  for (const char* name : {"dot", "main"}) {
    const auto element = [&](const Expr& i) {
      Expr terms = 0;
      for (const Tensor& input : inputs) terms = terms * 2 + minimum(abs(input(i, k)), 2);
      return sum(terms, k);
    };
    arguments.emplace_back(compute({8}, element, name));
  }
  return Schedule(arguments);
}

/// Clamps, joined conditions, and a comparison as a number.
Schedule conditions(DType type, int64_t lanes) {
  const Tensor A = placeholder({240}, type, "A"), B = placeholder({240}, type, "B");
  const Tensor C = compute(
      {240},
      [&](const Expr& i) {
        const Expr chosen = select((A(i) > 0 && A(i) < B(i)) || B(i) == 2, clamp(A(i), 1, 2), B(i));
        return cast(cast(chosen, i32) * 10 + cast(A(i) < B(i), i32), type);
      },
      "C");
  Schedule s({A, B, C});
  spread(s, s.loops(C)[0], 4, lanes);
  return s;
}

std::vector<Schedule> varied_schedules() {
  return {tiled_sgemm(33, 20, 17), tiled_transpose(40, 36), row_sums(3, 100, 48), conditions(bf16, 8),
          conditions(f16, 4),      conditions(i8, 16),      conditions(f64, 2),   awkward_names()};
}

/// Runs a shell command in a folder of its own, and gives what it printed.
class Shell {
 public:
  Shell() { std::filesystem::create_directories(folder); }
  Shell(const Shell&) = delete;
  Shell& operator=(const Shell&) = delete;
  ~Shell() { std::filesystem::remove_all(folder); }

  bool run(const std::string& command) {
    // NOLINTNEXTLINE(bugprone-command-processor)
    const int status =
        std::system(fmt::format("cd '{}' && ({}) >output 2>&1", folder.string(), command).c_str());
    output = (std::ostringstream() << std::ifstream(folder / "output").rdbuf()).str();
    return status == 0;
  }

  std::filesystem::path folder =
      std::filesystem::temp_directory_path() / fmt::format("lanewise-opencl-{}", getpid());
  std::string output;
};

TEST(OpenClSource, TheSgemmReadsLikeHandWrittenCode) {
  const std::string source = source_of(tiled_sgemm(4096, 4096, 4096));
  expect_mentions(source, {"reqd_work_group_size(256, 1, 1)", "__global const float* restrict A",
                           "__global float* restrict C", "__attribute__((aligned(16)))",
                           "*(__local const float4*)&", "*(__global const float4*)&A["});
  for (const char* word : {"vload", "long", "floor_div"}) EXPECT_THAT(source, Not(HasSubstr(word)));
  EXPECT_LT(source.size(), 40'000);
}

TEST(OpenClSource, ASharedGraphIsNotExpanded) {
  const Tensor A = placeholder({8}, f32, "A");
  const auto squared_often = [&](const Expr& i) {
    Expr x = A(i);
    for (int n = 0; n < 60; ++n) x = maximum(x * x, x) + 1;
    return x;
  };
  EXPECT_LT(source_of(Schedule({A, compute({8}, squared_often)})).size(), 40'000);
}

TEST(OpenClSource, NamesAreKeptUnlessTheyClash) {
  codegen::opencl::Names names;
  std::vector<std::string> claimed;
  for (const char* name :
       {"A", "i", "i", "i_2", "i_1", "a.b", "float4", "float4_", "M_PI", "__x", "7", "é", "cl_khr_fp64"}) {
    claimed.push_back(names.claim(name));
  }
  EXPECT_THAT(claimed, ::testing::ElementsAre("A", "i", "i_2", "i_2_2", "i_1", "a_b", "float4_", "float4_2_",
                                              "M_PI_", "x", "v7", "v", "cl_khr_fp64_"));
}

TEST(OpenClSource, CompilesForSpirAndAmdgpu) {
  Shell shell;
  if (!shell.run("command -v clang-22")) GTEST_SKIP() << "clang-22 is not installed";
  for (const Schedule& schedule : varied_schedules()) {
    std::ofstream(shell.folder / "kernel.cl") << build(schedule, "opencl:amd").source("opencl");
    for (const char* target : {"spir64", "amdgcn-amd-amdhsa -mcpu=gfx900 -nogpulib"}) {
      EXPECT_TRUE(shell.run(
          fmt::format("clang-22 -cl-std=CL1.2 -O0 -Werror -target {} -emit-llvm -c kernel.cl", target)))
          << shell.output;
    }
  }
}

TEST(OpenClSource, OnlyNvidiasCompilerForAmpereOrNewerSeesPtx) {
  EXPECT_THAT(build(conditions(bf16, 8), "opencl:amd").source("opencl"), Not(HasSubstr("asm")));
  Shell shell;
  if (!shell.run("command -v clang-22 && command -v ptxas")) GTEST_SKIP() << "it needs clang-22 and ptxas";
  std::ofstream(shell.folder / "kernel.cl") << source_of(conditions(bf16, 8));
  const auto ptx_with = [&](const char* macros) {
    EXPECT_TRUE(shell.run(fmt::format(
        "clang-22 -cl-std=CL1.2 -O0 -Werror -target nvptx64-nvidia-cuda -march=sm_80 {} -S kernel.cl "
        "&& ptxas -c -arch=sm_80 kernel.s && cat kernel.s",
        macros)))
        << shell.output;
    return shell.output;
  };
  expect_mentions(ptx_with("-D__NV_CL_C_VERSION=120 -DLW_NVIDIA_MAJOR=8"),
                  {"min.NaN.f32", "max.NaN.f32", "cvt.rn.bf16x2.f32"});
  for (const char* macros :
       {"-D__NV_CL_C_VERSION=120 -DLW_NVIDIA_MAJOR=7", "-D__NV_CL_C_VERSION=120", "-DLW_NVIDIA_MAJOR=9"})
    EXPECT_THAT(ptx_with(macros), Not(HasSubstr("inline asm"))) << macros;
}

TEST(OpenClMachines, TakeTheirLimitsFromTheDevice) {
  const Machine machine = targets::opencl::machine_for({.vendor = "Advanced Micro Devices, Inc.",
                                                        .is_gpu = true,
                                                        .has_f64 = false,
                                                        .max_threads = 128,
                                                        .max_block = {128, 128, 16},
                                                        .max_shared_bytes = 16384});
  EXPECT_EQ(machine.wave_size, 64);
  EXPECT_EQ(machine.max_block, (std::array{128, 128, 16}));
  EXPECT_EQ(machine.max_shared_bytes, 16384);
  EXPECT_FALSE(machine.has_shuffles || machine.has_async_copy || machine.has_f64);
  expect_error<BuildError>([] { build(conditions(f64, 2), "opencl:intel"); }, {"f64", "intel"});
  expect_error<BuildError>([] { build(row_sums(2, 512, 512), "opencl:amd"); }, {"512", "256"});
}

class OpenClDevice : public ::testing::Test {
 protected:
  void SetUp() override {
    if (devices(DeviceKind::opencl).empty()) GTEST_SKIP() << "there is no OpenCL device";
  }
};

TEST_F(OpenClDevice, RunsVariedKernels) {
  for (const Schedule& schedule : varied_schedules()) expect_correct(schedule, {.runners = {"opencl"}});
  expect_correct(tiled_transpose(size_var("m"), 36),
                 {.sizes = {{"m", 33}}, .runners = {"opencl"}, .placement = Placement::strided});
}

TEST_F(OpenClDevice, ConditionsMeanTheSameAtAnyWidth) {
  for (const DType type : {i8, u8, f32}) {
    for (const int64_t lanes : {1, 2, 3, 4, 5, 8, 16})
      expect_correct(conditions(type, lanes), {.runners = {"opencl"}});
  }
}

// Not a test in itself: it shows that Oclgrind is listening.
TEST_F(OpenClDevice, DISABLED_Races) {
  HandLaunch kernel(8);
  const ir::Buffer tile = HandLaunch::tile(shared, i32, 8);
  kernel.add(ir::Store{tile, {kernel.thread}, ir::cast(i32, kernel.thread)});
  kernel.add(ir::Store{kernel.global(i32, 8), {kernel.thread}, ir::load(tile, {7 - kernel.thread})});
  kernel.run("opencl");
}

TEST(Oclgrind, FindsNothingInEmittedCode) {
  const std::string driver = "/usr/lib/oclgrind/liboclgrind-rt-icd.so";
  if (!std::filesystem::exists(driver)) GTEST_SKIP() << "Oclgrind is not installed";
  Shell shell;
  // The loader reads its list of drivers once, so this takes a process of its own.
  const auto run = [&](const char* test) {
    return shell.run(fmt::format(
        "OCL_ICD_VENDORS={} OCLGRIND_DATA_RACES=1 OCLGRIND_UNIFORM_WRITES=1 OCLGRIND_LOG=log '{}' "
        "--gtest_also_run_disabled_tests --gtest_filter=OpenClDevice.{} >&2; passed=$?; cat log; [ $passed = "
        "0 ] && [ -e log ] && [ ! -s log ]",
        driver, std::filesystem::read_symlink("/proc/self/exe").string(), test));
  };
  EXPECT_TRUE(run("RunsVariedKernels")) << shell.output;
  EXPECT_FALSE(run("DISABLED_Races"));
  EXPECT_THAT(shell.output, HasSubstr("data race"));
}

}  // namespace
}  // namespace lanewise::testing
