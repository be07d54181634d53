#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "ir/support/error.h"
#include "targets/cuda/compile.h"
#include "targets/cuda/machines.h"
#include "targets/host/driver/module.h"
#include "targets/host/machines.h"
#include "targets/rocm/compile.h"
#include "targets/rocm/machines.h"
#include "tests/support/errors.h"
#include "tests/support/hand_launch.h"

namespace lanewise::testing {
namespace {

using ir::Expr;
using ir::Store;
namespace cuda = targets::cuda;
namespace rocm = targets::rocm;
using ::testing::ContainsRegex;

/// The maximum of exp(x) over each wave, then a reversal through a tile of `tile_floats`.
HandLaunch wave_maximum(int wave_size, int64_t tile_floats = 256) {
  HandLaunch kernel(256);
  std::vector<ir::Scalar> values(256);
  values[3].real = 1;
  Expr best = ir::unary(ir::Op::Exp, ir::load(kernel.global(f32, values), {kernel.thread}));
  for (int mask = 1; mask < wave_size; mask *= 2) {
    const Expr mine = ir::variable("mine", {f32}), other = ir::variable("other", {f32});
    kernel.add(ir::Let{mine, best});
    kernel.add(ir::Shuffle{other, mine, ir::ShuffleMode::bitwise_xor, mask});
    best = ir::maximum(mine, other);
  }
  const ir::Buffer tile = HandLaunch::tile(shared, f32, tile_floats);
  kernel.add(Store{tile, {kernel.thread + (tile_floats - 256)}, best});
  kernel.add(ir::Barrier{});
  kernel.add(
      Store{kernel.global(f32, 256), {kernel.thread}, ir::load(tile, {tile_floats - 1 - kernel.thread})});
  return kernel;
}

std::string amd_assembly(const HandLaunch& kernel, const std::string& processor) {
  return kernel.compile("rocm:" + processor).sources["asm"];
}

TEST(Architectures, EachOneBuildsWithNoToolkit) {
  for (const std::string& name : cuda::machine_names()) {
    expect_mentions(wave_maximum(32).compile("cuda:" + name).image,
                    {".target " + name, "ex2.approx", "shfl.sync.bfly"});
  }
  for (const std::string& name : rocm::machine_names()) {
    const int wave = rocm::find_machine(name).value().wave_size;
    targets::Compiled compiled = wave_maximum(wave).compile("rocm:" + name);
    EXPECT_TRUE(compiled.image.starts_with("\177ELF"));
    expect_mentions(compiled.image, {"amdgcn-amd-amdhsa--" + name, "by_hand.kd"});
    expect_mentions(compiled.sources["asm"],
                    {"v_exp_f32", "quad_perm", ".wavefront_size: " + std::to_string(wave)});
    EXPECT_GT(compiled.launches[0].registers, 0);
    EXPECT_EQ(compiled.launches[0].spill_bytes, 0);
  }
}

TEST(Architectures, AMadeUpOneIsRefusedWithTheChoices) {
  const ir::Program program = wave_maximum(32).program();
  expect_error<BuildError>([&] { cuda::compile(program, {.name = "sm_999"}); },
                           {"'sm_999'", "sm_70", "sm_120"});
  expect_error<BuildError>([&] { rocm::compile(program, {.name = "gfx42"}); },
                           {"'gfx42'", "gfx900", "gfx1201"});
  EXPECT_FALSE(targets::host::find_machine("gfx42"));
}

TEST(Architectures, EveryLaneIsInExactlyOnePhase) {
  for (const std::string& name : targets::host::machine_names()) {
    const Machine machine = targets::host::find_machine(name).value();
    std::vector<int> all(machine.wave_size);
    std::iota(all.begin(), all.end(), 0);
    for (const auto& by_width : {machine.bank_model.loads, machine.bank_model.stores}) {
      for (const Phases& phases : by_width) {
        std::vector<int> lanes;
        for (const std::vector<int>& phase : phases) lanes.insert(lanes.end(), phase.begin(), phase.end());
        EXPECT_THAT(lanes, ::testing::UnorderedElementsAreArray(all)) << name;
      }
    }
  }
  EXPECT_EQ(rocm::find_machine("gfx942").value().bank_model.loads[2][5],
            (std::vector{36, 37, 38, 39, 48, 49, 50, 51}));
}

TEST(LlvmFailures, ADiagnosticIsAnErrorAndPrintsNothing) {
  ::testing::internal::CaptureStderr();
  expect_error<BuildError>([] { std::ignore = wave_maximum(64, 20000).compile("rocm:gfx900"); },
                           {"local memory", "65536"});
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
}

TEST(LlvmFailures, AFatalErrorLeavesTheCompilerUsable) {
  const auto fail_and_go_on = [] {
    HandLaunch kernel(32);
    kernel.add(ir::AsyncCommit{});
    Machine boastful = cuda::find_machine("sm_70").value();
    boastful.has_async_copy = true;
    expect_error<BuildError>([&] { cuda::compile(kernel.program(), boastful); },
                             {"LLVM could not compile", "cp.async"});
    expect_mentions(kernel.compile("cuda:sm_80").image, {"cp.async.commit_group"});
    std::_Exit(HasFailure() ? 1 : 0);
  };
  // In a process of its own, since the module that failed is leaked on purpose.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(fail_and_go_on(), ::testing::ExitedWithCode(0), "^$");
}

TEST(CudaCode, SharedMemoryPast48KilobytesIsDynamic) {
  const targets::Compiled small = wave_maximum(32, 12288).compile("cuda:sm_90");
  EXPECT_EQ(small.launches[0].dynamic_shared_bytes, 0);
  EXPECT_THAT(small.image, ContainsRegex(R"(ld\.shared\.b32\s+%r[0-9]+, \[%r[0-9])"));

  HandLaunch large = wave_maximum(32, 12292);
  EXPECT_EQ(large.compile("cuda:sm_90").launches[0].dynamic_shared_bytes, 12292 * 4);
  expect_mentions(large.compile("cuda:sm_90").image, {".extern .shared .align 16"});
  for (const std::string& target : runnable_llvm_targets()) {
    large.run(target);
    EXPECT_NEAR(large.at(large.launch.buffers[1], 224).real, 2.7182818, 1e-6) << target;
    EXPECT_EQ(large.at(large.launch.buffers[1], 223).real, 1) << target;
  }
}

TEST(CudaCode, OnlyArraysThatNothingWritesUseTheReadOnlyCache) {
  for (const bool may_alias : {false, true}) {
    HandLaunch kernel(32);
    for (int n = 0; n < 2; ++n) {
      kernel.launch.buffers.push_back(ir::make_buffer({.name = "x", .shape = {32}, .may_alias = may_alias}));
    }
    const auto element = [&](int n) { return ir::load(kernel.launch.buffers[n], {kernel.thread}); };
    kernel.add(Store{kernel.launch.buffers[1], {kernel.thread}, element(0) + element(1)});
    EXPECT_EQ(count_lines(kernel.compile("cuda:sm_90").image, "ld.global.nc"), may_alias ? 0 : 1);
  }
}

TEST(RocmCode, StatesItsWorkGroupAndFencesOnlyLds) {
  targets::Compiled compiled = wave_maximum(64).compile("rocm:gfx942");
  EXPECT_THAT(
      compiled.sources["llvm"],
      ContainsRegex(
          R"(fence syncscope\("workgroup"\) release, !mmra ![0-9]+\s+call void @llvm.amdgcn.s.waitcnt\(i32 [0-9]+\)\s+)"
          R"(call void @llvm.amdgcn.s.barrier\(\)\s+)"
          R"(fence syncscope\("workgroup"\) acquire, !mmra)"));
  expect_mentions(compiled.sources["llvm"],
                  {R"("amdgpu-synchronize-as", !"local")", "ptr addrspace(1) noalias readonly align 16",
                   "range(i32 0, 256) i32 @llvm.amdgcn.workitem.id.x"});
  expect_mentions(compiled.sources["asm"], {".max_flat_workgroup_size: 256",
                                            ".reqd_workgroup_size:\n      - 256\n      - 1\n      - 1",
                                            ".group_segment_fixed_size: 1024", ".kernarg_segment_size: 16"});
}

TEST(RocmCode, FollowsTheRuntimesVersionAndTheDevicesFeatures) {
  const ir::Program program = wave_maximum(64).program();
  const Machine machine = rocm::find_machine("gfx90a").value();
  for (const int version : {4, 5, 6}) {
    const std::string image = rocm::compile(program, machine, {version, ":sramecc+:xnack-"}).image;
    EXPECT_EQ(image[8], version - 2) << "the ELF header's ABI version";
    expect_mentions(image, {"gfx90a:sramecc+:xnack-"});
  }
  expect_error<BuildError>([&] { rocm::compile(program, machine, {3}); }, {"4, 5 or 6"});
  expect_error<BuildError>([&] { rocm::compile(program, machine, {4, ":turbo+"}); }, {"'turbo+'", "gfx90a"});
  expect_error<BuildError>(
      [&] { rocm::compile(program, rocm::find_machine("gfx1100").value(), {4, ":xnack+"}); },
      {"'xnack+'", "gfx1100"});
}

TEST(RocmCode, TheRangeCheckOfBuffersReplacesGuardsAndBf16MovesUnconverted) {
  HandLaunch kernel(64, 8);
  const Expr first = (kernel.block * 64 + kernel.thread) * 8, inside = ir::lt(first, 4000);
  const Expr values = ir::load(kernel.global(bf16, 4000), {first}, inside, 8);
  kernel.add(Store{kernel.global(bf16, 4000), {first}, values, inside});
  const std::string assembly = amd_assembly(kernel, "gfx942");
  expect_mentions(assembly, {"buffer_load_dwordx4", "buffer_store_dwordx4"});
  for (const char* absent : {"s_cbranch", "saveexec", "v_cvt", "v_perm"})
    EXPECT_EQ(count_lines(assembly, absent), 0) << assembly;
}

// LLVM decodes the offset into what happens to each bit of a lane's number: it is preserved or inverted.
TEST(RocmCode, AnXorAcrossRowsIsASwizzle) {
  for (const auto& [mask, pattern] :
       {std::pair(16, "SWAP,16"), {21, R"(BITMASK_PERM,"ipipi")"}, {31, "REVERSE,32"}}) {
    HandLaunch kernel(64);
    const Expr other = ir::variable("other", {f32});
    kernel.add(ir::Shuffle{other, ir::load(kernel.global(f32, 64), {kernel.thread}),
                           ir::ShuffleMode::bitwise_xor, mask});
    kernel.add(Store{kernel.global(f32, 64), {kernel.thread}, other});
    for (const char* processor : {"gfx900", "gfx942"}) {
      const std::string assembly = amd_assembly(kernel, processor);
      expect_mentions(assembly, {"ds_swizzle_b32", std::string("offset:swizzle(") + pattern + ")"});
      EXPECT_EQ(count_lines(assembly, "ds_bpermute"), 0);
    }
  }
  EXPECT_EQ(count_lines(amd_assembly(wave_maximum(64), "gfx942"), "ds_bpermute"), 1) << "across the halves";
}

TEST(RocmCode, OnlyKernelsThatPrintAskForTheHostcallBuffer) {
  HandLaunch kernel = wave_maximum(32);
  EXPECT_EQ(count_lines(amd_assembly(kernel, "gfx1100"), "hidden_"), 0);
  kernel.add(ir::Print{"thread", {kernel.thread}});
  // The runtime writes it 24 bytes into the implicit arguments for version 4, and 80 for later ones.
  for (const auto& [version, offset] : {std::pair(4, 16 + 24), std::pair(5, 16 + 80)}) {
    EXPECT_THAT(
        rocm::compile(kernel.program(), rocm::find_machine("gfx1100").value(), {version}).sources["asm"],
        ContainsRegex(R"(offset: +)" + std::to_string(offset) +
                      R"(\s+\.size: +8\s+\.value_kind: +hidden_hostcall_buffer)"));
  }
}

TEST(Programs, EachLaunchIsAnEntryPointWithItsOwnResources) {
  ir::Program program;
  for (int n = 0; n < 20; ++n) {
    program.launches.push_back(wave_maximum(32, 256 + 4 * n).program().launches[0]);
    program.launches.back().name = "stage_" + std::to_string(n);
  }
  targets::Compiled amd = rocm::compile(program, rocm::find_machine("gfx1030").value());
  EXPECT_EQ(amd.launches.size(), 20);
  expect_mentions(amd.sources["asm"], {".group_segment_fixed_size: 1024", ".group_segment_fixed_size: 1328"});
  EXPECT_EQ(count_lines(cuda::compile(program, cuda::find_machine("sm_80").value()).image, ".entry stage_"),
            20);
}

TEST(HostDriver, RefusesWhatItCannotLoad) {
  expect_error<BuildError>([] { targets::host::Module("not a shared object"); },
                           {"cannot load the host kernel"});
  const targets::host::Module module(wave_maximum(32).compile("host").image);
  expect_error<BuildError>([&] { std::ignore = module.entry("absent"); }, {"no launch called 'absent'"});
}

TEST(HostDriver, KeepsLiveModulesApart) {
  std::vector<targets::host::Module> modules;
  for (int n = 0; n < 5; ++n) {
    HandLaunch kernel(1);
    kernel.add(Store{kernel.global(i32, 1), {0}, ir::cast(i32, n)});
    modules.emplace_back(kernel.compile("host").image);
  }
  for (int n = 0; n < 5; ++n) {
    alignas(16) int32_t result = -1;
    void* pointer = &result;
    void* argument = static_cast<void*>(&pointer);
    targets::host::run(modules[n].entry("by_hand"), {1, 1, 1}, &argument);
    EXPECT_EQ(result, n);
  }
}

}  // namespace
}  // namespace lanewise::testing
